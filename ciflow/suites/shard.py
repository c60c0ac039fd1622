"""What a kind of suite is given, and what it gives back."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from ciflow.ci.matrix.suite import Suite
from ciflow.ci.plan.job import Job
from ciflow.core.diagnosis.conditions import FailureCondition
from ciflow.core.errors import CannotRun
from ciflow.core.fuzzing import Checksum, Fuzzing
from ciflow.core.platforms import Gpu
from ciflow.core.results import AuditSummary, CaseResult, Combinations
from ciflow.core.shards import Shard

Table_co = TypeVar("Table_co", bound=Suite, default=Suite, covariant=True)


@dataclass(frozen=True, kw_only=True)
class ShardOptions(Generic[Table_co]):
    """One shard to run."""

    job: Job
    shard: Shard
    folder: Path
    """What the suite's paths are relative to."""
    out: Path
    seed: int = 0
    device: str | None = None
    """The torch device of a job that has no machine."""
    gpu: Gpu | None = None
    """For a job that has no machine: the GPU whose bounds apply, whichever device is found."""
    fixture_units: Sequence[str] | None = None
    """If given, only the fixtures of these units run."""
    repro_flags: Sequence[str] = ()
    """What follows `ciflow repro CASE` to repeat a case of this job."""
    fuzzing: Fuzzing | None = None
    after: Sequence[str] = ()
    """The cases, or whole units, to run before the one that is repeated."""
    workers: int | None = None
    """By default the suite's, or as many as the machine can hold."""
    on_failure: Callable[[CaseResult], None] | None = None
    """Told of each unexpected failure of an op at once, before it is looked into. It must be picklable."""
    python: str | None = None
    """The Python of the project's own tests, if it is not ciflow's or the one on PATH."""

    @property
    def suite(self) -> Table_co:
        """The job's suite, typed as the table of the kind that was given these options."""
        return cast(Table_co, self.job.suite)

    def repro(self, case: str) -> str:
        """The command that repeats a case."""
        return shlex.join(["ciflow", "repro", case, *self.repro_flags])


@dataclass(kw_only=True)
class Execution:
    """A shard that is ready: its device is open and its cases are listed."""

    units: Sequence[str]
    planned: Sequence[str]
    results: Iterator[CaseResult]
    """One for each planned case. Skip rules are already applied; xfail rules are not."""
    library: str | None = None
    adapter: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    collection: str | None = None
    named: Sequence[str] = ()
    """The ops that must run in some shard of the job."""
    problems: list[str] = field(default_factory=list)
    """Filled in by the time that `results` ends."""
    durations: dict[str, float] = field(default_factory=dict)
    """Seconds by unit, filled in likewise."""
    fuzzed: Checksum | None = None
    """The fuzzed and shrunk cases, whose results follow the planned ones. It is filled in likewise."""
    unfuzzed: list[str] = field(default_factory=list)
    """The units that fuzzing did not reach."""
    combinations: Combinations | None = None
    audit: AuditSummary | None = None
    """Set by the time that `results` ends, if it ends with an audit's."""
    conditions: list[FailureCondition] = field(default_factory=list)
    """What separates the failing cases of each op from the others. Filled in likewise."""


def cannot_write(path: Path, error: OSError) -> CannotRun:
    help = "check that the disk has space and the folder is writable, or choose another with --out"
    return CannotRun(f"cannot write results to {path}: {error.strerror}", help)
