"""`ciflow timings`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from ciflow.cli.options import MatrixOption, open_matrix
from ciflow.cli.output import say, say_finding
from ciflow.plan.job import Job
from ciflow.plan.planner import make_plan
from ciflow.plan.refreshing import refreshed
from ciflow.report.durations import Measured, measure
from ciflow.report.merge import latest_attempts
from ciflow.report.model import Report
from ciflow.report.reading import results_files
from ciflow.spec.errors import BadInput, CannotRun, Finding
from ciflow.spec.names import counted
from ciflow.spec.timings import JobTimings, timings_text


def timings(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The results, at any depth.")] = Path(
        "ciflow-results"
    ),
    matrix: MatrixOption = None,
) -> None:
    """Record how long each job's units took, to balance its shards.

    The file is ciflow-timings.json beside the matrix, unless a suite's `timings` names another. Commit it.

    \b
    ciflow timings ciflow-results
    """
    loaded = open_matrix(matrix)
    jobs = make_plan(loaded).jobs
    files: dict[str, dict[str, JobTimings]] = {}
    reading = Report()
    for job_id, attempts in latest_attempts(results_files(folder), reading).items():
        if (job := jobs.get(job_id)) is None:
            _warn(f"{job_id} is no job of {loaded.path.name}, so it is not recorded")
        elif (known := job.suite.timings).is_foreign:
            help = "remove the suite's `timings` to have ciflow keep them"
            _warn(f"{job_id} is not recorded, since {known.name} is pytest-split's file", help)
        elif not (measured := measure(job, attempts.values())).units:
            _warn(f"{job_id} is not recorded, since its run is incomplete")
        else:
            files.setdefault(known.name, dict(known.jobs))[job_id] = _updated(job, measured)
            say(f"{job_id}: {counted(len(measured.units), 'unit')} timed")
    for line in reading.missing:
        _warn(line)
    if not files:
        raise BadInput(f"{folder} holds no durations to record", "name the folder that `ciflow run` wrote to")
    for name, recorded in files.items():
        say(f"{name} is {'written' if _save(loaded.folder / name, recorded) else 'up to date'}")
    for job in make_plan(open_matrix(matrix)).jobs.values():
        if len(job.shares) != (before := len(jobs[job.id].shares)):
            say(f"{job.id} goes from {before} to {counted(len(job.shares), 'shard')}: run `ciflow render`")


def _warn(message: str, help: str | None = None) -> None:
    say_finding("warning", Finding(message=message, help=help))


def _updated(job: Job, measured: Measured) -> JobTimings:
    """A unit that this run left out keeps its figure for as long as it exists."""
    recorded = job.suite.timings.jobs.get(job.id, {})
    kept = recorded.keys() if measured.existing is None else recorded.keys() & measured.existing
    return {unit: recorded[unit] for unit in kept} | refreshed(recorded, measured.units)


def _save(path: Path, jobs: Mapping[str, JobTimings]) -> bool:
    """Whole or not at all. False if the file says this already."""
    path, data = path.resolve(), timings_text(jobs).encode()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        if path.exists() and path.read_bytes().replace(b"\r\n", b"\n") == data:
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CannotRun(f"cannot write {path}: {error.strerror}") from error
    return True
