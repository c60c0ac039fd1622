"""Ops that move elements and compute nothing."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ciflow.spec.dtypes import FLOATS, INTEGERS, DType
from ciflow.spec.ops import OPS, Op
from ciflow.truth.cases.elementwise import shaped
from ciflow.truth.cases.recipe import (
    INF,
    NAN,
    PAST_DISPATCH,
    Recipe,
    bulk,
    extremes,
    integers,
    limits,
    nonfinite,
    recipe,
    typical,
    uniform,
    views,
)
from ciflow.truth.tensors import Shape

_Moves = dict[str, tuple[Shape, dict[str, Any]]]

_BIG = (2049, 2051)

_TRIANGLES: _Moves = {
    "plain": ((6, 9), {}),
    "one-element": ((1, 1), {}),
    "empty": ((0, 3), {}),
    "tall": ((9, 4), {}),
    "above": ((5, 7), {"diagonal": 2}),
    "below": ((7, 5), {"diagonal": -2}),
    "far-above": ((3, 4), {"diagonal": 9}),
    "far-below": ((3, 4), {"diagonal": -9}),
    "batched": ((2, 3, 5, 5), {"diagonal": 1}),
    "size-65": ((65, 65), {}),
    "past-dispatch": (_BIG, {}),
}

# Each op's "plain" takes a 6 by 9 input, and is reused for views and extreme values.
_MOVES: dict[str, _Moves] = {
    "permute": {
        "plain": ((6, 9), {"dims": [1, 0]}),
        "scalar": ((), {"dims": []}),
        "empty": ((2, 0, 3), {"dims": [2, 0, 1]}),
        "identity": ((3, 5), {"dims": [0, 1]}),
        # A cycle is not its own inverse, and in a cube the shape does not give that away.
        "cycle": ((2, 3, 5), {"dims": [1, 2, 0]}),
        "cube": ((4, 4, 4), {"dims": [2, 0, 1]}),
        "negative": ((2, 3, 5), {"dims": [-1, 0, -2]}),
        "unit-dims": ((1, 5, 1, 3), {"dims": [3, 2, 0, 1]}),
        "rank-6": ((2, 3, 2, 2, 3, 2), {"dims": [4, 0, 5, 2, 1, 3]}),
        "tiles": ((33, 65), {"dims": [1, 0]}),
        "past-dispatch": (_BIG, {"dims": [1, 0]}),
    },
    "transpose": {
        "plain": ((6, 9), {"dim0": 0, "dim1": 1}),
        "empty": ((0, 3), {"dim0": 0, "dim1": 1}),
        "square": ((16, 16), {"dim0": 1, "dim1": 0}),
        "same-dim": ((3, 5), {"dim0": 1, "dim1": -1}),
        "apart": ((2, 3, 4, 5), {"dim0": -1, "dim1": 1}),
        "tiles": ((2, 33, 65), {"dim0": -2, "dim1": -1}),
        "past-dispatch": (_BIG, {"dim0": 0, "dim1": 1}),
    },
    "flip": {
        "plain": ((6, 9), {"dims": [1]}),
        "empty": ((0, 3), {"dims": [0]}),
        "one-element": ((1,), {"dims": [0]}),
        "first": ((5, 4), {"dims": [0]}),
        "apart": ((3, 4, 5), {"dims": [-1, 0]}),
        "size-1025": ((1025,), {"dims": [0]}),
        "past-dispatch": ((PAST_DISPATCH,), {"dims": [0]}),
    },
    "slice": {
        "plain": ((6, 9), {"dim": 1, "start": 1, "end": 8}),
        "whole": ((3, 5), {}),
        "first-dim": ((7, 3), {"start": 3}),
        "negative": ((3, 9, 2), {"dim": -2, "start": -6, "end": -1}),
        "past-the-ends": ((9,), {"start": -20, "end": 20}),
        "end-zero": ((9,), {"end": 0}),
        "backwards": ((2, 9), {"dim": 1, "start": 6, "end": 2}),
        "step": ((2, 11), {"dim": 1, "start": 1, "step": 3}),
        "step-past-end": ((5, 2), {"start": 2, "step": 9}),
        "odd-start": ((1030,), {"start": 997}),
        "past-dispatch": ((PAST_DISPATCH + 1,), {"start": 1}),
    },
    "expand": {
        "plain": ((6, 9), {"size": [2, 6, 9]}),
        "scalar": ((), {"size": [3, 5]}),
        "one": ((1,), {"size": [9]}),
        "to-empty": ((1, 3), {"size": [0, 3]}),
        "column": ((5, 1), {"size": [5, 8]}),
        "keep": ((3, 1, 5), {"size": [2, -1, 4, -1]}),
        "unchanged": ((3, 5), {"size": [3, 5]}),
        "past-dispatch": ((_BIG[0], 1), {"size": list(_BIG)}),
    },
    "pad": {
        "plain": ((6, 9), {"pad": [1, 2]}),
        "nothing": ((3, 5), {"pad": [0, 0]}),
        "from-empty": ((0,), {"pad": [2, 1], "value": 3}),
        "two-dims": ((2, 4, 4), {"pad": [1, 0, 2, 3], "value": -7}),
        "three-dims": ((2, 3, 4), {"pad": [0, 1, 1, 0, 2, 1]}),
        "negative": ((5, 7), {"pad": [-2, 1, 1, -1], "value": 2}),
        "size-1025": ((1020,), {"pad": [3, 2]}),
        **{mode: ((2, 3, 5), {"pad": [4, 2], "mode": mode}) for mode in ("reflect", "replicate", "circular")},
        **{
            f"{mode}-image": ((1, 2, 4, 5), {"pad": [1, 3, 2, 0], "mode": mode})
            for mode in ("reflect", "replicate", "circular")
        },
        "past-dispatch": ((PAST_DISPATCH,), {"pad": [1, 2]}),
    },
    "tril": _TRIANGLES,
    "triu": _TRIANGLES,
}

_JOINS: dict[str, tuple[list[Shape], int]] = {
    "plain": ([(6, 9), (6, 4)], 1),
    "alone": ([(3, 5)], 0),
    "first-dim": ([(2, 5), (3, 5)], 0),
    "middle": ([(2, 1, 3), (2, 4, 3), (2, 2, 3)], -2),
    "odd-lengths": ([(1,), (3,), (5,), (2,)], 0),
    "equal": ([(4, 4), (4, 4)], -1),
    "empty-part": ([(2, 3), (2, 0), (2, 2)], 1),
    "all-empty": ([(0, 3), (0, 2)], 1),
    "size-1025": ([(1023,), (2,)], 0),
    "nine-parts": ([(2, 1 + part % 3) for part in range(9)], 1),  # WebGPU promises eight storage buffers
    "past-dispatch": ([(PAST_DISPATCH - 9,), (9,)], 0),
}


def recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    if op.name == "cast":
        yield from _casts(dtype)
        return
    draw = typical(dtype)
    if op.name == "cat":
        cases = {name: recipe(name, *map(draw, shapes), dim=dim) for name, (shapes, dim) in _JOINS.items()}
    else:
        cases = {name: recipe(name, draw(shape), **attrs) for name, (shape, attrs) in _MOVES[op.name].items()}
    yield from (bulk(case) if name == "past-dispatch" else case for name, case in cases.items())
    plain = cases["plain"]
    yield from views(plain)
    yield recipe("extremes", np.resize(extremes(dtype), (6, 9)), *plain.draws[1:], **plain.attrs)
    if dtype in FLOATS:  # a mask that multiplies turns these into NaN
        yield nonfinite(
            recipe("nonfinite", np.resize([INF, NAN, -INF, 1], (6, 9)), *plain.draws[1:], **plain.attrs)
        )


def _casts(source: DType) -> Iterator[Recipe]:
    yield from shaped(source, [typical(source)], dtype="f32" if source is not DType.F32 else "f16")
    for target in OPS["cast"].dtypes:
        low = 0 if DType.U32 in (source, target) else -200
        draw: Callable[..., Any] = uniform if source in FLOATS else integers
        yield recipe(f"to-{target}", draw((257,), low, 200), dtype=target.value)
        values = [value for value in _cast_values(target) if _fits(value, source) and _fits(value, target)]
        yield recipe(f"to-{target}-edges", values, dtype=target.value)
        if source in FLOATS and target in FLOATS:
            yield nonfinite(
                recipe(f"to-{target}-nonfinite", [NAN, INF, -INF, 65520, -1e38], dtype=target.value)
            )


def _cast_values(target: DType) -> list[float]:
    """Halves, which truncation and the two ways to round all treat differently, and the ends of ranges."""
    eps = limits(target).eps
    ties = [1 + eps * steps for steps in (0.25, 0.5, 0.75, 1.5, 1.75)] + [2 - eps / 4]
    whole = [255, 256, 257, 259, 2049, 2051, 32_768, 65_280, 2**24 + 1, 2**24 + 3, 2**30, 2**31, 3 * 2**30]
    sizes = [0, 1, 2, 0.25, 0.5, 0.99, 1.5, 2.5, 1e-3, 1e-20, 1e30, *ties, *whole]
    return [sign * size for size in sizes for sign in (1, -1)]


def _fits(value: float, dtype: DType) -> bool:
    if dtype in INTEGERS:
        return INTEGERS[dtype].start < value < INTEGERS[dtype].stop or value == 0
    edges = limits(dtype)
    return value == 0 or edges.smallest_normal <= abs(value) <= edges.largest
