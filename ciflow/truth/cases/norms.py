"""Softmax and the norms."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ciflow.spec.dtypes import DType
from ciflow.spec.ops import Op
from ciflow.truth.cases.recipe import (
    INF,
    NAN,
    PAST_DISPATCH,
    PAST_WORKGROUPS,
    Draw,
    Recipe,
    Values,
    bulk,
    channels_last,
    nonfinite,
    normal,
    ordered,
    planted,
    recipe,
    sized,
    then,
    views,
)
from ciflow.truth.cases.reduction import exponent_rows, statistics_rows
from ciflow.truth.tensors import Shape


def recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    if "dim" in op.attrs:
        return _softmax(op.name, dtype)
    return _group_norm(dtype) if op.name == "group_norm" else _row_norm(op, dtype)


def _softmax(op: str, dtype: DType) -> Iterator[Recipe]:
    yield recipe("scalar", normal(()), dim=0)
    yield recipe("no-rows", normal((0, 5)), dim=1)
    yield recipe("empty-rows", normal((3, 0)), dim=1)
    yield from sized(lambda size: recipe(f"size-{size}", normal((3, size), 2), dim=-1))
    for name, dim in {"dim-0": 0, "dim-1": 1, "dim-2": 2, "dim-minus-2": -2}.items():
        yield recipe(name, normal((4, 5, 6), 2), dim=dim)
    yield recipe("square", normal((8, 8), 2), dim=0)
    yield recipe("long", normal((2, 8193), 2), dim=1)
    yield recipe("vocabulary", normal((1, 32_771), 2), dim=1)
    for name, place in {"peak-first": 0, "peak-last": 1026}.items():
        yield ordered(recipe(name, planted(normal((1027,)), {place: 120}), dim=0))
    yield ordered(recipe("heavy-last", planted(normal((4099,)), {4098: 9}), dim=0))
    yield from (recipe(name, draw, dim=-1) for name, draw in exponent_rows(dtype).items())
    # A mask that covers a whole first tile makes a running maximum subtract -inf from -inf.
    causal = then(normal((9, 9)), lambda rows: np.where(np.tri(9), rows, -INF))
    late = then(normal((2, 600)), lambda rows: np.where(np.arange(600) < 520, -INF, rows))
    for case in (recipe("masked", causal, dim=-1), recipe("masked-start", late, dim=-1)):
        yield case if op == "softmax" else nonfinite(case)
    yield nonfinite(recipe("nonfinite", [[1, NAN, 2], [1, 2, 3], [-INF, -INF, -INF]], dim=-1))
    yield bulk(recipe("many-rows", normal((PAST_WORKGROUPS, 5)), dim=1))
    yield bulk(recipe("past-dispatch", normal((PAST_DISPATCH,), 4), dim=0))
    yield from views(recipe("view", normal((6, 9)), dim=1))


def _affine(count: int, shape: Shape) -> list[Draw]:
    return [normal(shape, 0.5, 1), normal(shape)][:count]


def _row_norm(op: Op, dtype: DType) -> Iterator[Recipe]:
    weights = len(op.operands) - 1

    def case(name: str, x: Draw | Values, row: Shape, count: int = weights, eps: float = 1e-5) -> Recipe:
        return recipe(name, x, *_affine(count, row), normalized_shape=list(row), eps=eps)

    yield case("no-rows", normal((0, 5)), (5,))
    yield from sized(lambda size: case(f"size-{size}", normal((3, size), 2, 0.5), (size,)))
    yield case("one-row", normal((17,)), (17,))
    yield case("two-dims", normal((2, 3, 4, 5), 1, 1), (4, 5))
    yield case("long", normal((2, 8193), 1, 1), (8193,))
    yield case("eps", normal((3, 9), 0.5), (9,), eps=0.25)
    if (
        op.name == "rms_norm" and dtype is DType.F32
    ):  # for the narrow types, releases of PyTorch disagree on it
        yield recipe("default-eps", normal((3, 9), 3e-4), normalized_shape=[9])
    yield from (case(f"weights-{count}", normal((3, 9), 1, 1), (9,), count) for count in range(weights))
    yield ordered(case("heavy-last", planted(normal((1027,)), {1026: 300}), (1027,)))
    for name, (rows, shape) in _statistics(dtype).items():
        yield case(name, rows, shape[-1:])
    yield nonfinite(case("nan", [[1, NAN, 2], [1, 2, 4]], (3,)))
    yield bulk(case("many-rows", normal((PAST_WORKGROUPS, 5)), (5,)))
    yield bulk(case("past-dispatch", normal((PAST_DISPATCH,)), (PAST_DISPATCH,), 0))
    yield from views(case("view", normal((6, 9)), (9,)))


def _statistics(dtype: DType) -> dict[str, tuple[Any, Shape]]:
    probe = np.random.RandomState(0)
    rows = statistics_rows(dtype)
    return {name: (x, np.shape(x(probe) if callable(x) else x)) for name, x in rows.items()}


def _group_norm(dtype: DType) -> Iterator[Recipe]:
    def case(name: str, shape: Shape, groups: int, count: int = 2, **attrs: Any) -> Recipe:
        return recipe(name, normal(shape, 2, 0.5), *_affine(count, shape[1:2]), num_groups=groups, **attrs)

    yield case("no-rows", (0, 4, 3), 2)
    yield from sized(lambda size: case(f"size-{size}", (2, 6, size), 2))
    yield case("rank-2", (3, 12), 3)
    yield case("image", (2, 6, 5, 7), 3)
    yield case("one-group", (2, 6, 5), 1)
    yield case("group-a-channel", (2, 6, 5), 6)
    yield case("eps", (2, 4, 5), 2, eps=0.25)
    yield from (case(f"weights-{count}", (2, 4, 5), 2, count) for count in range(2))
    for name, (rows, shape) in _statistics(dtype).items():
        yield recipe(name, rows, *_affine(2, shape[1:]), num_groups=1)
    yield bulk(case("many-rows", (PAST_WORKGROUPS, 2, 3), 1))
    yield bulk(case("past-dispatch", (1, 2, PAST_DISPATCH // 2 + 1), 1))
    yield from views(case("view", (2, 4, 9), 2))
    yield channels_last(case("view-channels-last", (2, 6, 3, 5), 2))
