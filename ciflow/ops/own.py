"""A user's op: its cases and domains come from its shapes alone. docs/own-ops.md lists them."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ciflow.inputs.domains import Domain
from ciflow.inputs.recipe import (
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
from ciflow.inputs.shapes import CallSpec, Drawing, Parts
from ciflow.numerics.tensors import Shape
from ciflow.ops.record import OpRecord
from ciflow.spec.callables import find_callable
from ciflow.spec.dtypes import DType
from ciflow.spec.ops import ListedCase
from ciflow.spec.own_ops import OwnInput, OwnOp
from ciflow.spec.shapes import Sizes

_SMALL = (7, 5, 3, 6, 4, 9, 10, 11)
"""All different, so that a kernel cannot take one dimension for another."""
_BATCH = (2,)
_ODD = 67
_LONG = 1031
_LONGEST_INNER = 1025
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


@dataclass(frozen=True, kw_only=True)
class OwnRecord(OwnOp, OpRecord):
    def pytorch(self) -> Callable[..., Any]:
        if callable(self.reference):
            return self.reference
        return lambda *inputs, **attrs: find_callable(str(self.reference), self.folder)(*inputs, **attrs)

    def recipes(self, dtype: DType) -> Iterator[Recipe]:
        last = self.dimensions[:1]
        odd, long = dict.fromkeys(last, _ODD), dict.fromkeys(last, _LONG)
        laid_out = _recipe(self, "odd", odd, (2, 3))
        plain = [*_of_sizes(self), laid_out, *views(laid_out)]
        for key, values in self.attr_values.items():
            for value, sizes in itertools.product(values[1:], (odd, long)):
                name = f"{key}-{value}" + "-long" * (sizes is long)
                plain.append(_recipe(self, name, sizes, attrs={key: value}))
        floats = [n for n, one in enumerate(self.inputs) if self.takes_gradient(n) and one.range is None]
        for name, drawer in _hard_values(dtype).items() if floats else ():
            yield ordered(_recipe(self, name, odd, hard={floats[0]: drawer}))
            if len(floats) > 1:
                yield ordered(_recipe(self, f"all-{name}", odd, hard=dict.fromkeys(floats, drawer)))
        for key, values in (
            self.attr_values.items() if floats else ()
        ):  # an eps shows only beside small values
            for value in values[1:]:
                hard = dict.fromkeys(floats, _hard_values(dtype)["tiny"])
                yield _recipe(self, f"{key}-{value}-tiny", odd, attrs={key: value}, hard=hard)
        if any(one.range for one in self.inputs):
            yield ordered(_recipe(self, "range-ends", odd, (5,), at_ends=True))
        yield from plain

    def listed(self, case: ListedCase, dtype: DType) -> Recipe:
        sizes = self.sizes_of(case.shapes)
        draws = [_draw(*pair, sizes, normal, False) for pair in zip(self.inputs, case.shapes, strict=True)]
        return Recipe(name=case.name, draws=draws, attrs=case.attrs)

    def for_backward(self, case: Recipe) -> Recipe | None:
        return None if case.forward_only else case

    def draw(self, d: Drawing) -> Parts:
        """One named dimension takes the room that the others leave."""
        sizes, batch = dict.fromkeys(self.dimensions, 1), cast(Shape, ())

        def room() -> int:
            return max(1, d.room // max(math.prod(one.shape.of(sizes, batch)) for one in self.inputs))

        short = round(d.room ** (1 / (len(sizes) + bool(self.batch) or 1))) + 1
        batch = d.shape("side", 0, 3, min(short, room())) if self.batch else ()
        long = d.c.one_of("long", *sizes) if sizes else None
        for name in sorted(sizes, key=lambda name: name == long):
            most = short if name != long else d.room if name == self.dimensions[0] else _LONGEST_INNER
            sizes[name] = d.side(f"side {name}", min(most, room()))
        attrs = {key: d.c.one_of(f"attr {key}", *values) for key, values in self.attr_values.items()}
        return [one.shape.of(sizes, batch) for one in self.inputs], attrs

    def domain(self, spec: CallSpec, position: int) -> Domain:
        """With no range, sizes at which a few products and sums are still finite."""
        one, dtype = self.inputs[position], spec.dtypes[position]
        most = 2.0**6 if dtype is DType.F16 or dtype.block else 2.0**10
        low, high = one.ends(self.sizes_of(spec.shapes) if one.range else {}) or (-most, most)
        return Domain(low, high, min(2.0**-14, max(-low, high)) if dtype.is_real else 1)


def _of_sizes(op: OwnOp) -> Iterator[Recipe]:
    yield _recipe(op, "plain", {})
    for name in op.dimensions:
        longer = [size for size in BULK_SIZES if size <= _LONGEST_INNER or name == op.dimensions[0]]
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
    name = re.sub(r"[^a-z0-9_-]", "_", name.lower())
    return Recipe(name=name, draws=draws, attrs=attrs or {}, forward_only=bool(hard) or at_ends)


def _draw(one: OwnInput, shape: Shape, sizes: Sizes, drawer: Drawer, at_ends: bool) -> Draw:
    if (ends := one.ends(sizes)) is None:
        return drawer(shape)
    if at_ends:
        return lambda _: np.resize(ends[::-1], shape)
    return (
        uniform(shape, *ends)
        if not one.dtype or one.dtype.is_real
        else integers(shape, int(ends[0]), int(ends[1]))
    )
