"""Showing a failure early, before the whole run has ended.

The last failures are not just moved to the front: a case that fails only after another would then pass.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from ciflow.ci.report.escaping import one_line
from ciflow.cli.output import say
from ciflow.core.errors import BadInput
from ciflow.core.names import counted
from ciflow.core.platforms import Backend
from ciflow.core.results import CaseResult
from ciflow.kernels.processes.shared_torch import sharing_torch, torch_environment
from ciflow.suites.environment import job_environment
from ciflow.suites.ops.checking import OpsChecker
from ciflow.suites.ops.listing import case_by_id
from ciflow.suites.runner import open_runner
from ciflow.suites.shard import ShardOptions

_MOST_CASES = 8
_ERASE_LINE = b"\r\x1b[2K"


class FirstFailure:
    """Shows the first failure that it is told of."""

    def __init__(self) -> None:
        self._is_shown = False

    def __call__(self, result: CaseResult, label: str = "failing") -> None:
        if not self._is_shown:
            self._is_shown = True
            if os.isatty(1):
                os.write(1, _ERASE_LINE)  # the progress bar's, which is then drawn again below
            say(f"{label}: {result.case}: {one_line(result.reason or result.status)}", color="red")


def try_last_failures(options: ShardOptions[Any], failures: Sequence[str], show: FirstFailure) -> None:
    with job_environment(options.job), ExitStack() as stack:
        cases = []
        for case_id in failures[:_MOST_CASES]:
            with suppress(BadInput):  # the edit may have removed it
                cases.append(case_by_id(options, case_id))
        if not cases:
            return
        if options.job.backend is Backend.TORCH:
            stack.enter_context(sharing_torch(torch_environment(), ()))
        runner = stack.enter_context(open_runner(options, partial(OpsChecker, options)))
        stack.callback(runner.supervisor.stop)  # an orderly exit is slow, and the whole run checks it
        for _, result in runner.run_once(cases):
            if runner.rules.is_unexpected(result):
                show(result, "still failing")
                return
        tried = counted(len(cases), "case")
        say(f"no failure in {tried} of the {len(failures):,} that failed last time; now running all")
