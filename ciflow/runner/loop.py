"""Taking cases through the three steps, with batches, rules, retries and timings."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any, Generic

from ciflow.backends import host_for
from ciflow.backends.host import Target
from ciflow.backends.stopwatch import Stopwatch
from ciflow.backends.supervisor import Retried, Supervisor
from ciflow.backends.webgpu.loop_limit import LoopLimit
from ciflow.matrix.suites.ops import JudgedSuite
from ciflow.numerics.calls import Call, NotComputed, Outcome
from ciflow.runner.batches import BatchSizer, batched
from ciflow.runner.shard import Execution, ShardOptions, passed_on_retry
from ciflow.runner.steps import Case, Checker, Listed, Prepared, call_facts
from ciflow.spec.results import BY_RULE, FAILED, CaseResult, Status
from ciflow.spec.rules import attr_text, rule_for, winner
from ciflow.spec.system import check_system

_MOST_UNPREPARED_ELEMENTS = 1 << 22
_NOT_JUDGED = NotComputed(Status.ERROR, "not judged")


@contextmanager
def open_judged(
    options: ShardOptions, planned: Sequence[str], cases: Iterable[Case], checker: Checker[Case, Any]
) -> Iterator[Execution]:
    """`cases` has the ids `planned`, and may make them as it goes."""
    with open_runner(options, checker) as runner:
        yield runner.execution(planned, cases)


@contextmanager
def open_runner(options: ShardOptions, checker: Checker[Case, Any]) -> Iterator["Runner[Case]"]:
    target = target_of(options)
    check_system(target.os)
    assert isinstance(options.job.suite, JudgedSuite)
    with (
        Supervisor(host_for(target), target.gpu, options.job.suite.case_timeout_seconds) as supervisor,
        closing(LoopLimit(target, supervisor.adapter)) as loop_limit,
    ):
        yield Runner(options, checker, supervisor, loop_limit)


def target_of(options: ShardOptions) -> Target:
    job = options.job
    assert job.backend is not None and isinstance(job.suite, JudgedSuite)
    return Target(
        backend=job.backend,
        library=job.suite.library,
        folder=options.folder,
        os=job.machine.os if job.machine else None,
        gpu=job.machine.gpu if job.machine else None,
        device=job.machine.torch_device if job.machine else options.device,
        options=job.suite.model_dump(mode="json"),
        ops=job.suite.known_ops,
    )


def _oracle_version() -> dict[str, str]:
    try:
        return {"torch": version("torch")}
    except PackageNotFoundError:  # fixtures need none
        return {}


class Runner(Generic[Case]):
    def __init__(
        self,
        options: ShardOptions,
        checker: Checker[Case, Any],
        supervisor: Supervisor,
        loop_limit: LoopLimit,
    ) -> None:
        assert isinstance(options.job.suite, JudgedSuite)
        self._options, self._suite, self._rules = options, options.job.suite, options.job.rules
        self._checker, self._loop_limit = checker, loop_limit
        self._selected_attrs = sorted({name for rule in self._rules.all() for name in rule.attrs})
        self.supervisor = supervisor

    def execution(self, planned: Sequence[str], cases: Iterable[Case]) -> Execution:
        adapter = self.supervisor.adapter
        execution = Execution(
            units=sorted({"/".join(case.split("/")[:2]) for case in planned}),
            planned=planned,
            results=iter(()),
            library=self._suite.library,
            adapter=adapter.described(),
            versions={**_oracle_version(), **adapter.versions},
        )
        execution.results = self._run(cases, execution)
        return execution

    def attempt(
        self, cases: Iterable[Case], sizer: BatchSizer | None = None
    ) -> Iterator[tuple[Case, CaseResult]]:
        """A result for each, with no retry."""
        unprepared: deque[tuple[Case, CaseResult]] = deque()
        upcoming, is_spent = iter(cases), False
        crash: str | None = None

        def prepared() -> Iterator[Prepared[Case, Any]]:
            nonlocal is_spent
            for case in upcoming:
                call = case.call()
                task = self._prepare(case, call)
                self.supervisor.stopwatch.charge(f"{case.op}/{case.dtype}")
                if isinstance(task, Prepared):
                    if case.after and isinstance(
                        first := self._prepare(case.after, case.after.call()), Prepared
                    ):
                        yield replace(first, answer=None)
                    yield task
                else:
                    unprepared.append((case, self._line(case, call, task)))
                    # With no batch to wait for, they and their inputs would pile up.
                    if len(unprepared) * max(call.elements, 4096) > _MOST_UNPREPARED_ELEMENTS:
                        return
            is_spent = True

        while not is_spent:
            for task, outcome in self.supervisor.run(batched(prepared(), sizer)):
                while unprepared:
                    yield unprepared.popleft()
                crash = outcome.crash if isinstance(outcome, Retried) else crash
                if task.answer is not None:  # or it only ran before the next
                    yield task.case, self._result(task, outcome, crash)
                    crash = None
                del task, outcome  # a large case must not stay in memory while the next one runs
            while unprepared:
                yield unprepared.popleft()

    def is_alarming(self, result: CaseResult) -> bool:
        """Whether it failed with no xfail rule to expect that."""
        return result.status in FAILED and not rule_for(self._rules.xfail, result)

    def retried(self, failures: Iterable[tuple[Case, CaseResult]]) -> Iterator[tuple[Case, CaseResult]]:
        """The same, but flaky where one of the suite's retries passes."""
        failed = {case.id: (case, result) for case, result in failures}
        for retry in range(1, self._suite.retries + 1):
            if not failed:
                break
            self.supervisor.renew()
            for case, result in self.attempt([case for case, _ in failed.values()]):
                if result.status in (Status.PASS, Status.FLAKY):
                    first = failed.pop(case.id)[1]
                    reason = passed_on_retry(retry, first.status, first.reason)
                    yield case, replace(result, status=Status.FLAKY, reason=reason)
        yield from failed.values()

    def _run(self, cases: Iterable[Case], execution: Execution) -> Iterator[CaseResult]:
        failures: list[tuple[Case, CaseResult]] = []
        stopwatch = self.supervisor.stopwatch = Stopwatch()
        for case, result in self.attempt(cases):
            if self._suite.retries and self.is_alarming(result):
                failures.append((case, result))
            else:
                yield result
            stopwatch.charge(f"{case.op}/{case.dtype}")
        execution.durations |= stopwatch.seconds
        yield from (result for _, result in self.retried(failures))
        execution.problems += self._checker.problems()

    def _prepare(self, case: Case, call: Call) -> Prepared[Case, Any] | NotComputed:
        if not (self._rules.skip or self._rules.tolerance):
            return self._checker.prepare(case, call, None)
        facts = call_facts(case.id, call)
        if rule := winner(self._rules.skip, facts):
            return NotComputed(Status.SKIP, rule.reason, BY_RULE)
        return self._checker.prepare(case, call, winner(self._rules.tolerance, facts))

    def _result(self, task: Prepared[Case, Any], outcome: Outcome, crash: str | None) -> CaseResult:
        result = self._checker.compare(task, outcome, self._line(task.case, task.call, outcome))
        if result.status is Status.FAIL and (note := self._loop_limit.note(task)):
            result = replace(result, reason=f"{result.reason}; {note}")
        if result.status in FAILED:
            return replace(result, repro=self._options.repro(result.case))
        if result.status is Status.PASS and crash:
            return replace(result, status=Status.FLAKY, reason=crash)
        return result

    def _line(self, case: Listed, call: Call, outcome: Outcome) -> CaseResult:
        found = outcome if isinstance(outcome, NotComputed) else _NOT_JUDGED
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
