"""Ops that write where indices say. Where they add, many threads meet in one element."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ciflow.core.dtypes import DType
from ciflow.core.ops import REQUIRED, Family
from ciflow.kernels.inputs.domains import Domain, dtype_domain
from ciflow.kernels.inputs.draws import extremes, typical
from ciflow.kernels.inputs.recipe import Recipe, recipe
from ciflow.kernels.inputs.shapes import LONGEST_PRODUCT, CallSpec, ShapeSampler, ShapesAndAttrs, resized
from ciflow.kernels.inputs.sizes import PAST_DISPATCH
from ciflow.kernels.numerics.bounds import BoundInputs, summing_error
from ciflow.kernels.numerics.lazy import torch
from ciflow.kernels.numerics.precision import Terms
from ciflow.kernels.numerics.tensors import Numbers, Shape, Tensor
from ciflow.kernels.ops.indexing import FORWARD_PICKS, PICKS
from ciflow.kernels.ops.record import FLOAT, PLAIN
from ciflow.kernels.ops.reduction import summable
from ciflow.kernels.ops.table import CallTable, TableOp, call


def _table(index_shape: Callable[[Shape, int], Shape]) -> CallTable:
    picks = {name: pick for name, pick in PICKS.items() if name != "many-indices"}
    picks["past-dispatch"] = ((2, PAST_DISPATCH // 2 + 1), 0, 2)
    return {
        name: call(shape, index_shape(source := resized(shape, dim, count), dim), source, dim=dim)
        for name, (shape, dim, count) in picks.items()
    }


_BY_ELEMENT = {
    **_table(lambda source, dim: source),
    "smaller-index": call((5, 6, 7), (3, 4, 2), (4, 5, 9), dim=1),
}


def _draw(s: ShapeSampler, repeats: bool, by_element: bool = True) -> ShapesAndAttrs:
    shape = s.shape("side", 1, 6, s.budget)
    dim = s.dim("dim", shape)
    most = min(LONGEST_PRODUCT, s.budget * shape[dim] // math.prod(shape))
    source = resized(shape, dim, s.size("picks", most) if repeats else s.part("picks", shape[dim]))
    if not by_element:
        return [shape, (source[dim],), source], {"dim": dim, "alpha": s.choices.one_of("alpha", 1, 2, -1)}
    fewer = s.choices.chance("fewer", 0.3)
    index = tuple(s.part(f"picks {axis}", size) if fewer else size for axis, size in enumerate(source))
    return [shape, index, source], {"dim": dim}


def _limit(spec: CallSpec, position: int, adds: bool = True) -> Domain:
    dim = spec.attrs["dim"]
    if position == 1:
        return Domain(0, spec.shapes[0][dim] - 1)
    return summable(spec, 2 * spec.shapes[2][dim] + 1) if adds else dtype_domain(spec.dtype)


def _distinct(spec: CallSpec, inputs: list[Tensor]) -> list[Tensor]:
    """The result is undefined for a repeated index. So each row keeps only its order and first index."""
    (x, index, source), dim = inputs, spec.attrs["dim"]
    if not index.size:
        return inputs
    given, length = index.numbers(), x.shape[dim]
    ranks = np.empty(given.shape, np.int64)
    places: Numbers = np.indices(given.shape, sparse=True)[dim]
    np.put_along_axis(ranks, given.argsort(dim, kind="stable"), places, dim)
    spread = (ranks * (length // index.shape[dim]) + given.take([0], dim)) % length
    return [x, Tensor.of(spread, DType.I32), source]


def _moved(dtype: DType) -> Iterator[Recipe]:
    values = extremes(dtype)
    yield recipe("extremes", values, np.arange(len(values))[::-1], values, dim=0)


def _collisions(dtype: DType) -> Iterator[Recipe]:
    draw = typical(dtype)
    yield recipe("repeats", draw((5,)), [3, 3, 0, 3, 1, 0, 0, 2, 3], draw((9,)), dim=0)
    # Counts are exact in any order, so one update that is lost in a race shows.
    yield recipe("one-place", np.zeros(3), np.ones(250), np.ones(250), dim=0)
    yield recipe("histogram", np.zeros(41), np.arange(4099) * 7 % 41, np.ones(4099), dim=0)


def _error(problem: BoundInputs) -> torch.Tensor:
    """Atomic adds store each partial sum. Whole numbers add exactly while the dtype holds them."""
    (x, index, source), attrs = problem.inputs, {"dim": problem.attr("dim")}
    source = source * problem.call.attrs.get("alpha", 1)
    terms, squares, sizes, fractions = (
        problem.function(change(x), index, change(source), **attrs)
        for change in (torch.ones_like, torch.square, torch.abs, lambda t: t.frac().abs())
    )
    pattern = Terms.ORDERED if problem.stored_eps > problem.eps else problem.terms
    error = max(problem.eps, problem.stored_eps) * summing_error(pattern, terms, problem.y, squares, sizes)
    return error * ((fractions > 0) | (sizes * problem.stored_eps > 2))


def _along(name: str) -> Callable[..., Any]:
    return lambda x, index, source, dim, **attrs: getattr(torch, name)(x, dim, index, source, **attrs)


_scatter = partial(
    TableOp,
    family=Family.SCATTERING,
    operands=("input", "index", "src"),
    attrs={"dim": REQUIRED},
    no_backward=FORWARD_PICKS,
    lacks_gradient=lambda spec: spec.shapes[1] != spec.shapes[2] and "alpha" not in spec.attrs,
)
_adding = partial(
    _scatter,
    dtypes=(*FLOAT, DType.I32, DType.I64),
    error=_error,
    special_cases=_collisions,
    input_domain=_limit,
    serial_dims=("picks",),
)

ENTRIES = [
    _scatter(
        "scatter",
        dtypes=tuple(dtype for dtype in PLAIN if dtype is not DType.U32),
        function=_along("scatter"),
        exact=True,
        fuzzes_nonfinite=True,
        table=_BY_ELEMENT,
        special_cases=_moved,
        sample=partial(_draw, repeats=False),
        input_domain=partial(_limit, adds=False),
        repair=_distinct,
    ),
    _adding(
        "scatter_add", function=_along("scatter_add"), table=_BY_ELEMENT, sample=partial(_draw, repeats=True)
    ),
    _adding(
        "index_add",
        operands=("input", "index", "source"),
        attrs={"dim": REQUIRED, "alpha": 1},
        function=_along("index_add"),
        table=_table(lambda source, dim: (source[dim],)),
        sample=partial(_draw, repeats=True, by_element=False),
    ),
]
