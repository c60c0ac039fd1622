"""Binary ops, comparisons and selections: every pairing of signs and magnitudes, and ties."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ciflow.spec.dtypes import BLOCKS, FLOATS, INTEGERS, DType
from ciflow.spec.ops import Family, Op
from ciflow.truth.cases.elementwise import shaped
from ciflow.truth.cases.recipe import (
    INF,
    NAN,
    Draw,
    Drawer,
    Recipe,
    coins,
    extremes,
    integers,
    limits,
    nonfinite,
    recipe,
    signed,
    then,
    typical,
    uniform,
)
from ciflow.truth.tensors import Shape

_ROUNDING_DIVISIONS = ("remainder", "fmod", "floor_divide")
_SHIFTS = ("bitwise_left_shift", "bitwise_right_shift")


def _crossed(name: str, left: Sequence[float], right: Sequence[float], **attrs: Any) -> Recipe:
    """Every pair, written out, so that no broadcasting is needed."""
    first, second = zip(*itertools.product(left, right), strict=True)
    return recipe(name, first, second, **attrs)


def _steps(shape: Shape, low: int, high: int, step: float, start: float = 0.0) -> Draw:
    return then(integers(shape, low, high), lambda count: start + count * step)


def ordinary(op: Op, dtype: DType) -> list[Drawer]:
    usual = typical(dtype)
    if op.family is Family.COMPARISON and dtype is not DType.BOOL:  # few values, so that many pairs are equal
        return [partial(integers, low=0 if dtype is DType.U32 else -2, high=2)] * 2
    if op.name in _SHIFTS:
        return [usual, partial(integers, low=0, high=20)]
    if op.name in _ROUNDING_DIVISIONS:
        if dtype is DType.U32:
            return [usual, partial(integers, low=1, high=9)]
        if dtype is DType.I32:
            return [usual, lambda shape: signed(integers(shape, 1, 9))]
        # Odd sixteenths over quarters: no quotient is near a whole number, where one rounding would decide.
        return [
            lambda shape: _steps(shape, -60, 60, 1 / 8, 1 / 16),
            lambda shape: signed(_steps(shape, 2, 9, 0.25)),
        ]
    if op.name == "div":
        positive = partial(uniform, low=1, high=4)
        return [usual, positive if dtype in BLOCKS else lambda shape: signed(uniform(shape, 0.25, 4))]
    if op.name == "pow":
        return [partial(uniform, low=0.25, high=4), partial(uniform, low=-3, high=3)]
    return [usual, usual]


def recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    operands = ordinary(op, dtype)
    yield from shaped(dtype, operands)
    if "alpha" in op.attrs:
        alpha = 3 if dtype in INTEGERS else -2.5
        yield recipe("alpha", *(drawer((256,)) for drawer in operands), alpha=alpha)
        yield recipe("alpha-broadcast", operands[0]((3, 256)), operands[1]((256,)), alpha=alpha)
        yield recipe("alpha-zero", *(drawer((256,)) for drawer in operands), alpha=0)
        if dtype not in BLOCKS:
            yield recipe("alpha-scalar", operands[0]((9,)), operands[1](()), alpha=alpha)
    if dtype in FLOATS:
        yield from _float_recipes(op, dtype)
    elif dtype in BLOCKS:
        yield recipe("zeros", np.zeros(256), operands[1]((256,)))
    else:
        yield from _integer_recipes(op.name, dtype)


def _integer_recipes(op: str, dtype: DType) -> Iterator[Recipe]:
    values = extremes(dtype)
    if op in _SHIFTS:
        yield _crossed("extremes", values, [0, 1, 7, 16, 30, 31])
    elif op in _ROUNDING_DIVISIONS:
        small = range(0 if dtype is DType.U32 else -7, 8)
        yield _crossed("signs", small, [value for value in small if value])
        yield _crossed("extremes", values, [value for value in values if value])
    else:
        yield _crossed("extremes", values, values)


def _float_recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    edges = limits(dtype)
    # Products and quotients of these stay within the dtype.
    large = 100.0 if dtype is DType.F16 else 1e18
    signs = [-3.0, -1.0, -0.5, 0.5, 1.0, 3.0]
    spread = [sign * size for size in (1 / large, 1.0, large) for sign in (1, -1)]
    huge = [sign * edges.largest / size for size in (4, 64) for sign in (1, -1)]
    tiny = [sign * edges.smallest_normal * size for size in (4, 64) for sign in (1, -1)]
    neighbours = [1 - edges.eps / 2, 1.0, 1 + edges.eps, -1.0, -1 - edges.eps]
    if op.name == "pow":
        yield from _pow_recipes(dtype)
    elif op.name in _ROUNDING_DIVISIONS:
        yield from _division_recipes("", {})
        if op.name != "floor_divide":  # a - b * trunc(a / b) has no digits left here
            yield _crossed("large-quotient", [-large * 500, large * 300], [3.0, -7.0, 0.375])
    elif op.name in ("mul", "div"):
        yield _crossed("signs", [0.0, *signs], signs)
        yield _crossed("spread", spread, spread)
        yield _crossed("huge", huge, signs)
        yield _crossed("tiny", tiny, signs)
    else:
        yield _crossed("signs", signs, signs)
        yield _crossed("zeros", [0.0, *signs], [0.0, *signs])
        yield _crossed("spread", spread, spread)
        yield _crossed("huge", huge, huge)
        yield _crossed("tiny", tiny, tiny)
        yield _crossed("neighbours", neighbours, neighbours)
    if op.name == "div":
        for mode in ("floor", "trunc"):
            yield from _division_recipes(f"{mode}-", {"rounding_mode": mode})
    if op.name in ("copysign", "atan2", "eq", "ne"):
        yield _crossed("negative-zero", [-0.0, 0.0, 2.0, -2.0], [-0.0, 0.0, 2.0, -2.0])
    if op.name == "logaddexp":
        yield _crossed("large", [-1000, -100, 20, 89, 100, 1000], [-1000, -104, 0, 88, 100, 1000])
    special = [INF, -INF, 0.0, 1.0, -2.0] + ([] if op.name == "copysign" else [NAN])
    yield nonfinite(_crossed("nonfinite", special, special))


def _division_recipes(prefix: str, attrs: dict[str, Any]) -> Iterator[Recipe]:
    divisors = [-3.0, -2.0, -0.75, 0.75, 2.0, 3.0]
    yield _crossed(f"{prefix}signs", [-7.25, -3.5, -0.25, 0.0, 0.25, 3.5, 7.25], divisors, **attrs)
    yield _crossed(f"{prefix}multiples", [-42, -21, -6, 6, 21, 42, 105], [-7, -3, 1, 3, 7, 21], **attrs)
    yield recipe(f"{prefix}by-scalar", [-7.25, -0.25, 3.5, 5.0, 7.0], 2.0, **attrs)
    yield _crossed(f"{prefix}far-apart", [-0.001, 0.001, 100.5], [-1000.0, 1000.0, 1.0], **attrs)


def _pow_recipes(dtype: DType) -> Iterator[Recipe]:
    yield _crossed("negative-base", [-1.0, -2.0, -0.5, -3.0], [-3, -2, -1, 0, 1, 2, 3, 4, 5])
    yield _crossed("zero-base", [0.0], [0.0, 0.5, 1.0, 2.0, 3.0])
    yield _crossed(
        "unit-base", [1.0, -1.0], [0.0, 101.0, 1000.0, -255.0, 6e4 if dtype is DType.F16 else 1e10]
    )
    yield _crossed("roots", [0.01, 0.25, 2.0, 9.0, 200.0], [-0.5, 0.5, 1 / 3, 1.0, 2.0])
    # Each of these, as a scalar, is commonly given a shortcut.
    for name, exponent in {"half": 0.5, "0": 0, "1": 1, "2": 2, "3": 3}.items():
        for prefix, sign in {"": 1, "minus-": -1}.items() if exponent else [("", 1)]:
            yield recipe(f"scalar-{prefix}{name}", uniform((9,), 0.25, 4), sign * exponent)
    yield _crossed("near-one", [0.99, 1.01], [-500.0, 100.0, 500.0])
    if dtype is not DType.F16:
        yield _crossed("spread", [1e-18, 1e-6, 1e6, 1e18], [-2.0, -0.25, 0.0, 1.0, 2.0])


def selection_recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    yield from {"where": _where, "clamp": _clamp, "masked_fill": _masked_fill}[op.name](dtype)


def _where(dtype: DType) -> Iterator[Recipe]:
    usual = typical(dtype)
    yield from shaped(dtype, [coins, usual, usual])
    for position, name in enumerate(("condition", "input", "other")):
        for label, small, full in (("one", (1,), (9,)), ("scalar", (), (2, 8)), ("column", (5, 1), (5, 6))):
            shapes = [small if index == position else full for index in range(3)]
            yield recipe(f"{name}-{label}", coins(shapes[0]), usual(shapes[1]), usual(shapes[2]))
    yield recipe("condition-true", [1], usual((9,)), usual((9,)))
    yield recipe("condition-false", [0], usual((9,)), usual((9,)))
    yield recipe("all-broadcast", coins((4, 1, 1)), usual((3, 1)), usual((5,)))
    # Blending, as c * a + (1 - c) * b or b + c * (a - b), loses the small one beside the huge one.
    values = extremes(dtype)
    first, second = zip(*itertools.product(values, values), strict=True)
    yield recipe("extremes", [[1], [0]], first, second)
    if dtype in FLOATS:
        yield nonfinite(recipe("nonfinite", [[1], [0]], [1, NAN, INF, 2], [NAN, 3, 4, -INF]))


def _clamp(dtype: DType) -> Iterator[Recipe]:
    low, high = (-0.5, 0.75) if dtype in FLOATS else (-20, 50)
    usual = typical(dtype)
    yield from shaped(dtype, [usual], min=low, max=high)
    yield recipe("min-only", usual((65,)), min=low)
    yield recipe("max-only", usual((65,)), max=high)
    yield recipe("min-zero", usual((65,)), min=0, max=high)
    yield recipe("max-zero", usual((65,)), max=0)
    yield recipe("crossed", usual((65,)), min=high, max=low)
    yield recipe("extremes-min", extremes(dtype), min=low)
    yield recipe("extremes-max", extremes(dtype), max=high)
    if dtype is DType.I32:
        yield recipe("past-f32", extremes(dtype), min=-(2**24) - 3, max=2**24 + 3)
    else:
        yield nonfinite(recipe("nonfinite", [NAN, INF, -INF, 0] * 9, min=low, max=high))


def _masked_fill(dtype: DType) -> Iterator[Recipe]:
    yield from (
        case for case in shaped(dtype, [typical(dtype), coins], value=-7) if "outward" not in case.name
    )
    yield recipe("extremes", [extremes(dtype)] * 2, [[1], [0]], value=0)
    if dtype is DType.I32:
        yield recipe("past-f32", [1, 2], [1, 0], value=2**24 + 1)
    else:
        yield nonfinite(recipe("minus-infinity", [1, 2], [1, 0], value=-INF))
        yield nonfinite(recipe("nonfinite", [[NAN, INF, -INF, 1]] * 2, [[1], [0]], value=2))
