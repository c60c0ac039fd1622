"""The plugin that `ciflow run` adds with -p: it takes an assignment, and tells what became of each test."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from ciflow.pytest_plugin.exchange import (
    Collected,
    Exchange,
    Finished,
    Outcome,
    Sender,
    Started,
    Uncollectable,
)
from ciflow.pytest_plugin.selecting import Selector
from ciflow.spec.census import census
from ciflow.spec.grouping import Together
from ciflow.spec.names import is_selected
from ciflow.spec.results import RED_STATUSES, Shard, Status
from ciflow.spec.timings import ANY_JOB, Timing, Timings


def pytest_addoption(parser: pytest.Parser) -> None:
    # An option and no variable, so that a pytest which one of the tests starts is left alone.
    parser.addoption("--ciflow-exchange", metavar="DIR", help="Set by `ciflow run`.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("ciflow_shard", None) is not None:
        raise pytest.UsageError("`ciflow run` chooses the shard: remove --ciflow-shard from pytest's addopts")
    exchange = Exchange(Path(config.getoption("ciflow_exchange")))
    config.pluginmanager.register(_Assigned(config, exchange))
    if not hasattr(config, "workerinput"):  # xdist's controller hears all that its workers report
        sender = exchange.sender()
        config.add_cleanup(sender.close)
        config.pluginmanager.register(_Reporter(sender))


class _Assigned(Selector):
    def __init__(self, config: pytest.Config, exchange: Exchange) -> None:
        self._exchange = exchange
        self._assignment = assignment = exchange.assignment()
        self._skipped_files: dict[str, str] = {}
        jobs = {ANY_JOB: {test: Timing(seconds) for test, seconds in assignment.seconds.items()}}
        timings = Timings(name=assignment.timings_file or "", exists=bool(assignment.seconds), jobs=jobs)
        together = Together(assignment.keep_together) if assignment.keep_together else None
        super().__init__(config, Shard.parse(assignment.shard), timings, together)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._skipped_files[report.nodeid or "."] = _skip_reason(report)

    def choose(self, ids: Sequence[str], groups: Sequence[Sequence[str]]) -> Collection[str]:
        if self._assignment.only is not None:
            return self._assignment.only
        if (test := self._assignment.repeat) is not None:
            return next((group[: group.index(test) + 1] for group in groups if test in group), ())
        left_out = {test for test in ids if any(is_selected(globs, test) for globs in self._assignment.skip)}
        share = self.share_of(ids, groups, weightless=left_out)
        everything, own = [*ids, *self._skipped_files], set(share)
        skipped = self._skipped_files if self._shard.index == 1 else {}
        self._exchange.announce(
            Collected(
                census=census(everything),
                share=[*share, *skipped],
                skipped=skipped,
                repeated=[test for test, count in Counter(everything).items() if count > 1],
                groups=[list(group) for group in groups if len(group) > 1 and group[0] in own],
                workers=getattr(self._config, "workerinput", {}).get("workercount", 1),
            )
        )
        return own - left_out


@dataclass
class _Test:
    """What the phases of one test have come to so far."""

    status: Status | None = None
    reason: str | None = None
    seconds: float = 0.0
    was_rerun: bool = False
    ran_a_subtest: bool = False
    subtest_skip: str | None = None


class _Reporter:
    def __init__(self, sender: Sender) -> None:
        self._send = sender.send
        self._tests: dict[tuple[str, object], _Test] = defaultdict(_Test)
        self._failures = 0

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._failures += 1
            what = report.nodeid or "the tests"
            self._send(Uncollectable(reason=f"pytest cannot collect {what}: {_failure_reason(report)}"))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._send(Started(test=nodeid))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failures += report.failed
        key = report.nodeid, getattr(report, "node", None)  # `--dist each` runs a test in every worker
        test = self._tests[key]
        is_subtest = hasattr(report, "context")
        test.seconds += 0 if is_subtest else report.duration
        if str(report.outcome) == "rerun":  # pytest-rerunfailures
            test.status, test.was_rerun = None, True
            return
        was_green = test.status is not None and test.status not in RED_STATUSES
        verdict = _verdict(report)
        if is_subtest and verdict and verdict[0] is Status.SKIP:
            test.subtest_skip = verdict[1]
        else:
            test.ran_a_subtest |= is_subtest
        if is_subtest and not report.failed:
            verdict = None
        elif verdict == (Status.PASS, None) and test.subtest_skip and not test.ran_a_subtest:
            verdict = Status.SKIP, f"every subtest is skipped: {test.subtest_skip}"
        if verdict and (test.status is None or (was_green and report.failed)):
            test.status, test.reason = verdict
        if test.status is None:
            return
        if report.when in ("setup", "call"):
            self._send(Started(test=report.nodeid, in_teardown=test.status not in RED_STATUSES))
            return
        # This is the teardown, or the phase of its own in which xdist reports a dead worker.
        if test.was_rerun and test.status is Status.PASS:
            test.status, test.reason = Status.FLAKY, "it passed when pytest ran it again"
        self._send(
            Outcome(
                test=report.nodeid,
                status=test.status,
                reason=test.reason,
                seconds=test.seconds,
                in_teardown=was_green,
            )
        )
        del self._tests[key]

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        stopped = bool(session.shouldfail or session.shouldstop)
        self._send(Finished(stopped=stopped, other_failures=session.testsfailed > self._failures))


def _verdict(report: pytest.TestReport) -> tuple[Status, str | None] | None:
    """None for a setup or a teardown that went well, which proves nothing."""
    if report.failed:
        reason = _failure_reason(report)
        if report.when == "call":
            return Status.XPASS if reason.startswith("[XPASS(strict)]") else Status.FAIL, reason
        return Status.ERROR, f"in {report.when}: {reason}" if report.when in ("setup", "teardown") else reason
    if report.skipped and hasattr(report, "wasxfail"):
        was_tried = not report.wasxfail.startswith("[NOTRUN]")  # as under xfail(run=False)
        return Status.XFAIL if was_tried else Status.SKIP, report.wasxfail or "marked xfail"
    if report.skipped:
        return Status.SKIP, _skip_reason(report)
    return (Status.PASS, None) if report.when == "call" else None


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    text = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return text.removeprefix("Skipped: ")


def _failure_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    """The exception's message. The traceback is in pytest's own output."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    text = str(report.longrepr)
    marked = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    return marked[-1] if marked else text
