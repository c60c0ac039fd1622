"""Suites of kind `command`: any test runner, judged by its JUnit files and its exit status."""

import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ciflow.matrix.suites.command import CommandSuite
from ciflow.spec.errors import CannotRun
from ciflow.spec.results import EXCUSED_EXIT, EXIT_CODE_ONLY, FAILED, CaseResult, Status
from ciflow.spec.timings import WHOLE_COMMAND
from ciflow.suites.command.files import Watched
from ciflow.suites.command.junit import Findings, read_junit
from ciflow.suites.execution import Execution, Order
from ciflow.suites.external import as_flaky, ending, is_unexpected, prepare, rule_for, started, verdict

_SHELL_STATUSES = range(126, 193)
"""What bash makes of a program that it cannot find or start, or that a signal killed."""


@contextmanager
def open_shard(order: Order) -> Iterator[Execution]:
    """The command runs here and now: only its JUnit files tell which cases there are."""
    job, suite = order.job, order.job.suite
    assert isinstance(suite, CommandSuite)
    environment = {
        "TEST_CONFIG": job.suite_name,
        "BUILD_ENVIRONMENT": job.machine_name,
        **prepare(order, SHARD_NUMBER=str(order.shard.index), NUM_TEST_SHARDS=str(order.shard.count)),
    }
    if rules := [rule for rule in job.rules.skip if "case" not in rule.selectors]:
        skipped = verdict(_shard_name(order), Status.SKIP, rules[-1].reason)
        yield Execution(units=[skipped.case], planned=[skipped.case], results=iter([skipped]))
        return
    last = _run(order, suite, environment, 0)
    results = dict(last.results)
    for retry in range(1, suite.retries + 1):
        if last.problems or not any(is_unexpected(order, result) for result in results.values()):
            break
        last = _run(order, suite, environment, retry)
        for case, result in last.results.items():
            results[case] = _after_retry(order, results.get(case, result), result, retry)
    yield Execution(
        units=list(results) if suite.junit else [EXIT_CODE_ONLY],
        planned=list(results),
        results=iter(results.values()),
        problems=last.problems,
        durations={WHOLE_COMMAND: last.seconds},
    )


def _shard_name(order: Order) -> str:
    return f"shard {order.shard.index} of {order.shard.count}"


def _after_retry(order: Order, earlier: CaseResult, later: CaseResult, retry: int) -> CaseResult:
    """Only a pass clears a failure. The last run must be clean, or its runner may have stopped short."""
    if later.status in FAILED:
        return later
    if is_unexpected(order, earlier):
        return as_flaky(earlier, retry) if later.status in (Status.PASS, Status.FLAKY) else earlier
    return later if earlier.status is Status.SKIP else earlier


def _run(order: Order, suite: CommandSuite, environment: Mapping[str, str], retry: int) -> Findings:
    watched = [Watched(pattern, order.folder, environment) for pattern in suite.junit]
    began = time.monotonic()
    status = _bash(suite.run, order, environment, retry)
    seconds = time.monotonic() - began
    end, is_abnormal = f"the command {ending(status)}", status < 0 or status in _SHELL_STATUSES
    findings = Findings()
    if not watched:
        case = f"{EXIT_CODE_ONLY}/{_shard_name(order)}"
        failure = Status.ERROR if is_abnormal else Status.FAIL
        findings.add(verdict(case, failure, end) if status else verdict(case, Status.PASS))
        findings.seconds = seconds
        return findings
    findings.problems += [files.absence() for files in watched if not files.written()]
    for name in sorted({name for files in watched for name in files.written()}):
        read_junit(order.folder / name, name, findings)
    if not findings.results and not findings.problems:
        advice = "; if it has fewer tests than shards, lower `shards`" if order.shard.count > 1 else ""
        findings.problems.append(f"the command ran no tests{advice}")
    if status and not any(result.status in FAILED for result in findings.results.values()):
        findings.problems.append(f"{end}, and no test in a JUnit file failed")
    elif is_abnormal:
        findings.problems.append(f"{end}, so it may not have run every test")
    findings.results = {case: _ruled(order, result, status) for case, result in findings.results.items()}
    # The tests' own times leave out compiling, which more shards do not shorten; but tests may run at once.
    findings.seconds = min(findings.seconds or seconds, seconds)
    return findings


def _ruled(order: Order, result: CaseResult, status: int) -> CaseResult:
    """A skip rule cannot keep the runner from a test, so it sets the test's result aside."""
    skip = rule_for(order.job.rules.skip, result.case)
    if status and result.status in FAILED and (skip or not is_unexpected(order, result)):
        result = replace(result, tags=[EXCUSED_EXIT])
    return replace(result, status=Status.SKIP, reason=skip.reason) if skip else result


def _bash(script: str, order: Order, environment: Mapping[str, str], retry: int) -> int:
    """From a file, since no quoting carries every script through a Windows command line."""
    if (bash := shutil.which("bash")) is None:
        raise CannotRun(f"{order.job.id} runs its command in bash, which is not on PATH", "install bash")
    with tempfile.TemporaryDirectory(prefix="ciflow-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "run.sh")
        path.write_bytes(f"{script}\n".encode())
        with started([bash, "-e", "-o", "pipefail", path.as_posix()], order, environment, retry) as process:
            return process.wait()
