"""What the kinds that start a project's own test runner share."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from ciflow.spec.errors import BadInput, CannotRun
from ciflow.spec.results import FAILED, CaseResult, Status, case_facts
from ciflow.spec.rules import Rule, winner
from ciflow.spec.system import check_system
from ciflow.suites.execution import Order, cannot_write, passed_on_retry

_GRACE_SECONDS = 5
_LAST_WORDS_SECONDS = 1
_LONGEST_REASON = 2000


def prepare(order: Order, **own: str) -> dict[str, str]:
    """Checks the machine, makes the results folder, and returns the runner's environment."""
    job, machine = order.job, order.job.machine
    assert machine is not None
    check_system(machine.os)
    variables = {
        "CIFLOW_JOB": job.id,
        "CIFLOW_SHARD": str(order.shard.index),
        "CIFLOW_SHARDS": str(order.shard.count),
        "CIFLOW_OUT": order.out.absolute().as_posix(),
        "CIFLOW_SEED": str(order.seed),
        "CIFLOW_GPU": str(machine.gpu),
        "CIFLOW_DEVICE": machine.torch_device or "",
        "CIFLOW_RETRY": "0",
        **own,
    }
    if taken := sorted(variables.keys() & {*machine.env, *job.suite.env}):
        raise BadInput(f"ciflow sets {', '.join(taken)} itself for {job.id}", "remove that from `env`")
    try:
        order.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(order.out, error) from error
    return {**os.environ, **variables}


@contextmanager
def started(
    command: Sequence[str], order: Order, environment: Mapping[str, str], retry: int, *, piped: bool = False
) -> Iterator[subprocess.Popen[bytes]]:
    """Unless `piped`, it prints where ciflow does. If ciflow stops first, all that it started ends."""
    try:
        process = subprocess.Popen(
            command,
            cwd=order.folder,
            env={**environment, "CIFLOW_RETRY": str(retry)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if piped else None,
            stderr=subprocess.STDOUT if piped else None,
            start_new_session=True,
        )
    except OSError as error:
        raise CannotRun(f"cannot start {command[0]}: {error.strerror}") from error
    try:
        yield process
    finally:
        if process.poll() is None:
            _end(process)


def run_logged(
    command: Sequence[str], order: Order, environment: Mapping[str, str], log: Path, seconds: float
) -> int | None:
    """Its exit status, unless it ran out of time. What it leaves running is ended."""
    failures: list[OSError] = []

    def copy(pipe: IO[bytes]) -> None:
        try:
            with pipe, log.open("wb") as file:
                while data := os.read(pipe.fileno(), 1 << 16):
                    file.write(data)
                    file.flush()
                    with suppress(OSError):
                        os.write(1, data)
        except OSError as error:
            failures.append(error)

    status = None
    with started(command, order, environment, 0, piped=True) as process:
        # The pipe stays open for as long as any child lives, so its end is not the command's.
        (copying := threading.Thread(target=copy, args=[process.stdout], daemon=True)).start()
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(seconds)
            copying.join(_LAST_WORDS_SECONDS)
        _end(process)
    copying.join(_GRACE_SECONDS)
    if failures:
        raise cannot_write(log, failures[0])
    return status


def _end(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True, check=False)
    else:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(_GRACE_SECONDS)


def ending(status: int) -> str:
    """How a process ended, to follow its name."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def verdict(case: str, status: Status, reason: str | None = None) -> CaseResult:
    if reason is not None and len(reason) > _LONGEST_REASON:
        reason = f"{reason[:_LONGEST_REASON]}..."
    return CaseResult(case=case, status=status, reason=reason)


def rule_for(rules: Sequence[Rule], case: str) -> Rule | None:
    return winner(rules, case_facts(case, None, None))


def is_unexpected(order: Order, result: CaseResult) -> bool:
    """Whether it is a failure that no rule expects, and so worth a retry."""
    return result.status in FAILED and rule_for(order.job.rules.xfail, result.case) is None


def as_flaky(failure: CaseResult, retry: int) -> CaseResult:
    reason = passed_on_retry(retry, failure.status, failure.reason)
    return replace(failure, status=Status.FLAKY, reason=reason, repro=None)
