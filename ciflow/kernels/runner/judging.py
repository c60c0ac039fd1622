"""The steps before and after the device: preparing a batch, and comparing what came back."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Generic, Protocol, Self, TypeVar

from ciflow.core.ids import Unit
from ciflow.core.read_only import read_only
from ciflow.core.results import BY_RULE, FAILED, CaseResult, Status, as_xfail
from ciflow.core.rules import AnyRule, Rules, Tolerance, attr_facts, attr_text, case_facts, last_match
from ciflow.kernels.backends.fallback import Trivial
from ciflow.kernels.backends.host import Adapter, Host, Packed
from ciflow.kernels.backends.supervisor import Replies, Retried
from ciflow.kernels.backends.webgpu.loop_limit import LoopLimit
from ciflow.kernels.cases.case import Case
from ciflow.kernels.numerics.calls import Call, Computed, NotComputed, Outcome, Task
from ciflow.kernels.numerics.tensors import TensorSpec

_NOT_COMPARED = NotComputed(Status.ERROR, "the result was never compared, which is a bug in ciflow")
_COMPUTED, _TRIVIAL = Computed(outputs=()), Trivial(outputs=())
_CALL_ELEMENTS = 1 << 14
"""Packing a call costs about as much as packing this many elements."""


class ExpectedResult(Protocol):
    @property
    def specs(self) -> tuple[TensorSpec, ...]: ...

    def with_tolerance(self, rule: Tolerance | None) -> Self: ...


AnyExpected = TypeVar("AnyExpected", bound=ExpectedResult)


@read_only()
class PreparedCase(Task, Generic[AnyExpected]):
    """A case with its inputs and its expected result. The device is given only the `Task`."""

    case: Case
    expected: AnyExpected
    place: int
    """The index of the case in its batch."""


@dataclass(slots=True)
class CaseOutcome:
    place: int
    result: CaseResult | None
    """None for a case's `after` call, which is not compared."""
    outcome: Outcome
    """What the device did, without its numbers."""
    is_empty: bool = False
    case: Case = field(init=False)
    """The pipeline fills it in from `place`, so that a worker need not send it back."""

    def __reduce__(self) -> tuple[Any, ...]:
        return CaseOutcome, (self.place, self.result, self.outcome, self.is_empty)

    @property
    def unit(self) -> Unit:
        return self.case.unit


class Checker(Protocol[AnyExpected]):
    """What a kind of suite supplies to the two steps. Each worker has a copy."""

    def expect(self, cases: Sequence[Case], calls: Sequence[Call]) -> Iterable[AnyExpected | NotComputed]:
        """For each of some cases of one unit, its expected result, or the reason to skip it."""

    def compare(self, task: PreparedCase[AnyExpected], outcome: Outcome, line: CaseResult) -> CaseResult:
        """Adds the verdict to `line`. If the device computed nothing, `line` already says why."""

    def take_observations(self) -> Any:
        """What a worker's copy has recorded for `problems` since this was last called."""

    def add_observations(self, observations: Any) -> None: ...

    def problems(self) -> Iterable[str]:
        """What is wrong with the checks themselves, once all cases are compared."""


@dataclass
class Batch:
    tasks: list[PreparedCase[Any]] = field(default_factory=list)
    packed: Packed | None = None


@dataclass(kw_only=True)
class StepReport:
    """What a step returns to the main process."""

    outcomes: list[CaseOutcome]
    seconds: dict[Unit, float]
    observations: Any = None
    request: Any = None
    """After preparing: what to send to the device."""
    has_tasks: bool = False


class Stopwatch:
    """Divides a step's time among the units that spent it, since a batch mixes them."""

    def __init__(self) -> None:
        self.seconds: dict[Unit, float] = defaultdict(float)
        self._last = time.monotonic()

    def charge(self, unit: Unit) -> None:
        self.seconds[unit] += self._elapsed()

    def charge_by_size(self, tasks: Sequence[PreparedCase[Any]]) -> None:
        weights = [_CALL_ELEMENTS + task.elements for task in tasks]
        rate = self._elapsed() / sum(weights)
        for task, weight in zip(tasks, weights, strict=True):
            self.seconds[task.case.unit] += rate * weight

    def _elapsed(self) -> float:
        """The time since the last charge."""
        before, self._last = self._last, time.monotonic()
        return self._last - before


def matching_rule(rules: Sequence[AnyRule], case: Case, call: Call) -> AnyRule | None:
    if not rules:
        return None
    return last_match(rules, case_facts(case.id, call.op, call.dtype) | attr_facts(call.attrs))


