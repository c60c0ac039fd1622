"""Fuzzing a shard's units in turn, until the time or the count is reached."""

import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any

from ciflow.core.dtypes import DType
from ciflow.core.errors import BadInput, CiflowError
from ciflow.core.expressions import Expression, names_in
from ciflow.core.fuzzing import Checksum, Fuzzing
from ciflow.core.ids import Unit
from ciflow.core.ops import Op
from ciflow.core.own_ops import has_examples
from ciflow.core.results import FAILED, NOT_RUN, CaseResult, Status
from ciflow.core.rules import Tolerance, rule_for
from ciflow.core.units import Depth, parse_unit
from ciflow.kernels.cases.case import Case
from ciflow.kernels.cases.catalogue import named_cases, vacuous_checks
from ciflow.kernels.cases.fuzzed import FuzzedCase, FuzzSeries, fuzzed_case
from ciflow.kernels.cases.probing import has_gradient_cases
from ciflow.kernels.numerics.calls import Call
from ciflow.kernels.numerics.tensors import TensorSpec
from ciflow.kernels.ops import record_of
from ciflow.kernels.runner.pipeline import BatchSizer, batched
from ciflow.suites.ops.checking import NOTHING_COMPARED, OpsChecker, runs_wgsl_kernels
from ciflow.suites.ops.faults import Triage
from ciflow.suites.ops.listing import scope_of
from ciflow.suites.ops.table import OpsSuite
from ciflow.suites.runner import CaseRunner
from ciflow.suites.shard import Execution, ShardOptions

_FIRST_TURN_CASES = (1, 4, 16)
"""With a time limit, the first turns are short, so that every unit is reached early."""
_TURN_CASES = 64
"""Enough to compute many expected results at once."""
_TURN_ELEMENTS = 1 << 18
_NUMBERS_PER_SHARD = 10**9
"""Shards that share a unit start this far apart."""

_GRADIENT_EVERY = 4
_MOST_REJECTED_IN_A_ROW = 20_000
_EARLIER_CASES_ELEMENTS = 1 << 22

_ROUND_BATCHES = 64
_ROUND_SECONDS = 5
"""With a time limit, fuzzing pauses to shrink its failures at most this often."""
_MOST_WAITING_FAILURES = 500

_ENOUGH_SKIPS = 64
_ENOUGH_FAILURES = 100
_ENOUGH_ERRORS = 20
"""Fewer, since each may cost a restart."""


@dataclass(kw_only=True)
class _FuzzedUnit:
    op: Op
    dtype: DType
    forward: FuzzSeries
    backward: FuzzSeries | None
    conditions: Sequence[Expression]
    """From `fuzz_when`."""
    numbers: Iterator[int]
    statuses: Counter[Status] = field(default_factory=Counter)
    tolerances_used: dict[str, Tolerance] = field(default_factory=dict)
    is_abandoned: bool = False
    """After too many crashes."""
    is_starved: bool = False
    """Whether `conditions` rejected too many calls in a row."""

    def cases(self, numbers: Iterable[int]) -> Iterator[FuzzedCase]:
        """Those that meet the conditions. It ends if too many in a row do not."""
        rejected = 0
        for number in numbers:
            series = self.backward if self.backward and number % _GRADIENT_EVERY == 1 else self.forward
            case = fuzzed_case(self.op, self.dtype, series, number)
            if self.conditions:
                spec = case.draw().spec
                if not self.accepts(spec.attrs, list(map(TensorSpec, spec.dtypes, spec.shapes))):
                    rejected += 1
                    if rejected == _MOST_REJECTED_IN_A_ROW:
                        return
                    continue
            rejected = 0
            yield case

    def accepts(self, attrs: Mapping[str, Any], inputs: Sequence[TensorSpec]) -> bool:
        """A condition that has no value, such as one on the last dimension of a scalar, is not met."""
        try:
            return all(one.evaluate(names_in(self.op, attrs, inputs, ())) for one in self.conditions)
        except ValueError:
            return False

    @property
    def is_finished(self) -> bool:
        """Whether the time is better spent on other units."""
        counts = self.statuses
        only_skips = counts[Status.SKIP] == counts.total() >= _ENOUGH_SKIPS
        failures = sum(counts[status] for status in FAILED)
        has_failed = failures >= _ENOUGH_FAILURES or counts[Status.ERROR] >= _ENOUGH_ERRORS
        return only_skips or has_failed or self.is_abandoned or self.is_starved


