"""Recorded durations, and the file that keeps them. docs/results.md describes the format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from ciflow.core.files import without_repeats
from ciflow.core.job_tables import FORMAT, SECOND_IS_OPTIONAL, CaseCount, job_table_text, read_job_table

FILE_NAME = "ciflow-timings.json"

ANY_JOB = "*"
"""Holds the durations of a file that names no job, as pytest-split's does."""

WHOLE_COMMAND = "command"
"""The one unit under which a job of kind `command` is timed."""


class Timing(NamedTuple):
    seconds: Annotated[float, Field(strict=True, ge=0, le=1e9, allow_inf_nan=False)]
    cases: Annotated[CaseCount, Field(ge=1)] = 1
    """How many cases took that long together."""


JobTimings = Mapping[str, Timing]
"""By unit."""


@dataclass(frozen=True, kw_only=True)
class Timings:
    name: str = FILE_NAME
    """The path of the file, as the user wrote it."""
    exists: bool = False
    jobs: Mapping[str, JobTimings] = field(default_factory=dict)

    @property
    def is_pytest_split(self) -> bool:
        return ANY_JOB in self.jobs


def read_timings(folder: Path, name: str) -> Timings:
    """Reads ciflow's own format and pytest-split's. A file that does not exist holds no timings."""
    entry = Annotated[Timing, SECOND_IS_OPTIONAL]
    jobs = read_job_table(folder / name, name, "timings", entry, _from_pytest_split)
    if jobs is None:
        return Timings(name=name)
    return Timings(name=name, exists=True, jobs={job: units for job, units in jobs.items() if units})


def timings_text(jobs: Mapping[str, JobTimings]) -> str:
    return job_table_text(jobs, lambda timing: timing.seconds if timing.cases == 1 else timing)


def _from_pytest_split(document: Any) -> Any:
    """pytest-split stores seconds by test id: as an object, or in early versions as a list of pairs."""
    if isinstance(document, list) and all(map(_is_named_pair, document)):
        document = without_repeats(document)
    if isinstance(document, dict) and document.keys().isdisjoint({"format", "jobs"}):
        return {"format": FORMAT, "jobs": {ANY_JOB: document}}
    return document


def _is_named_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str)
