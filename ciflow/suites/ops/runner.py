"""From cases to results: draw, ask the oracle, execute, judge."""

import shlex
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ciflow.backends.supervisor import Supervisor
from ciflow.spec.results import FAILED, CaseResult, Status, case_facts
from ciflow.spec.rules import winner
from ciflow.suites.execution import Order
from ciflow.suites.ops.listing import Case, suite_of
from ciflow.truth.calls import NotComputed, Outcome, Task
from ciflow.truth.expected import Expected, Standard
from ciflow.truth.explain import explain
from ciflow.truth.judge import judge
from ciflow.truth.vacuity import Sharpness

# A batch is large enough to hide a round trip, and small enough to bound memory and the cost of a crash.
_BATCH_CASES = 128
_BATCH_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class _Prepared(Task):
    case: Case
    expected: Expected


class Runner:
    def __init__(self, order: Order, supervisor: Supervisor) -> None:
        self._order = order
        self._rules = order.job.rules
        self._supervisor = supervisor
        webgpu = bool(order.job.backend and order.job.backend.is_webgpu)
        self._standard = Standard(webgpu=webgpu, arithmetic=suite_of(order).arithmetic)
        self._sharpness = Sharpness()
        self._skipped: deque[CaseResult] = deque()
        self.problems: list[str] = []
        self.durations: dict[str, float] = {}

    def run(self, cases: Iterable[Case]) -> Iterator[CaseResult]:
        clock = time.monotonic()
        for task, outcome in self._supervisor.run(_batched(self._prepare(cases))):
            while self._skipped:
                yield self._skipped.popleft()
            yield self._result(task, outcome)
            unit, now = f"{task.case.op}/{task.case.dtype}", time.monotonic()
            self.durations[unit] = self.durations.get(unit, 0.0) + now - clock
            clock = now
        yield from self._skipped
        self.problems += self._sharpness.problems()

    def _prepare(self, cases: Iterable[Case]) -> Iterator[_Prepared]:
        for case in cases:
            call, facts = case.call(), case_facts(case.id, case.op, case.dtype)
            if rule := winner(self._rules.skip, facts):
                self._skipped.append(_line(case, call.elements, Status.SKIP, rule.reason))
                continue
            expected = case.expected(call, self._standard).under(winner(self._rules.tolerance, facts))
            yield _Prepared(call, expected.form, case, expected)

    def _result(self, task: _Prepared, outcome: Outcome) -> CaseResult:
        if isinstance(outcome, NotComputed):
            result = _line(task.case, task.call.elements, outcome.status, outcome.reason)
        else:
            verdict = judge(task.call, task.expected, outcome)
            self._sharpness.observe(task.call, task.expected)
            result = replace(
                _line(task.case, task.call.elements, verdict.status, verdict.reason),
                used=verdict.used,
                storage=outcome.storage,
                tags=["beyond-spec"] if task.expected.beyond_spec else None,
                detail=verdict.detail,
            )
        if self._order.verbose:
            lines = explain(task.call, task.expected, None if isinstance(outcome, NotComputed) else outcome)
            result = replace(result, detail={"listing": list(lines)})
        if result.status in FAILED:
            return replace(
                result, repro=shlex.join(["ciflow", "repro", result.case, *self._order.repro_flags])
            )
        return result


def _line(case: Case, elements: int, status: Status, reason: str | None) -> CaseResult:
    return CaseResult(
        case=case.id, op=case.op, dtype=case.dtype, elements=elements, status=status, reason=reason
    )


def _batched(tasks: Iterable[_Prepared]) -> Iterator[list[_Prepared]]:
    batch: list[_Prepared] = []
    elements = 0
    for task in tasks:
        batch.append(task)
        elements += task.output.size + sum(tensor.size for tensor in task.call.inputs)
        if len(batch) == _BATCH_CASES or elements > _BATCH_ELEMENTS:
            yield batch
            batch, elements = [], 0
    if batch:
        yield batch
