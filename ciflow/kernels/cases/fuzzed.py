"""Fuzzed cases. The id of one decides all of its inputs."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

import numpy as np

from ciflow.core.dtypes import FLOATS, DType
from ciflow.core.errors import BadInput
from ciflow.core.fuzzing import MOST_ELEMENTS, fewest_elements
from ciflow.core.ids import FUZZED, CaseId, Unit
from ciflow.core.names import quoted
from ciflow.core.ops import Op
from ciflow.core.own_ops import if_own
from ciflow.core.read_only import read_only
from ciflow.kernels.cases.case import Case, CaseSource
from ciflow.kernels.inputs.choices import Choices, RandomChoices, Randomness, SimilarChoices
from ciflow.kernels.inputs.domains import RawInput, fitted
from ciflow.kernels.inputs.shapes import CallSpec
from ciflow.kernels.inputs.values import draw_values
from ciflow.kernels.numerics.calls import Backward, Call, Layout, possible_layouts
from ciflow.kernels.numerics.precision import Terms
from ciflow.kernels.numerics.tensors import Doubles, Tensor
from ciflow.kernels.ops import record_of
from ciflow.kernels.ops.input_space import OpInputSpace

_VERSION = "v2-"
"""Change it whenever an id would give other inputs. The ids of other versions are then refused."""
_NAME = re.compile(
    rf"{FUZZED}(?P<version>v[0-9]+-|)(?P<seed>[0-9]{{1,20}})-(?P<number>[0-9]{{1,20}})"
    r"-(?P<limit>[0-9]{1,9})(?:(?P<nonfinite>n)|(?P<gradient>g))?"
)
_ATTEMPTS = 20
_NEAR_DUPLICATE_EVERY = 8
"""One case in so many is so like the one before it that a kernel cache might confuse the two."""
_MOSTLY_FINITE = np.array([np.nan, np.inf, -np.inf, *[0] * 27])


@dataclass(frozen=True, kw_only=True)
class FuzzSeries:
    """The settings that a numbered series of fuzzed cases shares."""

    seed: int
    max_elements: int
    nonfinite: bool = False
    gradient: bool = False
    backward_reuses_buffers: bool = False
    """The only one that is not in the id, since it changes no input."""

    def case_id(self, op: Op, dtype: DType, number: int) -> CaseId:
        name = f"{FUZZED}{_VERSION}{self.seed}-{number}-{self.max_elements}"
        if self.nonfinite:
            name += "n"
        if self.gradient:
            name += "g"
        return CaseId.of(Unit.of(op.name, dtype), name)


@read_only(eq=False)
class CallDraw:
    """A call without its values, and what those are to be generated from."""

    spec: CallSpec
    choices: Choices
    rng: Randomness
    nonfinite: bool = False


@dataclass(kw_only=True, eq=False)
class FuzzedCase(Case):
    """It never keeps its inputs, which may be large. `choices` and `terms` are known once `call` has run."""

    signature: Op
    series: FuzzSeries
    number: int
    choices: Mapping[str, int] = field(init=False, repr=False)
    _terms: Terms = field(init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return fuzzed_case, (self.signature, self.dtype, self.series, self.number)

    @property
    def terms(self) -> Terms:
        return self._terms

    @property
    def can_join(self) -> bool:
        return True

    def call(self) -> Call:
        return self.calls_of([self])[0]

    @classmethod
    def calls_of(cls, cases: Sequence[Self]) -> list[Call]:
        draws = [case.draw() for case in cases]
        calls = []
        for case, draw, (call, terms) in zip(
            cases, draws, random_calls(cases[0].signature, draws), strict=True
        ):
            case.choices, case._terms = draw.choices.chosen, terms
            calls.append(case._with_gradient(call, draw.rng) if case.is_gradient else call)
        return calls

    def _with_gradient(self, call: Call, rng: Randomness) -> Call:
        positions = list(filter(self.signature.takes_gradient, range(len(call.inputs))))
        position = positions[int(rng.fraction() * len(positions))]
        return with_gradient(call, position, self.series.backward_reuses_buffers)

    def draw(self) -> CallDraw:
        record, limit = record_of(self.signature), self.series.max_elements
        rng = Randomness(self.id)
        choices: Choices = RandomChoices(rng)
        if (self.number + 1) % _NEAR_DUPLICATE_EVERY == 0:
            forward = replace(self.series, gradient=False)
            previous = fuzzed_case(self.signature, self.dtype, forward, self.number - 1).draw()
            choices = SimilarChoices(rng, previous.choices.chosen)
        for _ in range(_ATTEMPTS):
            spec = record.call_spec(choices, self.dtype, limit)
            if spec.elements <= limit and not (self.is_gradient and record.lacks_gradient(spec)):
                return CallDraw(spec, choices, rng, self.series.nonfinite)
            choices = RandomChoices(rng)
        simplest = Choices()
        return CallDraw(record.call_spec(simplest, self.dtype, limit), simplest, rng, self.series.nonfinite)


def fuzzed_case(op: Op, dtype: DType, series: FuzzSeries, number: int) -> FuzzedCase:
    return FuzzedCase(
        id=series.case_id(op, dtype, number),
        op=op.name,
        dtype=dtype,
        source=CaseSource.FUZZER,
        elements=series.max_elements,
        is_gradient=series.gradient,
        signature=op,
        series=series,
        number=number,
    )


def parse_fuzzed(op: Op, dtype: DType, name: str, backward_reuses_buffers: bool = False) -> FuzzedCase:
    match = _NAME.fullmatch(name)
    if match and match["version"] != _VERSION:
        raise BadInput(
            f"{quoted(name)} comes from another version of the fuzzer, so its inputs cannot be regenerated",
            "use the failure's shrunk id, or the fixture that was saved with its results",
        )
    if (
        not match
        or not fewest_elements(dtype) <= int(match["limit"]) <= MOST_ELEMENTS
        or (match["gradient"] and not record_of(op).has_gradients(dtype))
    ):
        example = FuzzSeries(seed=7, max_elements=4096).case_id(op, dtype, 123)
        raise BadInput(f"{quoted(name)} is not a valid id of a fuzzed case", f"an id looks like {example}")
    series = FuzzSeries(
        seed=int(match["seed"]),
        max_elements=int(match["limit"]),
        nonfinite=bool(match["nonfinite"]),
        gradient=bool(match["gradient"]),
        backward_reuses_buffers=backward_reuses_buffers,
    )
    return fuzzed_case(op, dtype, series, int(match["number"]))


def with_gradient(call: Call, position: int, may_overwrite: bool) -> Call:
    """The gradient of each result depends only on its shape, so an id need not hold it."""
    from ciflow.kernels.cases.oracle import result_specs

    rng = Randomness("upstream")
    upstream = (Tensor.of(rng.normal(y.size).reshape(y.shape), y.dtype) for y in result_specs(call))
    return replace(call, backward=Backward(position, tuple(upstream), may_overwrite, is_generated=True))


def random_calls(op: Op, draws: Sequence[CallDraw]) -> Iterator[tuple[Call, Terms]]:
    """Fills each spec with random values, which do not depend on the other draws."""
    record = record_of(op)
    drawn = [_raw_inputs(record, draw) for draw in draws]
    tensors = iter(fitted([raw for inputs, _ in drawn for raw in inputs]))
    for draw, (_, terms) in zip(draws, drawn, strict=True):
        spec = draw.spec
        inputs = record.fit(spec, list(islice(tensors, len(spec.shapes))))
        may_be_nonfinite = draw.nonfinite and record.fuzzes_nonfinite and spec.dtype in FLOATS
        if may_be_nonfinite and draw.choices.chance("nonfinite", 0.1):
            picks = [(draw.rng.uniform(x.size) * _MOSTLY_FINITE.size).astype(np.intp) for x in inputs]
            inputs = with_nonfinite(inputs, [_MOSTLY_FINITE[pick] for pick in picks])
        yield call_of(op, spec, inputs), terms


def _raw_inputs(record: OpInputSpace, draw: CallDraw) -> tuple[list[RawInput], Terms]:
    spec, choices, rng = draw.spec, draw.choices, draw.rng
    inputs: list[RawInput] = []
    has_pattern = False
    for position, shape in enumerate(spec.shapes):
        size, dtype, domain = math.prod(shape), spec.dtypes[position], record.domain(spec, position)
        flat, patterned = draw_values(choices, rng, position, size, domain, dtype)
        is_like_first = position and size == inputs[0].values.size and dtype is spec.dtypes[0]
        if is_like_first and choices.chance("alike", 0.1):
            flat, patterned = np.where(rng.uniform(size) < 0.5, inputs[0].values, flat), True
        if size and spec.layouts and spec.layouts[position] is Layout.EXPANDED:
            flat, patterned = np.tile(flat[: size // shape[0]], shape[0]), True
        inputs.append(RawInput(flat, shape, dtype, domain))
        has_pattern |= patterned
    return inputs, Terms.FUZZED_ORDERED if has_pattern else Terms.FUZZED


def with_nonfinite(inputs: Sequence[Tensor], values: Sequence[Doubles]) -> list[Tensor]:
    """The inputs, with each NaN and infinity of the flat `values` put in its place."""
    return [
        Tensor.of(np.where(np.isfinite(flat), x.values().flat, flat).reshape(x.shape), x.dtype)
        if x.dtype in FLOATS
        else x
        for x, flat in zip(inputs, values, strict=True)
    ]


def call_of(op: Op, spec: CallSpec, inputs: Sequence[Tensor]) -> Call:
    layouts = spec.layouts and possible_layouts(spec.layouts, inputs)
    return Call(
        op=op.name,
        dtype=spec.dtype,
        attrs=spec.attrs,
        inputs=(inputs[0], inputs[0]) if spec.twice else tuple(inputs),
        layouts=layouts if layouts.count(Layout.CONTIGUOUS) < len(layouts) else (),
        twice=spec.twice,
        own=if_own(op),
    )
