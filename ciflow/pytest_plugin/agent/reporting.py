"""The plugin that `ciflow run` adds with -p: it takes an assignment, and tells what became of each test."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from .choosing import Chooser
from .exchange import Collected, Exchange, Finished, Outcome, Sender, Started, Uncollectable

_RED = ("fail", "error", "xpass")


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


class _Assigned(Chooser):
    def __init__(self, config: pytest.Config, exchange: Exchange) -> None:
        self._exchange = exchange
        self._assignment = exchange.assignment()
        self._skipped_files: dict[str, str] = {}
        super().__init__(config, self._assignment.keep_together)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._skipped_files[report.nodeid or "."] = _skip_reason(report)

    def choose(self, ids: Sequence[str], groups: Sequence[Sequence[str]]) -> Collection[str]:
        if self._assignment.only is not None:
            return self._assignment.only
        if (test := self._assignment.repeat) is not None:
            return next((group[: group.index(test) + 1] for group in groups if test in group), ())
        workers = getattr(self._config, "workerinput", {}).get("workercount", 1)
        choice = self._exchange.announce(
            Collected(
                tests=list(ids), skipped=self._skipped_files, groups=list(map(list, groups)), workers=workers
            )
        )
        self.lines += choice.lines
        return choice.tests


@dataclass
class _Test:
    """What the phases of one test have come to so far."""

    status: str | None = None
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
        was_green = test.status is not None and test.status not in _RED
        verdict = _verdict(report)
        if is_subtest and verdict and verdict[0] == "skip":
            test.subtest_skip = verdict[1]
        else:
            test.ran_a_subtest |= is_subtest
        if is_subtest and not report.failed:
            verdict = None
        elif verdict == ("pass", None) and test.subtest_skip and not test.ran_a_subtest:
            verdict = "skip", f"every subtest is skipped: {test.subtest_skip}"
        if verdict and (test.status is None or (was_green and report.failed)):
            test.status, test.reason = verdict
        if test.status is None:
            return
        if report.when in ("setup", "call"):
            self._send(Started(test=report.nodeid, in_teardown=test.status not in _RED))
            return
        # This is the teardown, or the phase of its own in which xdist reports a dead worker.
        if test.was_rerun and test.status == "pass":
            test.status, test.reason = "flaky", "it passed when pytest ran it again"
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


def _verdict(report: pytest.TestReport) -> tuple[str, str | None] | None:
    """None for a setup or a teardown that went well, which proves nothing."""
    if report.failed:
        reason = _failure_reason(report)
        if report.when == "call":
            return "xpass" if reason.startswith("[XPASS(strict)]") else "fail", reason
        return "error", f"in {report.when}: {reason}" if report.when in ("setup", "teardown") else reason
    if report.skipped and hasattr(report, "wasxfail"):
        was_tried = not report.wasxfail.startswith("[NOTRUN]")  # as under xfail(run=False)
        return "xfail" if was_tried else "skip", report.wasxfail or "marked xfail"
    if report.skipped:
        return "skip", _skip_reason(report)
    return ("pass", None) if report.when == "call" else None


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