class Fuzzer:
    def __init__(
        self, options: ShardOptions[OpsSuite], settings: Fuzzing, runner: CaseRunner, checker: OpsChecker
    ) -> None:
        self._options, self._settings, self._runner, self._checker = options, settings, runner, checker
        self._scope, self._deadline = scope_of(options), math.inf
        self._sizer = BatchSizer(is_quick=runs_wgsl_kernels(options), is_adaptive=not settings.cases)
        self._last_batch: tuple[int, float] | None = None
        """Its number of cases, and when it started."""
        self.checksum = Checksum()
        shared_start = (options.shard.index - 1) * _NUMBERS_PER_SHARD
        self.units = {
            part.unit: self._new_unit(part.unit, 0 if part.is_whole else shared_start)
            for part in options.job.parts(options.shard)
            if not has_examples(options.suite.known_ops[part.unit.op])
        }
        for part in options.job.parts(options.shard):
            if part.unit not in self.units and (part.unit.op in options.job.named_ops or not self.units):
                raise BadInput(
                    f"{part.unit.op} has `examples` in place of `inputs`, so it cannot be fuzzed",
                    "choose other ops with --op; `ciflow run --seed N` gives its examples other values",
                )

    def _new_unit(self, unit: Unit, first_number: int) -> _FuzzedUnit:
        suite, settings = self._options.suite, self._settings
        name, dtype = parse_unit(unit, suite.known_ops)
        forward = FuzzSeries(
            seed=settings.seed,
            max_elements=settings.max_elements,
            nonfinite=self._scope.nonfinite,
            backward_reuses_buffers=suite.backward_reuses_buffers,
        )
        has_gradients = self._scope.gradients and has_gradient_cases(record_of(suite.known_ops[name]), dtype)
        return _FuzzedUnit(
            op=suite.known_ops[name],
            dtype=dtype,
            forward=forward,
            backward=replace(forward, nonfinite=False, gradient=True) if has_gradients else None,
            conditions=list(map(Expression, suite.fuzz_conditions(name).values())),
            numbers=itertools.count(first_number),
        )

    def run(self, execution: Execution) -> Iterator[CaseResult]:
        if self._settings.minutes:
            self._deadline = time.monotonic() + 60 * self._settings.minutes
        triage = Triage(
            self._options, self._runner, self.checksum, self._deadline, self._earlier_cases, self._accepts
        )
        batches = batched(self._cases(), self._sizer)
        while not self._is_over() and (first := next(batches, None)):
            waiting: dict[str, tuple[FuzzedCase, CaseResult]] = {}
            self._last_batch = None
            try:
                this_round = self._round(first, batches, waiting)
                for case, result in self._runner.pipeline().run(this_round, self._start_batch):
                    self._count(case, result)
                    if self._runner.rules.is_unexpected(result):
                        waiting[case.id] = case, result
                    else:
                        yield result
                for result in triage.results(self._runner.retried(waiting.values())):
                    waiting.pop(result.case, None)
                    yield result
            except (CiflowError, KeyboardInterrupt, SystemExit):  # what was found is kept, unshrunk
                yield from (result for _, result in waiting.values())
                raise
        execution.problems += (f"fuzzing: {problem}" for problem in self._problems())
        execution.unfuzzed += [unit for unit, state in self.units.items() if not state.statuses]

    def _round(
        self, first: list[FuzzedCase], batches: Iterator[list[FuzzedCase]], waiting: Sized
    ) -> Iterator[list[FuzzedCase]]:
        """Failures are shrunk between rounds. With a count of cases, no clock decides when a round ends."""
        began = time.monotonic()
        yield first
        if self._settings.cases:
            yield from itertools.islice(batches, _ROUND_BATCHES - 1)
            return
        for batch in batches:
            yield batch
            if len(waiting) >= _MOST_WAITING_FAILURES or (
                waiting and time.monotonic() - began > _ROUND_SECONDS
            ):
                return

    def _is_over(self) -> bool:
        return self.checksum.count > 0 and time.monotonic() > self._deadline

    def _start_batch(self, cases: Sequence[Case]) -> bool:
        """Returns False if the time is up."""
        if self._is_over():
            return False
        if self._last_batch:
            size, began = self._last_batch
            self._sizer.record(size, time.monotonic() - began)
        self._last_batch = len(cases), time.monotonic()
        for case in cases:
            self.checksum.add(case.id)
        return True

    def _cases(self) -> Iterator[FuzzedCase]:
        for unit, length in self._turns():
            cases = list(itertools.islice(unit.cases(unit.numbers), length))
            if len(cases) < length:
                unit.is_starved = True
            yield from cases

    def _turns(self) -> Iterator[tuple[_FuzzedUnit, int]]:
        """A count of cases is shared evenly. With a time limit, units take turns until each is finished."""
        shuffler = random.Random(self._settings.seed)
        units = sorted(self.units.values(), key=lambda _: shuffler.random())
        longest = max(1, min(_TURN_CASES, _TURN_ELEMENTS // self._settings.max_elements))
        if count := self._settings.cases:
            for place, unit in enumerate(units):
                share = len(range(place, count, len(units)))
                yield from ((unit, min(longest, share - done)) for done in range(0, share, longest))
            return
        for length in itertools.chain(_FIRST_TURN_CASES, itertools.repeat(_TURN_CASES)):
            units = [unit for unit in units if not unit.is_finished]
            if not units:
                return
            yield from ((unit, min(length, longest)) for unit in units)

    def _accepts(self, case: Case, call: Call) -> bool:
        return self.units[case.unit].accepts(call.attrs, call.inputs)

    def _earlier_cases(self, case: FuzzedCase) -> list[FuzzedCase]:
        """The unit's first cases, which fill a cache, and its latest."""
        numbers = range(case.number - case.number % _NUMBERS_PER_SHARD, case.number)
        kept = max(1, _EARLIER_CASES_ELEMENTS // self._settings.max_elements)
        return list(self.units[case.unit].cases(sorted({*numbers[:kept], *numbers[-kept:]})))

    def _count(self, case: Case, result: CaseResult) -> None:
        unit, rules = self.units[case.unit], self._options.job.rules.tolerance
        unit.statuses[result.status] += 1
        unit.is_abandoned |= result.has(NOT_RUN)
        if rules and result.status is Status.PASS and (rule := rule_for(rules, result)):
            unit.tolerances_used[rule.name] = rule

    def _problems(self) -> Iterator[str]:
        counts = sum((unit.statuses for unit in self.units.values()), Counter[Status]())
        if counts[Status.PASS] and counts[Status.SKIP] and not self._checker.has_compared_fuzzed:
            yield NOTHING_COMPARED
        scope = replace(self._scope, depth=Depth.SMOKE, gradients=False)
        for name, unit in self.units.items():
            if unit.is_starved:
                yield (
                    f"`fuzz_when` rejected {_MOST_REJECTED_IN_A_ROW:,} random calls of {name} in a row; "
                    "loosen its condition"
                )
            # A few random cases may all accept a wrong result, so tolerances are tried on the catalogue's.
            rules: list[Tolerance | None] = list(unit.tolerances_used.values())
            if self._settings.alone and unit.op.is_own:
                rules.append(None)
            for rule in rules:
                cases = named_cases(name, scope, self._options.suite.known_ops)
                yield from vacuous_checks(cases, self._checker.precision, rule)
