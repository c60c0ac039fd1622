"""Attention and rotary position embedding."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ciflow.spec.dtypes import DType
from ciflow.spec.ops import Op
from ciflow.truth.cases.recipe import (
    INF,
    PAST_WORKGROUPS,
    Draw,
    Recipe,
    bulk,
    coins,
    nonfinite,
    normal,
    ordered,
    planted,
    recipe,
    then,
    views,
)
from ciflow.truth.tensors import Shape


def transformer_recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    return _rope() if op.name == "rope" else _attention()


def _heads(
    name: str, queries: int, keys: int, *mask: Draw, depth: int = 8, batch: Shape = (2, 3), **attrs: Any
) -> Recipe:
    query, key = (*batch, queries, depth), (*batch, keys, depth)
    return recipe(name, normal(query), normal(key), normal(key), *mask, **attrs)


def _attention() -> Iterator[Recipe]:
    yield _heads("one-element", 1, 1, depth=1, batch=(1, 1))
    yield _heads("no-batch", 4, 4, batch=(0, 2))
    yield _heads("rank-3", 4, 5, batch=(2,))
    yield _heads("square", 8, 8)
    yield from (_heads(f"keys-{keys}", 3, keys, batch=(1, 2)) for keys in (1, 5, 63, 64, 65, 257, 1025))
    yield from (_heads(f"depth-{depth}", 5, 7, depth=depth, batch=(1, 2)) for depth in (3, 64, 80, 128))
    yield _heads("queries-65", 65, 9, batch=(1, 2))
    yield _heads("scale", 5, 7, scale=0.75)
    # With unequal lengths, PyTorch aligns the causal mask at the top left.
    for name, queries, keys in (
        ("causal", 9, 9),
        ("causal-wide", 3, 9),
        ("causal-tall", 9, 3),
        ("causal-65", 65, 65),
    ):
        yield _heads(name, queries, keys, batch=(1, 2), is_causal=True)
    yield _heads("bool-mask", 5, 7, planted(coins((5, 7)), {(..., 3): True}))
    yield _heads("padding-mask", 5, 7, planted(coins((2, 1, 1, 7)), {(..., 0): True}))
    yield _heads("added-mask", 5, 7, normal((3, 5, 7), 2))
    yield _heads("head-mask", 5, 7, normal((1, 3, 5, 7), 2))
    yield _heads("whole-mask", 5, 7, normal((2, 3, 5, 7), 2))
    # PyTorch gives zeros for a query that sees no key, where the plain formula gives NaN.
    yield nonfinite(_heads("masked-row", 5, 7, planted(coins((5, 7)), {(..., 3): True, (2, ...): False})))
    late = then(normal((2, 200)), lambda mask: np.where(np.arange(200) < 130, -INF, mask))
    yield _heads("masked-start", 2, 200, late, batch=(1, 2))
    yield recipe("value-depth", normal((1, 2, 4, 8)), normal((1, 2, 6, 8)), normal((1, 2, 6, 5)))
    yield recipe("grouped", normal((2, 6, 4, 8)), normal((2, 2, 5, 8)), normal((2, 2, 5, 8)), enable_gqa=True)
    shape = (1, 2, 70, 16)
    yield ordered(recipe("large-scores", normal(shape, 8), normal(shape, 8), normal(shape)))
    yield ordered(recipe("negative-scores", normal(shape, 0.2, 6), normal(shape, 0.2, -6), normal(shape)))
    yield recipe("flat", np.zeros((1, 1, 2, 4)), normal((1, 1, 4100, 4)), normal((1, 1, 4100, 4), 0.1, 1))
    yield bulk(_heads("long", 256, 1024, depth=64, batch=(1, 2)))
    yield bulk(_heads("many-heads", 2, 3, depth=4, batch=(PAST_WORKGROUPS, 1)))
    yield from views(_heads("view", 5, 7))


def _turns(name: str, shape: Shape, start: int = 0, **attrs: Any) -> Recipe:
    """Inputs of shape (..., position, depth), with the usual angles."""
    positions, depth = shape[-2:]
    angles = np.outer(start + np.arange(positions), 10_000.0 ** -(np.arange(0, depth, 2) / depth))
    return recipe(name, normal(shape), np.cos(angles), np.sin(angles), **attrs)


def _rope() -> Iterator[Recipe]:
    shapes = {
        "one-pair": (1, 2),
        "no-batch": (0, 3, 4),
        "square": (4, 4, 8),
        "odd-pairs": (2, 5, 6),
        "heads": (2, 3, 7, 64),
        "depth-128": (2, 3, 128),
        "depth-320": (2, 320),
        "positions-257": (257, 10),
    }
    for prefix, interleaved in (("", False), ("interleaved-", True)):
        yield from (
            _turns(prefix + name, shape, 1, interleaved=interleaved) for name, shape in shapes.items()
        )
    yield _turns("far", (2, 5, 16), 100_000)
    yield recipe("angles-by-batch", normal((2, 3, 5, 8)), normal((2, 1, 5, 4)), normal((2, 1, 5, 4)))
    yield bulk(_turns("past-dispatch", (129, 256, 128)))
    yield from views(_turns("view", (2, 6, 8)))
