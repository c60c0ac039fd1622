"""The cases of a user's op, from its shapes alone. docs/own-ops.md lists them."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ciflow.spec.dtypes import FLOATS, DType
from ciflow.spec.own_ops import OwnInput, OwnOp
from ciflow.spec.shapes import Sizes
from ciflow.truth.cases.recipe import (
    BULK_SIZES,
    SIZES,
    Draw,
    Drawer,
    Recipe,
    bulk,
    integers,
    normal,
    ordered,
    then,
    uniform,
    views,
)
from ciflow.truth.tensors import Shape

_SMALL = (7, 5, 3, 6, 4, 9, 10, 11)
"""All different, so that a kernel cannot take one dimension for another."""
_BATCH = (2,)
_ODD = 67
_LONG = 1031
LONGEST_INNER = 1025
"""An op may cost the square of any dimension but the last, as attention does."""


def _hard_values(dtype: DType) -> Mapping[str, Drawer]:
    offset = 1000 if dtype is DType.F32 else 30
    return {
        "tiny": lambda shape: normal(shape, 1e-3),
        "large": lambda shape: normal(shape, 20),
        "huge": lambda shape: normal(shape, 300),
        "offset": lambda shape: normal(shape, mean=offset),
        "negative": lambda shape: normal(shape, mean=-100),
        "zeros": lambda shape: lambda _: np.zeros(shape),
        "constant": lambda shape: lambda _: np.full(shape, 0.7),
        "ties": lambda shape: integers(shape, -2, 2),
        "sweep": lambda shape: lambda _: np.linspace(-12, 12, int(np.prod(shape))).reshape(shape),
        "outliers": lambda shape: then(normal(shape), lambda x: np.where(np.abs(x) > 2, 50 * x, x)),
    }


def recipes(op: OwnOp, dtype: DType) -> Iterator[Recipe]:
    last = op.dimensions[:1]
    odd, long = dict.fromkeys(last, _ODD), dict.fromkeys(last, _LONG)
    laid_out = _recipe(op, "odd", odd, (2, 3))
    plain = [*_of_sizes(op), laid_out, *views(laid_out)]
    for key, values in op.attr_values.items():
        for value, sizes in itertools.product(values[1:], (odd, long)):
            name = f"{key}-{value}" + "-long" * (sizes is long)
            plain.append(_recipe(op, name, sizes, attrs={key: value}))
    for listed in op.cases:
        sizes = op.sizes_of(listed.shapes)
        draws = [_draw(*pair, sizes, normal, False) for pair in zip(op.inputs, listed.shapes, strict=True)]
        plain.append(Recipe(name=listed.name, draws=draws, attrs=listed.attrs))
    floats = [n for n, one in enumerate(op.inputs) if op.takes_gradient(n) and one.range is None]
    for name, drawer in _hard_values(dtype).items() if floats else ():
        yield ordered(_recipe(op, name, odd, hard={floats[0]: drawer}))
        if len(floats) > 1:
            yield ordered(_recipe(op, f"all-{name}", odd, hard=dict.fromkeys(floats, drawer)))
    for key, values in op.attr_values.items() if floats else ():  # an eps shows only beside small values
        for value in values[1:]:
            hard = dict.fromkeys(floats, _hard_values(dtype)["tiny"])
            yield _recipe(op, f"{key}-{value}-tiny", odd, attrs={key: value}, hard=hard)
    if any(one.range for one in op.inputs):
        yield ordered(_recipe(op, "range-ends", odd, (5,), at_ends=True))
    yield from plain
    for case, position in itertools.product(plain, filter(op.takes_gradient, range(len(op.inputs)))):
        yield replace(case, name=f"{case.name}-grad-{position}", gradient=position)


def _of_sizes(op: OwnOp) -> Iterator[Recipe]:
    yield _recipe(op, "plain", {})
    for name in op.dimensions:
        longer = [size for size in BULK_SIZES if size <= LONGEST_INNER or name == op.dimensions[0]]
        yield from (bulk(_recipe(op, f"{name}-{size}", {name: size})) for size in longer)
        yield from (_recipe(op, f"{name}-{size}", {name: size}) for size in (*SIZES, *op.sizes.get(name, ())))
    if len(op.dimensions) > 1:
        yield _recipe(op, "all-1", dict.fromkeys(op.dimensions, 1), (1,))
    if op.batch:
        for batch in ((), (1,), (65,), (257,), (2, 3, 2), *((size,) for size in op.sizes.get(op.batch, ()))):
            yield _recipe(op, f"batch-{'x'.join(map(str, batch)) or 'none'}", {}, batch)


def _recipe(
    op: OwnOp,
    name: str,
    given: Sizes,
    batch: Sequence[int] = _BATCH,
    attrs: Mapping[str, Any] | None = None,
    hard: Mapping[int, Drawer] | None = None,
    at_ends: bool = False,
) -> Recipe:
    sizes = {**dict(zip(op.dimensions, itertools.cycle(_SMALL))), **given}
    draws = [
        _draw(one, one.shape.of(sizes, batch), sizes, (hard or {}).get(position, normal), at_ends)
        for position, one in enumerate(op.inputs)
    ]
    return Recipe(name=re.sub(r"[^a-z0-9_-]", "_", name.lower()), draws=draws, attrs=attrs or {})


def _draw(one: OwnInput, shape: Shape, sizes: Sizes, drawer: Drawer, at_ends: bool) -> Draw:
    if (ends := one.ends(sizes)) is None:
        return drawer(shape)
    if at_ends:
        return lambda _: np.resize(ends[::-1], shape)
    return (
        uniform(shape, *ends) if one.dtype in (None, *FLOATS) else integers(shape, int(ends[0]), int(ends[1]))
    )
