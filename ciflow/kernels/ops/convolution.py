"""Convolution: windows that hang over an edge, in every way that attributes can make them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ciflow.core.dtypes import DType
from ciflow.core.ops import Family
from ciflow.kernels.inputs.domains import Domain, factor_domain
from ciflow.kernels.inputs.draws import normal, uniform
from ciflow.kernels.inputs.recipe import Recipe, channels_last, full_only, recipe, views
from ciflow.kernels.inputs.shapes import PRODUCT_BUDGET, CallSpec, ShapeSampler, ShapesAndAttrs
from ciflow.kernels.inputs.sizes import PAST_DISPATCH
from ciflow.kernels.numerics.bounds import BoundInputs, Error, sums_of
from ciflow.kernels.numerics.lazy import torch
from ciflow.kernels.numerics.matrix_units import Sums
from ciflow.kernels.numerics.tensors import Shape
from ciflow.kernels.ops.record import OpRecord
from ciflow.kernels.ops.table import CallTable, TableOp, call, with_axes

_WINDOW = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}

# Input, weight and attributes for conv2d. conv1d takes the last of each pair of sizes.
_CONVOLUTIONS: dict[str, tuple[Shape, Shape, dict[str, Any]]] = {
    "plain": ((2, 3, 7, 9), (4, 3, 3, 3), {}),
    "one-element": ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    "no-batch": ((0, 3, 5, 5), (2, 3, 3, 3), {}),
    "unbatched": ((3, 6, 7), (2, 3, 2, 3), {}),
    "pointwise": ((2, 5, 4, 6), (7, 5, 1, 1), {}),
    "pointwise-stride": ((1, 4, 6, 8), (4, 4, 1, 1), {"stride": 2}),
    "pointwise-padding": ((1, 4, 3, 4), (4, 4, 1, 1), {"padding": 1}),
    "whole-input": ((2, 2, 4, 5), (3, 2, 4, 5), {}),
    "padding": ((1, 2, 6, 7), (3, 2, 3, 3), {"padding": 1}),
    "wide-padding": ((1, 2, 3, 4), (2, 2, 2, 2), {"padding": 3}),
    # With an even size, the padding after the last window is never read.
    "stride-even": ((1, 3, 8, 8), (4, 3, 3, 3), {"stride": 2, "padding": 1}),
    "stride-odd": ((1, 3, 7, 9), (4, 3, 3, 3), {"stride": 2, "padding": 1}),
    "stride-past-kernel": ((1, 2, 9, 11), (2, 2, 2, 2), {"stride": 3}),
    "dilation": ((1, 2, 9, 11), (3, 2, 3, 3), {"dilation": 2, "padding": 1}),
    "uneven": ((2, 2, 9, 12), (3, 2, 2, 3), {"stride": [1, 3], "padding": [2, 1], "dilation": [3, 2]}),
    "groups": ((2, 6, 5, 6), (4, 3, 3, 3), {"groups": 2, "padding": 1}),
    "depthwise": ((1, 5, 6, 7), (5, 1, 3, 3), {"groups": 5, "padding": 1}),
    "depthwise-doubled": ((1, 4, 6, 7), (8, 1, 3, 3), {"groups": 4, "stride": 2}),
    "depthwise-dilation": ((1, 3, 9, 10), (3, 1, 3, 3), {"groups": 3, "dilation": 2, "padding": 2}),
    "groups-uneven": ((1, 4, 9, 11), (6, 2, 2, 3), {"groups": 2, "stride": [1, 2], "dilation": [3, 2]}),
    "filters-65": ((1, 2, 3, 4), (65, 2, 2, 2), {}),
    "channels-4": ((1, 4, 5, 8), (8, 4, 3, 3), {"padding": 1}),
    "channels-65": ((1, 65, 4, 5), (17, 65, 3, 3), {}),
    "wide": ((1, 2, 3, 1025), (2, 2, 3, 5), {"padding": 2}),
}

_REAL: dict[str, tuple[Shape, Shape, dict[str, Any]]] = {
    "resnet-stem": ((1, 3, 224, 224), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "resnet-last": ((1, 512, 7, 7), (16, 512, 3, 3), {"padding": 1}),
    "mobilenet-depthwise": ((1, 144, 56, 56), (144, 1, 3, 3), {"stride": 2, "padding": 1, "groups": 144}),
    "vit-base-patches": ((1, 3, 224, 224), (16, 3, 16, 16), {"stride": 16}),
    "whisper-tiny-first": ((1, 80, 3000), (16, 80, 3), {"padding": 1}),
    "whisper-tiny-second": ((1, 384, 3000), (16, 384, 3), {"stride": 2, "padding": 1}),
    "wav2vec2-positions": ((1, 96, 199), (96, 6, 128), {"padding": 64, "groups": 16}),
    "wav2vec2-first": ((1, 1, 16_000), (16, 1, 10), {"stride": 5}),
}


_NO_BACKWARD = ("wide", "wide-padding")


def _error(problem: BoundInputs) -> torch.Tensor:
    return _error_and_sums(problem, _terms(problem.inputs[1].shape))[0]


def _error_and_sums(problem: BoundInputs, terms: int) -> tuple[torch.Tensor, Sums]:
    """As `product_error`. The bias is added here, since PyTorch does that slowly for many filters."""
    axes = problem.inputs[1].ndim - 2
    by_filter, biases = (-1, *[1] * axes), problem.inputs[2:]

    def convolve(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        product = problem.apply(x, weight)
        return product if bias is None else product.add_(bias.view(by_filter))

    sums = sums_of(convolve, problem.inputs, terms + len(biases), problem.y)._replace(convolved_axes=axes)
    error = problem.adding(sums)
    if biases:  # the product may be stored before the bias is added
        error += problem.stored_eps * (problem.y - biases[0].view(by_filter)).abs()
    return error, sums


@dataclass(frozen=True, kw_only=True)
class _Convolution(OpRecord):
    family: Family | None = Family.CONVOLUTION
    operands: tuple[str, ...] = ("input", "weight", "bias?")
    attrs: Mapping[str, Any] = field(default_factory=lambda: _WINDOW)
    error: Error | None = _error
    no_backward: tuple[str, ...] = _NO_BACKWARD
    max_budget: float = PRODUCT_BUDGET
    serial_dims: tuple[str, ...] = ("channels",)
    axes: int

    def recipes(self, dtype: DType) -> Iterator[Recipe]:
        def cut(shape: Shape) -> Shape:
            return shape if self.axes == 2 else (*shape[:-2], shape[-1])

        def case(name: str, x: Shape, weight: Shape, attrs: dict[str, Any], bias: bool = True) -> Recipe:
            if self.axes == 1:
                attrs = {key: value[1:] if isinstance(value, list) else value for key, value in attrs.items()}
            biases = [normal(weight[:1])] if bias else []
            return recipe(name, normal(cut(x)), normal(cut(weight)), *biases, **attrs)

        yield from (case(name, *parts) for name, parts in _CONVOLUTIONS.items())
        yield case("no-bias", *_CONVOLUTIONS["padding"], bias=False)
        # An f16 sum sticks at 2,048.
        yield recipe("ones", np.ones(cut((1, 820, 1, 6))), np.ones(cut((2, 820, 1, 5))))
        yield recipe("positive", uniform(cut((1, 300, 3, 7)), 0, 1), uniform(cut((2, 300, 3, 5)), 0, 1))
        yield full_only(case("image", (2, 16, 56, 56), (16, 16, 3, 3), {"padding": 1}))
        yield full_only(case("past-dispatch", (1, 1, 1, PAST_DISPATCH + 1), (1, 1, 1, 2), {}))
        yield from views(case("view", *_CONVOLUTIONS["plain"]))
        yield channels_last(case("view-channels-last", *_CONVOLUTIONS["plain"]))

    def real_calls(self) -> Iterator[tuple[str, ShapesAndAttrs]]:
        """Each keeps 16 of its filters, unless it is depthwise."""
        for name, (x, weight, attrs) in _REAL.items():
            if len(x) == self.axes + 2:
                yield name, ([x, weight, weight[:1]], attrs)

    def draw(self, s: ShapeSampler) -> ShapesAndAttrs:
        return _draw_convolution(s, self.axes)

    def domain(self, spec: CallSpec, position: int) -> Domain:
        return _factor_limit(spec, position)


def _draw_convolution(s: ShapeSampler, axes: int) -> ShapesAndAttrs:
    choices = s.choices
    kernel = s.each("kernel", 1, [5] * axes)
    stride = s.each("stride", 1, [3 if choices.chance("strided", 0.5) else 1] * axes)
    dilation = s.each("dilation", 1, [3 if choices.chance("dilated", 0.3) else 1] * axes)
    padding = s.each("padding", 0, [3 if choices.chance("padded", 0.6) else 0] * axes)
    groups = choices.between("groups", 2, 4) if choices.chance("grouped", 0.3) else 1
    batch, channels, filters = s.size("batch", 3), s.size("channels", 9), groups * s.size("filters", 9)
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    sizes = s.planes(spans, padding, s.budget // (batch * max(filters, groups * channels)))
    shapes = [(batch, groups * channels, *sizes), (filters, channels, *kernel)]
    attrs = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if choices.chance("bias", 0.5):
        shapes.append((filters,))
    return shapes, attrs


_WITH_BIAS: CallTable = {
    **{name: call(x, weight, weight[:1], **attrs) for name, (x, weight, attrs) in _CONVOLUTIONS.items()},
    "no-bias": call((1, 2, 4, 5), (3, 2, 2, 3)),
    "past-dispatch": call((1, 1, 1, PAST_DISPATCH + 1), (1, 1, 1, 2)),
}


def _transposed(shapes: Any, attrs: dict[str, Any]) -> ShapesAndAttrs:
    """The first dimension of the weight counts the input's channels."""
    x, (filters, channels, *kernel), *bias = shapes
    groups = attrs.get("groups", 1)
    return [x, (groups * channels, filters // groups, *kernel), *bias], attrs


_TRANSPOSED: CallTable = {
    **{name: _transposed(*parts) for name, parts in _WITH_BIAS.items() if name != "wide-padding"},
    "output-padding": call((1, 3, 4, 5), (3, 2, 3, 3), stride=[2, 3], padding=1, output_padding=[1, 2]),
}


def _draw_transposed(s: ShapeSampler, axes: int) -> ShapesAndAttrs:
    shapes, attrs = _transposed(*_draw_convolution(s, axes))
    # Padding crops the result, and must leave some of it.
    attrs["padding"] = [
        min(pad, (size - 1) // 2) for pad, size in zip(attrs["padding"], shapes[0][2:], strict=True)
    ]
    return shapes, {**attrs, "output_padding": s.each("extra", 0, [step - 1 for step in attrs["stride"]])}


def _terms(weight: Any, groups: int | None = None) -> int:
    """`groups` is given for a transposed convolution."""
    return int(math.prod(weight[2:]) * (weight[0] // groups if groups else weight[1]))


def _transposed_error(problem: BoundInputs) -> torch.Tensor:
    """PyTorch stores the sum so far after each tap of the kernel."""
    weight = problem.inputs[1].shape
    error, sums = _error_and_sums(problem, _terms(weight, problem.attr("groups")))
    if problem.stored_eps > problem.eps:
        error += problem.stored_eps * math.prod(weight[2:]) ** 0.5 * sums.magnitudes
    return error


def _factor_limit(spec: CallSpec, position: int) -> Domain:
    terms = _terms(spec.shapes[1], spec.attrs["groups"] if "output_padding" in spec.attrs else None)
    return factor_domain(spec, position, terms)


_table_op = partial(
    TableOp,
    family=Family.CONVOLUTION,
    operands=("input", "weight", "bias?"),
    real={},
    no_backward=_NO_BACKWARD,
    input_domain=_factor_limit,
    serial_dims=("channels",),
)

ENTRIES = [
    _Convolution("conv1d", axes=1),
    _Convolution("conv2d", axes=2),
    _table_op(
        "conv3d",
        attrs=_WINDOW,
        error=_error,
        table=with_axes(_WITH_BIAS, 3),
        sample=partial(_draw_convolution, axes=3),
    ),
    *(
        _table_op(
            f"conv_transpose{axes}d",
            attrs={"stride": 1, "padding": 0, "output_padding": 0, "groups": 1, "dilation": 1},
            error=_transposed_error,
            table=with_axes(_TRANSPOSED, axes),
            sample=partial(_draw_transposed, axes=axes),
        )
        for axes in (1, 2)
    ),
]
