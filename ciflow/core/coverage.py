"""The file that records what ran, job by job. docs/results.md describes the format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

from ciflow.core.job_tables import SECOND_IS_OPTIONAL, CaseCount, job_table_text, read_job_table

FILE_NAME = "ciflow-coverage.json"


class UnitCoverage(NamedTuple):
    """How many cases of a unit or a test ran, and how many were skipped with no rule."""

    ran: CaseCount
    skipped: CaseCount = 0


Coverage = Mapping[str, Mapping[str, UnitCoverage]]
"""By job and unit."""


def read_coverage(folder: Path) -> Coverage | None:
    """None if there is no such file."""
    entry = Annotated[UnitCoverage, SECOND_IS_OPTIONAL]
    return read_job_table(folder / FILE_NAME, FILE_NAME, "coverage", entry)


def coverage_text(jobs: Coverage) -> str:
    return job_table_text(jobs, lambda counts: counts if counts.skipped else counts.ran)
