"""Convolution and pooling: windows that hang over an edge, in every way that attributes can make them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ciflow.spec.dtypes import DType
from ciflow.spec.ops import Op
from ciflow.truth.cases.recipe import (
    INF,
    NAN,
    PAST_DISPATCH,
    Recipe,
    bulk,
    channels_last,
    limits,
    nonfinite,
    normal,
    planted,
    recipe,
    uniform,
    views,
)
from ciflow.truth.tensors import Shape

# Input, weight and attributes for conv2d. conv1d takes the last of each pair of sides.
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
    # With an even side, the padding after the last window is never read.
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


def convolution_recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    def cut(shape: Shape) -> Shape:
        return shape if op.name == "conv2d" else (*shape[:-2], shape[-1])

    def case(name: str, x: Shape, weight: Shape, attrs: dict[str, Any], bias: bool = True) -> Recipe:
        if op.name == "conv1d":
            attrs = {key: value[1:] if isinstance(value, list) else value for key, value in attrs.items()}
        return recipe(name, normal(cut(x)), normal(cut(weight)), *[normal(weight[:1])] * bias, **attrs)

    yield from (case(name, *parts) for name, parts in _CONVOLUTIONS.items())
    yield case("no-bias", *_CONVOLUTIONS["padding"], bias=False)
    yield recipe(
        "ones", np.ones(cut((1, 820, 1, 6))), np.ones(cut((2, 820, 1, 5)))
    )  # an f16 sum sticks at 2,048
    yield recipe("positive", uniform(cut((1, 300, 3, 7)), 0, 1), uniform(cut((2, 300, 3, 5)), 0, 1))
    yield bulk(case("image", (2, 16, 56, 56), (16, 16, 3, 3), {"padding": 1}))
    yield bulk(case("past-dispatch", (1, 1, 1, PAST_DISPATCH + 1), (1, 1, 1, 2), {}))
    yield from views(case("view", *_CONVOLUTIONS["plain"]))
    yield channels_last(case("view-channels-last", *_CONVOLUTIONS["plain"]))


_POOLS: dict[str, tuple[Shape, dict[str, Any]]] = {
    "plain": ((2, 3, 8, 6), {"kernel_size": 2}),
    "one-element": ((1, 1, 1, 1), {"kernel_size": 1}),
    "no-batch": ((0, 2, 4, 4), {"kernel_size": 2}),
    "unbatched": ((3, 6, 7), {"kernel_size": 3}),
    "leftover": ((1, 2, 7, 9), {"kernel_size": 2}),
    "overlapping": ((1, 2, 7, 9), {"kernel_size": 3, "stride": 1}),
    "padding": ((1, 4, 8, 8), {"kernel_size": 3, "stride": 2, "padding": 1}),
    "uneven": ((2, 2, 9, 12), {"kernel_size": [2, 5], "stride": [1, 3], "padding": [1, 2]}),
    "ceil": ((1, 2, 7, 8), {"kernel_size": 3, "stride": 2, "ceil_mode": True}),
    "ceil-padding": ((1, 2, 6, 8), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    # The window that rounding up would add starts in the padding, so PyTorch leaves it out.
    "ceil-dropped": ((1, 2, 5, 5), {"kernel_size": 2, "stride": 2, "padding": 1, "ceil_mode": True}),
    "whole-input": ((2, 3, 17, 19), {"kernel_size": [17, 19]}),
    "wide": ((1, 1, 3, 2051), {"kernel_size": 2}),
}

_ADAPTIVE: dict[str, tuple[Shape, Any]] = {
    "plain": ((2, 3, 8, 6), [4, 3]),
    "one-element": ((1, 1, 1, 1), [1, 1]),
    "no-batch": ((0, 2, 4, 4), [2, 2]),
    "unbatched": ((3, 6, 6), [2, 2]),
    "global": ((2, 5, 17, 19), [1, 1]),
    "overlapping": ((1, 2, 7, 10), [3, 4]),
    "same": ((1, 2, 3, 5), [3, 5]),
    "growing": ((1, 2, 3, 2), [5, 7]),
}


def pooling_recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    if op.name == "adaptive_avg_pool2d":
        yield from (
            recipe(name, normal(shape), output_size=size) for name, (shape, size) in _ADAPTIVE.items()
        )
        yield recipe("ones", np.ones((1, 1, 65, 65)), output_size=[1, 1])
        yield bulk(recipe("past-dispatch", normal((1, 1, 2049, 2050)), output_size=[2049, 2049]))
        yield from views(recipe("view", normal((2, 3, 7, 10)), output_size=[3, 4]))
        yield channels_last(recipe("view-channels-last", normal((2, 3, 7, 10)), output_size=[3, 4]))
        return
    yield from (recipe(name, normal(shape), **attrs) for name, (shape, attrs) in _POOLS.items())
    shape, padded = _POOLS["padding"]
    if op.name == "max_pool2d":
        largest = limits(dtype).largest
        yield recipe("negative", uniform(shape, -9, -1), **padded)  # padding is not zeros
        yield recipe("huge-negative", uniform(shape, -largest, -largest / 2), **padded)
        yield recipe("dilation", normal((1, 2, 9, 11)), kernel_size=3, stride=1, padding=1, dilation=[2, 3])
    else:
        for name in ("padding", "ceil-padding"):
            yield recipe(
                f"{name}-uncounted", normal(_POOLS[name][0]), **_POOLS[name][1], count_include_pad=False
            )
        yield recipe("divisor", normal(shape), **padded, divisor_override=5)
        yield recipe(
            "divisor-uncounted", normal(shape), **padded, divisor_override=5, count_include_pad=False
        )
        yield recipe("ones", np.ones((1, 1, 65, 65)), kernel_size=65)
    yield nonfinite(
        recipe("nonfinite", planted(normal((1, 4, 4)), {(0, 0, 1): NAN, (0, 3, 3): INF}), kernel_size=2)
    )
    yield bulk(recipe("past-dispatch", normal((1, 1, 2050, 2050)), kernel_size=2, stride=1))
    yield from views(recipe("view", normal((2, 3, 7, 10)), **padded))
    yield channels_last(recipe("view-channels-last", normal((2, 3, 7, 10)), **padded))
