"""More of torch.nn's layers: other convolutions and pools, batch norm, normalize and glu."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ciflow.inputs.domains import Domain, modest, up_to, whole
from ciflow.inputs.recipe import PAST_DISPATCH, PAST_WORKGROUPS, SIZES, Recipe, normal, recipe, uniform
from ciflow.inputs.shapes import CallSpec, Drawing, Parts, resized
from ciflow.numerics.bounds import BoundInputs, conditioning, mean_error, no_error, product_error
from ciflow.numerics.lazy import torch
from ciflow.ops.convolution import CONVOLUTIONS, WINDOW, draw_convolution
from ciflow.ops.pooling import POOLS, draw_pool
from ciflow.ops.tabled import Table, Tabled, call
from ciflow.spec.dtypes import DType
from ciflow.spec.ops import REQUIRED, Family


def _with_axes(table: Table, axes: int) -> Table:
    """Calls on planes as calls on lines, which lack the first side, or on volumes, which have it twice."""

    def sides(given: Any) -> Any:
        return given[:-2] + given[-2:-1] * (axes - 1) + given[-1:]

    return {
        name: (
            [sides(shape) if len(shape) > 1 else shape for shape in shapes],
            {key: sides(value) if isinstance(value, list) else value for key, value in attrs.items()},
        )
        for name, (shapes, attrs) in table.items()
    }


_CONVOLUTIONS: Table = {
    **{name: call(x, weight, weight[:1], **attrs) for name, (x, weight, attrs) in CONVOLUTIONS.items()},
    "no-bias": call((1, 2, 4, 5), (3, 2, 2, 3)),
    "past-dispatch": call((1, 1, 1, PAST_DISPATCH + 1), (1, 1, 1, 2)),
}


def _transposed(shapes: Any, attrs: dict[str, Any]) -> Parts:
    """The first side of the weight is that of the input's channels."""
    x, (filters, channels, *kernel), *bias = shapes
    groups = attrs.get("groups", 1)
    return [x, (groups * channels, filters // groups, *kernel), *bias], attrs


_TRANSPOSED: Table = {
    **{name: _transposed(*parts) for name, parts in _CONVOLUTIONS.items() if name != "wide-padding"},
    "output-padding": call((1, 3, 4, 5), (3, 2, 3, 3), stride=[2, 3], padding=1, output_padding=[1, 2]),
}


def _draw_transposed(d: Drawing, axes: int) -> Parts:
    shapes, attrs = _transposed(*draw_convolution(d, axes))
    # Padding crops the result, and must leave some of it.
    attrs["padding"] = [
        min(pad, (side - 1) // 2) for pad, side in zip(attrs["padding"], shapes[0][2:], strict=True)
    ]
    return shapes, {**attrs, "output_padding": d.each("extra", 0, [step - 1 for step in attrs["stride"]])}


def _terms(weight: Any, groups: int | None = None) -> int:
    """`groups` is given for a transposed convolution."""
    return int(math.prod(weight[2:]) * (weight[0] // groups if groups else weight[1]))


def _transposed_error(problem: BoundInputs) -> torch.Tensor:
    """PyTorch stores the sum so far after each tap of the kernel."""
    weight = problem.inputs[1].shape
    error = product_error(problem, _terms(weight, problem.attr("groups")))
    if problem.stored_eps > problem.eps:
        error += (
            problem.stored_eps * math.prod(weight[2:]) ** 0.5 * problem.again(*map(torch.abs, problem.inputs))
        )
    return error


def _factor_limit(spec: CallSpec, position: int) -> Domain:
    terms = _terms(spec.shapes[1], spec.attrs["groups"] if "output_padding" in spec.attrs else None)
    return modest(spec, position, lambda most: math.sqrt(most / (terms + 1)))


def _batch(*shape: int, count: int = 4, **attrs: Any) -> Parts:
    return call(shape, *[shape[1:2]] * count, **attrs)


def _draw_batch(d: Drawing) -> Parts:
    eps = d.c.one_of("eps", 1e-5, 1e-3, 0.25)
    return _batch(*d.shape("side", 2, 5, d.room), count=d.c.between("weights", 2, 4), eps=eps)


def _batch_limit(spec: CallSpec, position: int) -> Domain:
    return Domain(2.0**-10, 1000, 2.0**-10) if position == 2 else up_to(8 if position > 2 else 64, 2.0**-14)


def _statistics(dtype: DType) -> Iterator[Recipe]:
    yield recipe("tiny-variance", normal((5, 3), 0.01), np.zeros(3), [0, 1e-4, 1e-3])
    yield recipe("offset", normal((5, 3), 4, 200), [200, 199, 202], [16, 9, 25])


def _batch_error(problem: BoundInputs) -> torch.Tensor:
    """Kernels fold all but the input into a scale and a shift, which they may store."""
    return conditioning(problem) * max(1, problem.stored_eps / problem.eps / 2)


def _rows(width: int) -> Table:
    """`width` multiplies the length of each row."""
    return {
        "plain": call((6, 9 * width), dim=1),
        "no-rows": call((0, 5 * width), dim=1),
        **{f"size-{size}": call((3, size * width), dim=-1) for size in SIZES},
        **{f"dim-{dim}": call((4, 6, 8), dim=dim) for dim in range(3)},
        "many-rows": call((PAST_WORKGROUPS, 3 * width), dim=1),
    }


def _draw_rows(d: Drawing, width: int) -> Parts:
    shape = d.shape("side", 1, 4, max(1, d.room // width))
    dim = d.dim("dim", shape)
    eps = {"eps": d.c.one_of("eps", 1e-3, 4.0)} if width == 1 else {}
    return [resized(shape, dim, shape[dim] * width)], {"dim": dim, **eps}


def _short_rows(dtype: DType) -> Iterator[Recipe]:
    yield recipe("zeros", np.zeros((2, 65)), eps=1e-3)
    yield recipe("below-eps", normal((3, 9), 0.01), eps=0.25)
    yield recipe("wide", normal((3, 300), 1000))  # the squares are past f16


def _normalize_error(problem: BoundInputs) -> torch.Tensor:
    squares, dim = problem.x.square(), problem.attr("dim")
    relative = problem.summing_along(squares, [dim]) / squares.sum(dim, True)
    return problem.y.abs() * (relative.nan_to_num(0, 0, 0) + problem.stored_eps)


def _glu_error(problem: BoundInputs) -> torch.Tensor:
    """The gate may be stored, or underflow."""
    x, gate = problem.x.chunk(2, problem.attr("dim"))
    relative = problem.stored_eps + problem.eps * (4 - 4 * gate.clamp(max=0))
    return problem.y.abs() * relative + x.abs() * problem.smallest_normal


_layer = partial(Tabled, family=Family.LAYERS)
_convolution = partial(
    _layer, real={}, operands=("input", "weight", "bias?"), limit=_factor_limit, serial_sides=("channels",)
)
_POOLS = {
    **_with_axes({name: call(shape, **attrs) for name, (shape, attrs) in POOLS.items()}, 1),
    "past-dispatch": call((1, 1, PAST_DISPATCH + 1), kernel_size=2, stride=1),
}
_POOLING = {"kernel_size": REQUIRED, "stride": None, "padding": 0}

ENTRIES = [
    _convolution(
        "conv3d",
        attrs=WINDOW,
        error=lambda problem: product_error(problem, _terms(problem.inputs[1].shape)),
        table=_with_axes(_CONVOLUTIONS, 3),
        arrange=partial(draw_convolution, axes=3),
    ),
    *(
        _convolution(
            f"conv_transpose{axes}d",
            attrs={"stride": 1, "padding": 0, "output_padding": 0, "groups": 1, "dilation": 1},
            error=_transposed_error,
            table=_with_axes(_TRANSPOSED, axes),
            arrange=partial(_draw_transposed, axes=axes),
        )
        for axes in (1, 2)
    ),
    _layer(
        "max_pool1d",
        attrs={**_POOLING, "dilation": 1, "ceil_mode": False},
        function=lambda x, **attrs: torch.nn.functional.max_pool1d(x, **attrs),
        error=no_error,
        exact=True,
        table=_POOLS,
        real={},
        special_cases=lambda dtype: [recipe("negative", uniform((2, 8), -9, -1), kernel_size=3, padding=1)],
        arrange=partial(draw_pool, axes=1, keys=["dilation"]),
        limit=lambda spec, position: whole(spec.dtype),
    ),
    _layer(
        "avg_pool1d",
        attrs={**_POOLING, "ceil_mode": False, "count_include_pad": True},
        function=lambda x, stride, **attrs: torch.avg_pool1d(x, stride=stride or [], **attrs),
        error=lambda problem: mean_error(problem, int(np.max(problem.attr("kernel_size")))),
        table=_POOLS,
        real={},
        arrange=partial(draw_pool, axes=1, keys=["count_include_pad"]),
        derives_gradients=False,
        limit=lambda spec, position: modest(spec, 0, lambda most: most / 8),
    ),
    _layer(
        "batch_norm",
        operands=("input", "running_mean", "running_var", "weight?", "bias?"),
        attrs={"eps": 1e-5},
        constants=(1, 2),
        function=lambda *inputs, **attrs: torch.nn.functional.batch_norm(*inputs, **attrs),
        error=_batch_error,
        table={
            "plain": _batch(2, 3, 4, 5),
            "view-channels-last": _batch(2, 3, 4, 5),
            "no-rows": _batch(0, 3, 4),
            "rank-2": _batch(5, 7),
            "cube": _batch(4, 4, 4),
            "eps": _batch(2, 3, 5, eps=0.25),
            **{f"weights-{count}": _batch(2, 3, 5, count=2 + count) for count in (0, 1)},
            **{f"size-{size}": _batch(2, 3, size) for size in SIZES},
            **{f"channels-{size}": _batch(2, size, 3) for size in (1, 65, 1025)},
            "past-dispatch": _batch(1, 2, PAST_DISPATCH // 2 + 1),
        },
        real={"resnet-stem": _batch(1, 64, 112, 112), "resnet-last": _batch(1, 2048, 7, 7)},
        special_cases=_statistics,
        arrange=_draw_batch,
        limit=_batch_limit,
    ),
    _layer(
        "normalize",
        attrs={"dim": 1, "eps": 1e-12},
        error=_normalize_error,
        table=_rows(1),
        special_cases=_short_rows,
        arrange=partial(_draw_rows, width=1),
        limit=lambda spec, position: modest(spec, 0, lambda most: most / (spec.elements + 1) ** 0.5),
        no_backward=("size-1",),
        row_side="side 1",
    ),
    _layer(
        "glu",
        attrs={"dim": -1},
        error=_glu_error,
        table=_rows(2),
        row_side="side 1",
        special_cases=lambda dtype: [recipe("large", [[3] * 6, [-1000, -100, -20, 20, 100, 1000]], dim=0)],
        arrange=partial(_draw_rows, width=2),
    ),
]
