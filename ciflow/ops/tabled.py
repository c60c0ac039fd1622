"""An op whose cases are mostly a table of shapes and attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ciflow.inputs.domains import Domain, modest
from ciflow.inputs.recipe import Recipe, bulk, channels_last, views
from ciflow.inputs.shapes import PRODUCT_ROOM, CallSpec, Drawing, Parts
from ciflow.numerics.tensors import Shape, Tensor
from ciflow.ops.record import OpRecord
from ciflow.spec.dtypes import DType
from ciflow.spec.ops import ListedCase

Table = Mapping[str, Parts]

_MARKS = {"past-dispatch": bulk, "many-rows": bulk, "view-channels-last": channels_last}


def call(*shapes: Shape, **attrs: Any) -> Parts:
    return shapes, attrs


@dataclass(frozen=True, kw_only=True)
class Tabled(OpRecord):
    most_room: float = PRODUCT_ROOM
    table: Table
    """With ordinary values. "plain" also runs as views."""
    real: Table | None = None
    special_cases: Callable[[DType], Iterable[Recipe]] = lambda dtype: ()
    arrange: Callable[[Drawing], Parts]
    limit: Callable[[CallSpec, int], Domain] = modest
    mend: Callable[[CallSpec, list[Tensor]], list[Tensor]] = lambda spec, inputs: inputs

    def recipes(self, dtype: DType) -> Iterator[Recipe]:
        for name, (shapes, attrs) in self.table.items():
            case = self.listed(ListedCase(name, tuple(shapes), {**self.attrs, **attrs}), dtype)
            assert case
            yield _MARKS[name](case) if name in _MARKS else case
            yield from views(case) if name == "plain" else ()
        yield from self.special_cases(dtype)

    def real_calls(self) -> Iterable[tuple[str, Parts]] | None:
        return None if self.real is None else self.real.items()

    def draw(self, d: Drawing) -> Parts:
        return self.arrange(d)

    def domain(self, spec: CallSpec, position: int) -> Domain:
        return self.limit(spec, position)

    def fit(self, spec: CallSpec, inputs: list[Tensor]) -> list[Tensor]:
        return self.mend(spec, inputs)
