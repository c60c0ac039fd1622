"""Getting one verdict for each test of a share, in as many pytest processes as that takes."""

import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from ciflow.pytest_plugin.exchange import Assignment, Collected
from ciflow.spec.names import counted
from ciflow.spec.results import RED_STATUSES, CaseResult, Status
from ciflow.suites.execution import Order
from ciflow.suites.external import as_flaky, is_unexpected, rule_for, verdict
from ciflow.suites.pytest.process import PytestProcess, launch


class Runner:
    def __init__(self, order: Order, environment: Mapping[str, str], collected: Collected) -> None:
        self._order = order
        self._environment = environment
        self._collected = collected
        self._is_red = False
        self._blamed_for_teardown: set[str] = set()
        """A shared fixture's teardown falls to whichever test ran last, so that test would pass alone."""
        self.problems: list[str] = []
        self.durations: dict[str, float] = {}

    def run(self, first: PytestProcess) -> Iterator[CaseResult]:
        """After a crash the rest run in a new process. After -x they do too, if the failure was excused."""
        pending: set[str] = set()
        for test in self._collected.share:
            if rule := rule_for(self._order.job.rules.skip, test):
                yield verdict(test, Status.SKIP, rule.reason)
            elif test in self._collected.skipped:
                yield verdict(test, Status.SKIP, self._collected.skipped[test])
            else:
                pending.add(test)
        process = first
        yield from self._settled(process, pending)
        while pending and process.has_failures and not (process.was_stopped and self._is_red):
            with launch(self._order, self._environment, self._only(pending)) as process:
                before = len(pending)
                yield from self._settled(process, pending)
            if len(pending) == before:
                break
        if pending:
            # A problem as well, since an xfail rule would take these errors for expected ones.
            why = "pytest stopped early" if process.was_stopped else "pytest ended without it"
            self.problems.append(f"{counted(len(pending), 'test')} did not run")
            yield from (verdict(test, Status.ERROR, f"not run: {why}") for test in sorted(pending))

    def _settled(self, process: PytestProcess, pending: set[str]) -> Iterator[CaseResult]:
        failures: dict[str, CaseResult] = {}
        for result in self._results(process, pending):
            may_retry = self._order.job.suite.retries and result.case not in self._blamed_for_teardown
            if may_retry and is_unexpected(self._order, result):
                failures[result.case] = result
            else:
                self._is_red |= result.status is Status.XPASS or is_unexpected(self._order, result)
                yield result
        for retry in range(1, self._order.job.suite.retries + 1):
            for result in self._again(set(failures), retry):
                if result.status in (Status.PASS, Status.FLAKY):
                    yield as_flaky(failures.pop(result.case), retry)
        self._is_red |= bool(failures)
        yield from failures.values()

    def _again(self, pending: set[str], retry: int) -> Iterator[CaseResult]:
        while before := len(pending):
            with launch(self._order, self._environment, self._only(pending), retry) as process:
                yield from self._results(process, pending)
            if len(pending) == before:
                return

    def _results(self, process: PytestProcess, pending: set[str]) -> Iterator[CaseResult]:
        """Takes each test out of `pending` as its result comes."""
        asked, red, problems = set(pending), set(), []
        for outcome in process.outcomes():
            test, is_red = outcome.test, outcome.status in RED_STATUSES
            if test in pending:
                pending.remove(test)
                if is_red:
                    red.add(test)
                if is_red and outcome.in_teardown:
                    self._blamed_for_teardown.add(test)
                self.durations[test] = outcome.seconds / self._collected.workers
                result = verdict(test, outcome.status, outcome.reason)
                yield replace(result, repro=shlex.join(["pytest", test])) if is_red else result
            elif test not in asked:
                problems.append(f"pytest ran {test}, which is not in this shard's share")
            elif is_red and test not in red:  # some of xdist's modes repeat a test that crashed
                problems.append(f"pytest ran {test} more than once, and a later run failed: {outcome.reason}")
        self.problems += [line for line in (*problems, *process.problems) if line not in self.problems]

    def _only(self, tests: Collection[str]) -> Assignment:
        return Assignment(shard=str(self._order.shard), only=sorted(tests))
