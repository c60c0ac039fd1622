"""bmm, addmm and outer. The first two also have the cases of matmul."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ciflow.inputs.domains import Domain, modest
from ciflow.inputs.recipe import INF, NAN, PAST_WORKGROUPS, Recipe, nonfinite, normal, recipe, then
from ciflow.inputs.shapes import CallSpec, Drawing, Parts
from ciflow.numerics.bounds import BoundInputs, no_error, product_error
from ciflow.numerics.calls import Layout
from ciflow.numerics.lazy import torch
from ciflow.ops.linalg import matrix_cases, matrix_sides, real_products
from ciflow.ops.tabled import Tabled, call
from ciflow.spec.dtypes import DType
from ciflow.spec.ops import Family


def _one_batch(dtype: DType) -> Iterator[Recipe]:
    for case in matrix_cases(dtype):
        yield replace(case, draws=[then(draw, lambda x: x[None]) for draw in case.draws])


def _one_term(dtype: DType) -> Iterator[Recipe]:
    for case in matrix_cases(dtype):
        layouts = (Layout.CONTIGUOUS, *case.layouts) if case.layouts else ()
        yield replace(case, draws=[normal((1,)), *case.draws], layouts=layouts)
    yield nonfinite(recipe("beta-0-nonfinite", [NAN, INF], normal((3, 4)), normal((4, 2)), beta=0))


def _draw_bmm(d: Drawing) -> Parts:
    batch = d.side("batch", 6)
    rows, depth, columns = matrix_sides(d, max(1, d.room // batch))
    return [(batch, rows, depth), (batch, depth, columns)], {}


def _draw_addmm(d: Drawing) -> Parts:
    rows, depth, columns = matrix_sides(d, d.room)
    added = d.c.one_of("added", (columns,), (rows, columns), (rows, 1), (1, columns), ())
    attrs = {"beta": d.c.one_of("beta", 1, 0, -0.5), "alpha": d.c.one_of("alpha", 1, 0, 1.5)}
    return [added, (rows, depth), (depth, columns)], attrs


def _draw_outer(d: Drawing) -> Parts:
    rows, columns = d.shape("side", 2, 2, d.room)
    return [(rows,), (columns,)], {}


def _limit(spec: CallSpec, position: int) -> Domain:
    depth = math.prod(spec.shapes[-1][-2:-1])
    return modest(spec, position, lambda most: math.sqrt(most / (depth + 1)))


def _addmm_error(problem: BoundInputs) -> torch.Tensor:
    """The product and the scaled input may each be stored."""
    x, left, right = problem.inputs
    product = left @ right
    error = problem.summing(left.shape[1], product, left.square() @ right.square(), left.abs() @ right.abs())
    added = (x * float(problem.attr("beta"))).abs().nan_to_num(0, 0, 0)
    return (error + problem.stored_eps * product.abs()) * abs(
        float(problem.attr("alpha"))
    ) + problem.stored_eps * added


_product = partial(Tabled, family=Family.PRODUCTS, limit=_limit, serial_sides=("depth",))
_SIDES = ((4, 5), (5, 6))

ENTRIES = [
    _product(
        "bmm",
        operands=("input", "mat2"),
        error=lambda problem: product_error(problem, problem.x.shape[-1]),
        table={
            "plain": call((3, 4, 5), (3, 5, 6)),
            "no-batches": call((0, 4, 5), (0, 5, 6)),
            "batches-65": call((65, 2, 3), (65, 3, 2)),
            "many-rows": call((PAST_WORKGROUPS, 2, 3), (PAST_WORKGROUPS, 3, 2)),
        },
        real={name: call((1, m, k), (1, k, n)) for name, (m, k, n) in real_products()},
        special_cases=_one_batch,
        arrange=_draw_bmm,
    ),
    _product(
        "addmm",
        operands=("input", "mat1", "mat2"),
        attrs={"beta": 1, "alpha": 1},
        error=_addmm_error,
        table={
            "plain": call((4, 6), *_SIDES, beta=0.5, alpha=-2),
            "row": call((6,), *_SIDES),
            "column": call((4, 1), *_SIDES),
            "scalar": call((), *_SIDES),
            "square-row": call((8,), (8, 8), (8, 8)),
        },
        real={name: call((n,), (m, k), (k, n)) for name, (m, k, n) in real_products()},
        special_cases=_one_term,
        arrange=_draw_addmm,
    ),
    _product(
        "outer",
        operands=("input", "vec2"),
        error=no_error,
        table={
            "plain": call((6,), (9,)),
            **{f"{m}x{n}": call((m,), (n,)) for m, n in ((0, 3), (1, 1), (8, 8), (65, 63), (2, 1025))},
            "past-dispatch": call((2049,), (2051,)),
        },
        arrange=_draw_outer,
    ),
]