@dataclass(kw_only=True)
class Judging:
    rules: Rules
    repro: Callable[[str], str]
    """Gives the command that repeats a case, from its id."""
    checker: Checker[Any]
    host: Host
    adapter: Adapter
    loop_limit: LoopLimit

    def __post_init__(self) -> None:
        self._selected_attrs = sorted({name for rule in self.rules.all() for name in rule.attrs})

    def prepare(self, cases: Sequence[Case]) -> tuple[Batch, StepReport]:
        batch, stopwatch = Batch(), Stopwatch()
        report = StepReport(outcomes=[], seconds=stopwatch.seconds)
        for unit, group in groupby(range(len(cases)), lambda place: cases[place].unit):
            places = list(group)
            found = self._expected([cases[place] for place in places])
            for place, (case, call, expected) in zip(places, found, strict=True):
                if isinstance(expected, NotComputed):
                    report.outcomes.append(CaseOutcome(place, self._line(case, call, expected), expected))
                    continue
                if case.after:
                    batch.tasks += self._uncompared(case.after, place)
                batch.tasks.append(PreparedCase(call, expected.specs, case, expected, place))
            stopwatch.charge(unit)
        if batch.tasks:
            packed = self.host.pack(batch.tasks, self.adapter)
            report.request, report.has_tasks = packed.request, True
            batch.packed = packed._replace(request=None)  # it may be large
            stopwatch.charge_by_size(batch.tasks)
        return batch, report

    def compare(self, batch: Batch, replies: Replies) -> StepReport:
        assert batch.packed
        stopwatch = Stopwatch()
        numbered = enumerate(replies.items, replies.start)
        outcomes = [outcome for number, reply in numbered for outcome in batch.packed.read(number, reply)]
        tasks = batch.tasks[replies.start : replies.start + len(outcomes)]
        compared = list(self.compare_each(zip(tasks, outcomes, strict=True), stopwatch))
        if self.host.answers_each:
            device_seconds = replies.waits
        else:
            device_seconds = [getattr(outcome, "seconds", None) or 0 for outcome in outcomes]
        for task, seconds in zip(tasks, device_seconds, strict=True):
            stopwatch.seconds[task.case.unit] += seconds
        return StepReport(outcomes=compared, seconds=stopwatch.seconds)

    def compare_each(
        self, outcomes: Iterable[tuple[PreparedCase[Any], Outcome]], stopwatch: Stopwatch
    ) -> Iterator[CaseOutcome]:
        crash: str | None = None
        for task, outcome in outcomes:
            if isinstance(outcome, Retried):
                crash = outcome.crash
            result = None
            if task.expected is not None:
                result, crash = self._result(task, outcome, crash), None
            if isinstance(outcome, Computed):
                outcome = _TRIVIAL if isinstance(outcome, Trivial) else _COMPUTED
            stopwatch.charge(task.case.unit)
            yield CaseOutcome(task.place, result, outcome, task.is_empty)

    def overruled(self, result: CaseResult, outcome: NotComputed) -> CaseResult:
        """For a case whose numbers turn out not to count, as when they did not come from the GPU."""
        listing = {key: value for key, value in (result.detail or {}).items() if key == "listing"}
        line = replace(result, status=outcome.status, reason=outcome.reason, repro=self.repro(result.case))
        return replace(line, used=None, storage=None, tags=None, detail=listing or None)

    def _expected(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Call, ExpectedResult | NotComputed]]:
        """For cases of one unit, whose expected results are quicker to compute together."""
        runs = [list(run) for _, run in groupby(cases, type)]
        calls = [call for run in runs for call in run[0].calls_of(run)]
        skips = [matching_rule(self.rules.skip, case, call) for case, call in zip(cases, calls, strict=True)]
        kept = [n for n, skip in enumerate(skips) if not skip]
        answers = iter(
            self.checker.expect([cases[n] for n in kept], [calls[n] for n in kept]) if kept else ()
        )
        for case, call, skip in zip(cases, calls, skips, strict=True):
            expected = NotComputed(Status.SKIP, skip.reason, BY_RULE) if skip else next(answers)
            if not isinstance(expected, NotComputed):
                expected = expected.with_tolerance(matching_rule(self.rules.tolerance, case, call))
            yield case, call, expected

    def _uncompared(self, case: Case, place: int) -> Iterator[PreparedCase[Any]]:
        """The task for another case's `after`, unless a rule skips it."""
        call = case.call()
        if not matching_rule(self.rules.skip, case, call):
            yield PreparedCase[Any](call, case.output_specs(call), case, None, place)

    def _result(self, task: PreparedCase[Any], outcome: Outcome, crash: str | None) -> CaseResult:
        result = self.checker.compare(task, outcome, self._line(task.case, task.call, outcome))
        if result.status is Status.FAIL and (note := self.loop_limit.note(task)):
            result = replace(result, reason=f"{result.reason}; {note}")
        if result.status in FAILED:
            result = replace(result, repro=self.repro(result.case))
            explaining = [known for known in self.adapter.known_failures if known.explains(result)]
            known = matching_rule(explaining, task.case, task.call)
            return as_xfail(result, known.name, known.reason) if known else result
        if result.status is Status.PASS and crash:
            return replace(result, status=Status.FLAKY, reason=crash)
        return result

    def _line(self, case: Case, call: Call, outcome: Outcome) -> CaseResult:
        found = outcome if isinstance(outcome, NotComputed) else _NOT_COMPARED
        selected = self._selected_attrs
        return CaseResult(
            case=case.id,
            op=case.op,
            dtype=case.dtype,
            elements=call.elements,
            attrs={name: attr_text(call.attrs[name]) for name in selected if name in call.attrs} or None,
            status=found.status,
            reason=found.reason,
            tags=[found.tag] if found.tag else None,
            detail={"traceback": found.traceback} if found.traceback else None,
        )
