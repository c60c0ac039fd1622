"""`ciflow doctor`."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from ciflow.cli.options import JsonOption, MatrixOption, open_plan
from ciflow.cli.output import say, say_json
from ciflow.cli.running import job_options
from ciflow.core.errors import BadInput, CannotRun
from ciflow.suites.environment import job_environment

if TYPE_CHECKING:
    from ciflow.kernels.backends.checkup import Checkup
    from ciflow.kernels.backends.host import Target


def doctor(as_json: JsonOption = False, matrix: MatrixOption = None) -> None:
    """Show which backends work here, and how to fix the others.

    It starts each browser, wgpu and each torch device. With --matrix it starts each of that file's jobs of
    kind ops, opinfo or models instead, with its library and its GPU. The exit status is 3 if nothing runs.

    \b
    ciflow doctor
    ciflow doctor --matrix matrix.toml --json
    """
    from ciflow.kernels.backends.checkup import check, local_targets

    checkups = []
    for name, target in _job_targets(matrix) if matrix else local_targets():
        checkup = check(name, target)
        checkups.append(checkup)
        if not as_json:
            say(_described(checkup), color="green" if checkup.adapter else None)
    if not checkups:
        help = "leave out --matrix to try each backend"
        raise BadInput(f"{matrix} has no job of kind ops, opinfo or models", help)
    if as_json:
        say_json([{"ok": checkup.adapter is not None, **asdict(checkup)} for checkup in checkups])
    if not any(checkup.adapter for checkup in checkups):
        raise typer.Exit(CannotRun.exit_status)


def _job_targets(matrix: Path) -> Iterator[tuple[str, "Target"]]:
    from ciflow.suites.runner import target_of

    loaded, plan = open_plan(matrix)
    for job in plan.jobs.values():
        if job.backend and not job.suite.runs_own_tests:
            with job_environment(job):  # for as long as the caller is busy with this job
                yield job.id, target_of(job_options(job, loaded))


def _described(checkup: "Checkup") -> str:
    if adapter := checkup.adapter:
        first = f"ok  {checkup.name}: {adapter.name} (gpu {adapter.gpu or 'unknown'})"
        details = {"features": ", ".join(adapter.features) or "none", **adapter.versions}
    else:
        first = f"no  {checkup.name}: {checkup.problem}"
        details = {"help": checkup.remedy} if checkup.remedy else {}
    return "\n".join(
        [first, *(textwrap.indent(f"{key}: {value}", "      ") for key, value in details.items())]
    )
