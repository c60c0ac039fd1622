"""Ops that follow indices: repeated, unordered, at both ends, and too large for a narrow type."""

from collections.abc import Iterator

import numpy as np

from ciflow.spec.dtypes import BLOCKS, DType
from ciflow.spec.ops import Op
from ciflow.truth.cases.recipe import (
    PAST_DISPATCH,
    PAST_WORKGROUPS,
    Draw,
    Drawer,
    Recipe,
    bulk,
    extremes,
    integers,
    recipe,
    typical,
    views,
)
from ciflow.truth.tensors import Shape

# The input's shape, the dimension, and how many indices.
_PICKS: dict[str, tuple[Shape, int, int]] = {
    "plain": ((6, 9), 1, 5),
    "one-element": ((1,), 0, 1),
    "no-indices": ((4, 3), 0, 0),
    "first-dim": ((7, 5), 0, 4),
    "square": ((8, 8), 0, 8),
    "middle": ((3, 7, 5), 1, 4),
    "negative-dim": ((3, 4, 6), -1, 6),
    "negative-first-dim": ((5, 4, 3), -3, 2),
    "size-257": ((300,), 0, 257),
    "wide-rows": ((5, 1025), 0, 3),
    "far": ((70_001,), 0, 65),
    "many-indices": ((PAST_WORKGROUPS + 9, 2), 0, PAST_WORKGROUPS),
    "past-dispatch": ((3, PAST_DISPATCH // 2 + 1), 0, 2),
}


def recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    draw = typical(dtype)
    if op.name == "embedding":
        yield from _embeddings(dtype, draw)
        return
    cases = {name: _pick(op.name, name, draw, *parts) for name, parts in _PICKS.items()}
    yield from (
        bulk(case) if name in ("many-indices", "past-dispatch") else case for name, case in cases.items()
    )
    yield from views(cases["plain"])
    values = extremes(dtype)
    backwards = np.arange(len(values))[::-1]
    yield recipe("extremes", values, backwards, *[values] * (op.name == "index_copy"), dim=0)
    if op.name != "index_copy":  # there, what a repeated index leaves is not defined
        yield recipe("repeats", draw((4,)), [3, 3, 0, 3, 1, 0, 0, 2, 3], dim=0)
    if op.name == "gather":
        yield recipe("smaller-index", draw((5, 6, 7)), integers((3, 9, 4), 0, 5), dim=1)


def _pick(op: str, name: str, draw: Drawer, shape: Shape, dim: int, count: int) -> Recipe:
    length = shape[dim]
    picked = tuple(count if axis == dim % len(shape) else side for axis, side in enumerate(shape))
    if op == "index_copy":
        distinct: Draw = lambda rng: rng.permutation(length)[:count]  # noqa: E731
        return recipe(name, draw(shape), distinct, draw(picked), dim=dim)
    return recipe(name, draw(shape), integers(picked if op == "gather" else (count,), 0, length - 1), dim=dim)


def _embeddings(dtype: DType, draw: Drawer) -> Iterator[Recipe]:
    block = BLOCKS[dtype].elements if dtype in BLOCKS else 1

    def lookup(name: str, indices: Shape, rows: int, width: int) -> Recipe:
        return recipe(name, integers(indices, 0, rows - 1), draw((rows, width * block)))

    yield lookup("scalar", (), 5, 3)
    yield lookup("no-indices", (0,), 5, 3)
    yield lookup("one-element", (1,), 1, 1)
    yield lookup("batched", (2, 3, 4), 11, 5)
    widths = (1, 3, 4, 5, 64, 65, 257, 1025) if block == 1 else (1, 2, 3)
    yield from (lookup(f"width-{width * block}", (7,), 9, width) for width in widths)
    yield recipe("ends", [0, 8, 8, 0, 1], draw((9, 3 * block)))
    yield lookup("far", (65,), 70_001 if block == 1 else 2100, 1)
    yield bulk(
        lookup(
            "past-dispatch", (PAST_DISPATCH // (64 if block == 1 else block) + 1,), 9, max(1, 64 // block**2)
        )
    )
    if block == 1:
        yield recipe("extremes", [1, 0], [extremes(dtype), extremes(dtype)[::-1]])
        yield from views(lookup("view", (2, 3), 6, 9))
