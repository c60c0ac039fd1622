"""A fuzzed case, made from its id."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ciflow.spec.dtypes import FLOATS, DType
from ciflow.spec.errors import BadInput
from ciflow.spec.fuzzing import FUZZED, MOST_ELEMENTS, fewest_elements
from ciflow.spec.names import quoted
from ciflow.spec.ops import Family, Op
from ciflow.spec.own_ops import if_own
from ciflow.truth.calls import Call, Layout
from ciflow.truth.expected import Expected, Precision, Terms
from ciflow.truth.fuzz.choices import Choices, RandomChoices
from ciflow.truth.fuzz.domains import domains_of, inputs_within
from ciflow.truth.fuzz.randomness import Randomness
from ciflow.truth.fuzz.shapes import CallSpec, draw_call_spec
from ciflow.truth.fuzz.values import draw_values
from ciflow.truth.tensors import Doubles, Tensor

_ATTEMPTS = 20
_SPOTS = np.array([np.nan, np.inf, -np.inf, *[0] * 27])
# At an infinity or a NaN, PyTorch's own kernels for these disagree with each other.
_ONLY_FINITE = ("gelu", "silu", "mish", "hardswish", "copysign", "cast")
_FOLDS_NONFINITE = ("sum", "mean", "cumsum", "amax", "amin", "argmax", "argmin", "max_pool2d")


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
        from ciflow.truth.oracle import expect  # drawing needs no torch

        return expect(call, precision, self.terms)


def fuzzed_case(op: Op, dtype: DType, seed: int, number: int, room: int, nonfinite: bool) -> DrawnCase:
    """No input has more than `room` elements."""
    case_id = f"{op.name}/{dtype}/{FUZZED}{seed}-{number}-{room}{'n' * nonfinite}"
    rng = Randomness(case_id)
    for _ in range(_ATTEMPTS):
        c: Choices = RandomChoices(rng)
        if (spec := draw_call_spec(c, op, dtype, room)).elements <= room:
            break
    else:
        spec = draw_call_spec(c := Choices(), op, dtype, room)
    return filled(case_id, spec, c, rng, nonfinite)


def parse_fuzzed(op: Op, dtype: DType, name: str) -> DrawnCase:
    match = re.fullmatch(rf"{FUZZED}([0-9]{{1,20}})-([0-9]{{1,20}})-([0-9]{{1,9}})(n?)", name)
    if not match or not fewest_elements(dtype) <= int(match[3]) <= MOST_ELEMENTS:
        raise BadInput(
            f"{quoted(name)} names no fuzzed case", f"an id looks like {op.name}/{dtype}/{FUZZED}7-123-4096"
        )
    return fuzzed_case(op, dtype, int(match[1]), int(match[2]), int(match[3]), bool(match[4]))


def filled(case_id: str, spec: CallSpec, c: Choices, rng: Randomness, nonfinite: bool) -> DrawnCase:
    domains, terms = domains_of(spec), Terms.FUZZED
    values: list[Doubles] = []
    for position, (shape, dtype) in enumerate(zip(spec.shapes, spec.dtypes, strict=True)):
        size = math.prod(shape)
        flat, patterned = draw_values(c, rng, position, size, domains[position], dtype)
        if position and size == values[0].size and dtype is spec.dtypes[0] and c.chance("alike", 0.1):
            flat, patterned = np.where(rng.uniform(size) < 0.5, values[0], flat), True
        if size and spec.layouts and spec.layouts[position] is Layout.EXPANDED:
            flat, patterned = np.tile(flat[: size // shape[0]], shape[0]), True
        values.append(flat)
        terms = Terms.ORDERED if patterned else terms
    inputs = inputs_within(spec, domains, values)
    if nonfinite and _takes_nonfinite(spec.op, spec.dtype) and c.chance("nonfinite", 0.1):
        spots = (_SPOTS[(rng.uniform(x.size) * _SPOTS.size).astype(np.intp)] for x in inputs)
        inputs = with_nonfinite(inputs, list(spots))
    return DrawnCase(case_id, spec.op.name, spec.dtype, call_of(spec, inputs), terms, c.made)


def _takes_nonfinite(op: Op, dtype: DType) -> bool:
    moves = op.elementwise or op.family in (Family.LAYOUT, Family.INDEXING) or op.name in _FOLDS_NONFINITE
    return dtype in FLOATS and bool(op.family) and moves and op.name not in _ONLY_FINITE


def with_nonfinite(inputs: Sequence[Tensor], values: Sequence[Doubles]) -> list[Tensor]:
    """The inputs, with each NaN and infinity of the flat `values` put in its place."""
    return [
        Tensor.of(np.where(np.isfinite(flat), x.values().flat, flat).reshape(x.shape), x.dtype)
        if x.dtype in FLOATS
        else x
        for x, flat in zip(inputs, values, strict=True)
    ]


def call_of(spec: CallSpec, inputs: Sequence[Tensor]) -> Call:
    layouts = spec.layouts
    if Layout.EXPANDED in layouts:
        layouts = tuple(
            Layout.CONTIGUOUS if layout is Layout.EXPANDED and not x.has_equal_rows() else layout
            for x, layout in zip(inputs, layouts, strict=True)
        )
    return Call(
        op=spec.op.name,
        dtype=spec.dtype,
        attrs=spec.attrs,
        inputs=(inputs[0], inputs[0]) if spec.twice else tuple(inputs),
        layouts=layouts if layouts.count(Layout.CONTIGUOUS) < len(layouts) else (),
        twice=spec.twice,
        own=if_own(spec.op),
    )
