"""A fuzzed case, made from its id."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ciflow.inputs.choices import Choices, RandomChoices
from ciflow.inputs.randomness import Randomness
from ciflow.inputs.shapes import CallSpec
from ciflow.inputs.values import draw_values
from ciflow.numerics.calls import Call, Layout
from ciflow.numerics.expected import Expected
from ciflow.numerics.precision import Precision, Terms
from ciflow.numerics.tensors import Doubles, Tensor
from ciflow.ops import record_of
from ciflow.spec.dtypes import FLOATS, DType
from ciflow.spec.errors import BadInput
from ciflow.spec.fuzzing import FUZZED, MOST_ELEMENTS, fewest_elements
from ciflow.spec.names import quoted
from ciflow.spec.ops import Op
from ciflow.spec.own_ops import if_own

_ATTEMPTS = 20
_SPOTS = np.array([np.nan, np.inf, -np.inf, *[0] * 27])


@dataclass(slots=True)
class DrawnCase:
    """A fuzzed case or a shrunk one."""

    id: str
    op: str
    dtype: DType
    drawn: Call
    terms: Terms = Terms.ORDERED
    choices: Mapping[str, int] | None = None
    answer: Expected | None = None
    """Set where it was worked out together with those of other cases."""

    def call(self) -> Call:
        return self.drawn

    def expected(self, call: Call, precision: Precision) -> Expected:
        if self.answer:
            return self.answer
        from ciflow.cases.oracle import expect  # drawing needs no torch

        return expect(call, precision, self.terms)


def fuzzed_case(op: Op, dtype: DType, seed: int, number: int, room: int, nonfinite: bool) -> DrawnCase:
    """No input has more than `room` elements."""
    case_id = f"{op.name}/{dtype}/{FUZZED}{seed}-{number}-{room}{'n' * nonfinite}"
    rng, record = Randomness(case_id), record_of(op)
    for _ in range(_ATTEMPTS):
        c: Choices = RandomChoices(rng)
        if (spec := record.call_spec(c, dtype, room)).elements <= room:
            break
    else:
        spec = record.call_spec(c := Choices(), dtype, room)
    return filled(case_id, op, spec, c, rng, nonfinite)


def parse_fuzzed(op: Op, dtype: DType, name: str) -> DrawnCase:
    match = re.fullmatch(rf"{FUZZED}([0-9]{{1,20}})-([0-9]{{1,20}})-([0-9]{{1,9}})(n?)", name)
    if not match or not fewest_elements(dtype) <= int(match[3]) <= MOST_ELEMENTS:
        raise BadInput(
            f"{quoted(name)} names no fuzzed case", f"an id looks like {op.name}/{dtype}/{FUZZED}7-123-4096"
        )
    return fuzzed_case(op, dtype, int(match[1]), int(match[2]), int(match[3]), bool(match[4]))


def filled(case_id: str, op: Op, spec: CallSpec, c: Choices, rng: Randomness, nonfinite: bool) -> DrawnCase:
    record, terms = record_of(op), Terms.FUZZED
    values: list[Doubles] = []
    for position, (shape, dtype) in enumerate(zip(spec.shapes, spec.dtypes, strict=True)):
        size = math.prod(shape)
        flat, patterned = draw_values(c, rng, position, size, record.domain(spec, position), dtype)
        if position and size == values[0].size and dtype is spec.dtypes[0] and c.chance("alike", 0.1):
            flat, patterned = np.where(rng.uniform(size) < 0.5, values[0], flat), True
        if size and spec.layouts and spec.layouts[position] is Layout.EXPANDED:
            flat, patterned = np.tile(flat[: size // shape[0]], shape[0]), True
        values.append(flat)
        terms = Terms.ORDERED if patterned else terms
    inputs = record.inputs_within(spec, values)
    if nonfinite and record.fuzzes_nonfinite and spec.dtype in FLOATS and c.chance("nonfinite", 0.1):
        spots = (_SPOTS[(rng.uniform(x.size) * _SPOTS.size).astype(np.intp)] for x in inputs)
        inputs = with_nonfinite(inputs, list(spots))
    return DrawnCase(case_id, op.name, spec.dtype, call_of(op, spec, inputs), terms, c.made)


def with_nonfinite(inputs: Sequence[Tensor], values: Sequence[Doubles]) -> list[Tensor]:
    """The inputs, with each NaN and infinity of the flat `values` put in its place."""
    return [
        Tensor.of(np.where(np.isfinite(flat), x.values().flat, flat).reshape(x.shape), x.dtype)
        if x.dtype in FLOATS
        else x
        for x, flat in zip(inputs, values, strict=True)
    ]


def call_of(op: Op, spec: CallSpec, inputs: Sequence[Tensor]) -> Call:
    layouts = spec.layouts
    if Layout.EXPANDED in layouts:
        layouts = tuple(
            Layout.CONTIGUOUS if layout is Layout.EXPANDED and not x.has_equal_rows() else layout
            for x, layout in zip(inputs, layouts, strict=True)
        )
    return Call(
        op=op.name,
        dtype=spec.dtype,
        attrs=spec.attrs,
        inputs=(inputs[0], inputs[0]) if spec.twice else tuple(inputs),
        layouts=layouts if layouts.count(Layout.CONTIGUOUS) < len(layouts) else (),
        twice=spec.twice,
        own=if_own(op),
    )
