"""Reductions and scans: every axis, lengths that leave a tail, and rows that a shortcut gets wrong."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ciflow.spec.dtypes import FLOATS, INTEGERS, DType
from ciflow.spec.ops import Op
from ciflow.truth.cases.recipe import (
    INF,
    NAN,
    PAST_DISPATCH,
    PAST_WORKGROUPS,
    SIZES,
    Drawer,
    Recipe,
    bulk,
    coins,
    extremes,
    integers,
    limits,
    nonfinite,
    normal,
    ordered,
    planted,
    recipe,
    signed,
    sized,
    then,
    typical,
    uniform,
    views,
)

_EXTREMA = ("amax", "amin", "argmax", "argmin")
_SPREADS = ("var", "std")
_ONE_DIM = ("argmax", "argmin", "prod", "cumsum")


def ordinary(op: str, dtype: DType) -> Drawer:
    if op == "prod":  # near 1 in size, so that a long product stays in range
        return lambda shape: signed(then(normal(shape, 0.5 / max(shape, default=1) ** 0.5), np.exp))
    if dtype is DType.BOOL:  # about half of the rows hold the one element that decides
        return lambda shape: then(coins(shape, 0.7 / max((*shape, 2))), lambda rare: rare == (op == "any"))
    return typical(dtype)


def recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    yield from _shapes(op.name, ordinary(op.name, dtype))
    yield from _VALUES[op.name](op.name, dtype)
    if dtype in FLOATS:
        rows = [[1, NAN, 3, 2], [NAN, 0, 1, 2], [0, 1, 2, NAN], [1, 2, 3, 4]]
        yield nonfinite(recipe("nan", rows, dim=-1))
        yield nonfinite(recipe("nan-long", planted(ordinary(op.name, dtype)((300,)), {277: NAN}), dim=0))
        if op.name not in _SPREADS:
            rows = [[1, INF, 3], [-INF, 1, 2], [-INF, -INF, -INF], [INF, INF, INF]]
            yield nonfinite(recipe("infinite", rows, dim=-1))


def _shapes(op: str, draw: Drawer) -> Iterator[Recipe]:
    if op not in _SPREADS:
        yield recipe("scalar", draw(()), dim=0)
        yield recipe("unit-dim", draw((3, 1, 4)), dim=1)
    yield recipe("no-rows", draw((0, 5)), dim=1)
    if op in ("sum", "prod", "any", "all", "cumsum"):
        yield recipe("empty-rows", draw((3, 0)), dim=1)
    yield from sized(lambda size: recipe(f"size-{size}", draw((3, size)), dim=-1), SIZES[op in _SPREADS :])
    for dim in (0, 1, 2, -2, -3):
        yield recipe(f"dim-minus-{-dim}" if dim < 0 else f"dim-{dim}", draw((4, 5, 6)), dim=dim)
    yield recipe("square", draw((8, 8)), dim=0)
    yield recipe("tall", draw((1025, 3)), dim=0)
    yield recipe("long", draw((2, 8193)), dim=1)
    if op != "cumsum":
        yield recipe("keepdim", draw((4, 5, 6)), dim=1, keepdim=True)
    if op == "prod":  # torch.prod refuses dim=None, and a case must be a call that PyTorch takes
        yield bulk(recipe("past-dispatch", draw((PAST_DISPATCH,)), dim=0))
    elif op not in ("cumsum", "logsumexp"):
        yield recipe("everything", draw((3, 5, 7)))
        yield recipe("everything-keepdim", draw((3, 5)), keepdim=True)
        yield from views(recipe("everything-view", draw((11, 13))))
        yield bulk(recipe("past-dispatch", draw((PAST_DISPATCH,))))
    if op not in _ONE_DIM:
        yield recipe("dims-adjacent", draw((3, 4, 5)), dim=[1, 2])
        yield recipe("dims-apart", draw((3, 4, 5, 2)), dim=[-2, 0], keepdim=True)
    yield bulk(recipe("many-rows", draw((PAST_WORKGROUPS, 5)), dim=1))
    # Just enough results: a scan has one for each element, and a reduction one for each column.
    columns = PAST_DISPATCH // 2 + 1 if op == "cumsum" else PAST_DISPATCH
    yield bulk(recipe("past-dispatch-rows", draw((2, columns)), dim=0))
    yield from views(recipe("view", draw((6, 9)), dim=1))


def _one_each(length: int, value: float, rest: float = 0.0) -> np.ndarray:
    """A row for each place that tiling may lose, with `value` there alone."""
    places = sorted({0, 1, 63, 64, 255, 256, length // 2, length - 2, length - 1})
    rows = np.full((len(places), length), rest)
    rows[range(len(places)), places] = value
    return rows


def _sums(op: str, dtype: DType) -> Iterator[Recipe]:
    # Rounding hides one lost term among thousands, unless it is the only one.
    yield recipe("lone-terms", _one_each(4099, 64), dim=-1)
    yield recipe("ones", np.ones(4100), dim=0)  # an f16 sum sticks at 2,048, and a bf16 sum at 256
    if dtype in INTEGERS:
        yield recipe("past-f32", [2**24, 1, 2**30, 3, 1], dim=0)
        return
    edges = limits(dtype)
    yield recipe("constant", np.full((2, 1000), 0.1), dim=1)
    yield recipe("positive", uniform((3, 4096), 0, 1), dim=1)
    yield recipe("offset", normal((3, 256), 1, 100), dim=1)
    yield recipe("alternating", np.tile([100.0, -99.0], 257), dim=0)
    yield ordered(recipe("sorted", then(normal((1025,)), np.sort), dim=0))
    yield recipe("tiny", uniform((3, 65), 64 * edges.smallest_normal, 256 * edges.smallest_normal), dim=1)
    yield recipe("huge", uniform((3, 65), -edges.largest / 128, edges.largest / 128), dim=1)
    if dtype is DType.F16 and op != "cumsum":
        yield recipe("past-f16", [6e4] * 8 + ([-6e4] * 7 if op == "sum" else []), dim=0)


def _extrema(op: str, dtype: DType) -> Iterator[Recipe]:
    best, rest = (5, 2) if op.endswith("max") else (2, 5)
    yield recipe("lone-winners", _one_each(1027, best, rest), dim=-1)
    ties = np.full(300, float(op.endswith("min")))
    ties[[7, 70, 200]] = op.endswith("max")
    yield recipe("ties", ties, dim=0)
    yield recipe("many-ties", integers((9, 1025), 0, 40), dim=1)
    yield recipe("many-ties-down", integers((70, 9), 0, 3), dim=0)
    yield recipe("constant", np.full((2, 67), 3), dim=1)
    # These show a search that starts from 0, or from a number that is merely large.
    yield recipe("positive", integers((3, 65), 5, 120), dim=1)
    if dtype is not DType.U32:
        yield recipe("negative", integers((3, 65), -120, -5), dim=1)
    values = sorted(extremes(dtype))
    yield recipe("extremes", [values[:2], values[1::-1], values[-2:], values[:-3:-1], values[:1] * 2], dim=1)
    yield recipe("extremes-mixed", values[::2] + values[1::2], dim=0)
    yield recipe(
        "far-winner", planted(integers((5003,), 3, 4), {4099: best}), dim=0
    )  # no f16 holds this index
    if dtype in FLOATS:
        step = limits(dtype).eps
        yield recipe("neighbours", [[1, 1 + step, 1], [1 + step, 1, 1 + step]], dim=1)


def _spreads(op: str, dtype: DType) -> Iterator[Recipe]:
    yield nonfinite(recipe("one-element", normal((3, 1)), dim=1))
    yield recipe("biased", normal((4, 7)), dim=1, correction=0)
    yield recipe("correction-2", normal((4, 7)), dim=1, correction=2)
    yield recipe("lone-terms", _one_each(1027, 64), dim=-1)
    yield from (recipe(name, draw, dim=-1) for name, draw in statistics_rows(dtype, op == "std").items())


def statistics_rows(dtype: DType, rooted: bool = True) -> dict[str, Any]:
    """Rows that break the one-pass variance, f16 squares, or an eps in the wrong place."""
    half = dtype is DType.F16
    return {
        "constant": np.full((2, 256), 1234.0),
        "constant-odd": np.full((2, 300), 0.1),
        "zeros": np.zeros((2, 65)),
        "offset": normal((3, 256), *{DType.F32: (1, 10_000), DType.F16: (2, 2000)}.get(dtype, (2, 200))),
        "offset-short": normal((9, 5), *((1, 3000) if dtype is DType.F32 else (4, 100))),
        "wide": normal((3, 300), 1000 if rooted or not half else 120),
        "narrow": normal((3, 65), 0.02 if half and not rooted else 0.003),
        "tiny": normal((3, 65), 1e-3 if half else 1e-12),
        "huge": normal((3, 65), (1e4 if rooted else 150) if half else 1e15),
    }


def _products(op: str, dtype: DType) -> Iterator[Recipe]:
    yield recipe("lone-terms", _one_each(1027, -3, 1), dim=-1)
    yield recipe("signs", [[-2, 3, 4], [-2, -3, 4], [-1, -1, -1], [2, 0, -5], [0, 0, 0]], dim=1)
    yield recipe("spread", [[100, 0.01, 50], [0.03, 0.03, 200]], dim=1)


def _logsumexp(op: str, dtype: DType) -> Iterator[Recipe]:
    yield recipe("lone-terms", _one_each(1027, 30), dim=-1)
    yield from (recipe(name, draw, dim=-1) for name, draw in exponent_rows(dtype).items())
    yield recipe("masked", [[0, -INF, 1], [-INF, -INF, 2]], dim=-1)


def exponent_rows(dtype: DType) -> dict[str, Any]:
    """Rows that overflow or vanish unless their own maximum is taken off."""
    return {
        "constant": np.full((2, 300), 3.0),
        "flat-long": np.zeros(4100),
        "large": normal((3, 65), 3, 1000),
        "very-negative": normal((3, 65), 3, -1000),
        "rows-apart": then(normal((3, 65)), lambda rows: rows + np.array([[-500], [0], [500]])),
        "wide": uniform((3, 257), -100, 100),
        "rising": np.linspace(-60, 60, 1025),
        "huge": uniform((3, 9), -limits(dtype).largest / 4, limits(dtype).largest / 4),
        "huge-negative": uniform((3, 9), -limits(dtype).largest / 2, -limits(dtype).largest / 4),
    }


def _deciders(op: str, dtype: DType) -> Iterator[Recipe]:
    decides = op == "any"
    yield recipe("lone-terms", _one_each(1027, decides, not decides), dim=-1)
    yield recipe("none", np.full((2, 300), not decides), dim=-1)
    yield recipe("every", np.full((2, 256), decides), dim=-1)  # counted in a byte, these wrap to 0


_VALUES: dict[str, Callable[[str, DType], Iterator[Recipe]]] = {
    **dict.fromkeys(["sum", "mean", "cumsum"], _sums),
    **dict.fromkeys(_EXTREMA, _extrema),
    **dict.fromkeys(_SPREADS, _spreads),
    **dict.fromkeys(["any", "all"], _deciders),
    "prod": _products,
    "logsumexp": _logsumexp,
}
