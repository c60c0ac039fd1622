"""A merged report, which each output format shows in its own way."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from itertools import chain, islice
from typing import Literal

from ciflow.ci.report.node_ids import NodeId
from ciflow.ci.report.reading import ShardFile, read_plain_passes
from ciflow.core.coverage import UnitCoverage
from ciflow.core.ids import JobId, Unit
from ciflow.core.libraries import Shipped
from ciflow.core.results import (
    BY_RULE,
    EXCUSED_EXIT,
    EXIT_CODE_ONLY,
    FAILED,
    NO_BASELINE,
    RED_STATUSES,
    UNJUDGED,
    CaseResult,
    Combinations,
    EndLine,
    Header,
    Status,
)
from ciflow.core.shards import Shard

FAULTY = FAILED | {Status.XFAIL}
"""The code under test got it wrong, whether or not a rule expects that."""
CORRECT = frozenset({Status.PASS, Status.XPASS})
"""The code under test got it right on the first try."""

_EXPLAINS_A_SKIP = {BY_RULE, NO_BASELINE, UNJUDGED}


class ProblemKind(StrEnum):
    MISSING = "missing"
    """Results that are absent, incomplete or from another run."""
    CHECK = "problem"
    """A failed check of a whole shard or job, such as that something passed."""
    LOST = "lost"
    """Something ran before, and now does not."""


@dataclass(frozen=True)
class Problem:
    """Something that makes a report red, and is not the result of a single case."""

    job: JobId | None
    """None if it belongs to no job, so that optional jobs cannot excuse it."""
    kind: ProblemKind
    detail: str
    _: KW_ONLY
    shard: Shard | None = None
    unit: str | None = None
    """The unit or test that was lost."""

    def __str__(self) -> str:
        what = f"{self.unit} {self.detail}" if self.unit else self.detail
        if self.job is None:
            return what
        return f"{self.job} {self.shard}: {what}" if self.shard else f"{self.job}: {what}"


@dataclass(kw_only=True)
class JobReport:
    id: JobId
    shards: int
    """How many it should have."""
    files: list[ShardFile] = field(default_factory=list)
    """The files that count: those of the right plan and commit."""
    ends: dict[int, EndLine] = field(default_factory=dict)
    """The last line of each shard that has one."""
    passes: int = 0
    """The number of plain passes: those that are under no xfail rule and lack no baseline."""
    notable: list[CaseResult] = field(default_factory=list)
    """Every other result."""
    audit: list[CaseResult] = field(default_factory=list)
    """The audit's verdict on each output and check. Its findings are among the notable results too."""
    ran: Counter[Unit] = field(default_factory=Counter)
    """How many planned cases of each unit ran. Empty tensors launch no kernel, and do not count.

    A unit of which only fuzzed cases ran is here with 0.
    """
    without_result: set[str] = field(default_factory=set)
    """The planned cases that have no result, and the units of the shards that have none."""
    is_plan_known: bool = True
    """If not, a shard has no results, and nothing says what it would have run."""
    is_complete: bool = False
    """Whether each of its shards is here, with all its results."""
    is_optional: bool = False
    """It is reported, but cannot make the report red."""

    @property
    def headers(self) -> list[Header]:
        return [file.header for file in self.files]

    @property
    def commit(self) -> str | None:
        return self.files[0].header.commit if self.files else None

    @property
    def library(self) -> str | None:
        return self.files[0].header.library if self.files else None

    @property
    def adapters(self) -> list[str]:
        return sorted({str(header.adapter["name"]) for header in self.headers if header.adapter})

    @property
    def planned(self) -> set[str]:
        return {case for header in self.headers for case in header.planned}

    @property
    def named_ops(self) -> set[str]:
        """The ops that `ops` or --op lists by name."""
        return {op for header in self.headers for op in header.named or ()}

    @property
    def is_partial(self) -> bool:
        return any(header.partial for header in self.headers)

    @property
    def is_exit_code_only(self) -> bool:
        return any(EXIT_CODE_ONLY in header.units for header in self.headers)

    @property
    def has_excused_exit(self) -> bool:
        """Whether its command failed, and an xfail rule was taken to explain that."""
        return any(result.has(EXCUSED_EXIT) for result in self.notable)

    @property
    def can_be_recorded(self) -> bool:
        """Whether its results show everything that the job runs."""
        return self.is_complete and not any(end.problems for end in self.ends.values())

    @property
    def counts(self) -> Counter[Status]:
        return Counter(result.status for result in self.notable) + Counter({Status.PASS: self.passes})

    @property
    def combinations(self) -> Combinations | None:
        """The sum over the shards that are here."""
        found = [
            end.combinations for end in self.ends.values() if end.combinations and end.combinations.total
        ]
        if not found:
            return None
        return Combinations(found[0].size, sum(one.covered for one in found), sum(one.total for one in found))

    def results(self) -> Iterator[CaseResult]:
        """Every result: the notable ones, and then the plain passes, which are read from the files again."""
        passes = chain.from_iterable(read_plain_passes(file.path) for file in self.files)
        return chain(self.notable, islice(passes, self.passes))

    def with_status(self, *statuses: Status) -> list[CaseResult]:
        """Among the notable results."""
        return [result for result in self.notable if result.status in statuses]

    def unexplained_skips(self) -> list[CaseResult]:
        """The cases that did not run, and that no rule accounts for."""
        return [
            skip for skip in self.with_status(Status.SKIP) if _EXPLAINS_A_SKIP.isdisjoint(skip.tags or ())
        ]


def subject_of(case: str, op: str | None) -> str:
    """What a case tests: its op or model, or else the file or class of a project's own test."""
    return op or NodeId(case).file or "tests"


@dataclass(kw_only=True)
class JobRecord:
    """What a job ran, for a later run to be compared with."""

    commit: str | None
    selection: str
    """A digest of the suite's keys that choose its tests."""
    units: dict[str, UnitCoverage]


@dataclass(frozen=True)
class CaseChange:
    job: JobId
    result: CaseResult
    """From the run in which the case failed."""
    before: Status | None
    now: Status | None
    """Either is None if the case did not run."""
    with_other_inputs: Status | None = None
    """Its status in the run that lacks it, if that run had it under another seed."""

    @property
    def transition(self) -> str:
        absent = f"{self.with_other_inputs} with other inputs" if self.with_other_inputs else "not run"
        return f"{self.before or absent} -> {self.now or absent}"


@dataclass(kw_only=True)
class Changes:
    """What `--against` found."""

    new: list[CaseChange] = field(default_factory=list)
    """Failures that no rule expects, of cases that did not fail before."""
    fixed: list[CaseChange] = field(default_factory=list)
    """Cases that failed, under a rule or not, and that now pass with the same inputs."""
    unconfirmed: list[CaseChange] = field(default_factory=list)
    """Cases that failed, and that are now skipped, flaky or not run."""
    still_failing: int = 0
    fuzzed_not_rerun: int = 0
    """Fuzzed cases that failed, and that this run's seed did not generate."""
    earlier_is_complete: bool = True

    @property
    def headline(self) -> str:
        line = f"{len(self.new):,} new, {len(self.fixed):,} fixed, {self.still_failing:,} still failing"
        if self.unconfirmed:
            line += f", {len(self.unconfirmed):,} now skipped, flaky or not run"
        if self.fuzzed_not_rerun:
            line += f", {self.fuzzed_not_rerun:,} from fuzzing not run again"
        return line if self.earlier_is_complete else f"{line} (the earlier run is incomplete)"

    def lists(self) -> dict[str, list[CaseChange]]:
        """The lists that are not empty, by title."""
        lists = {
            "new failures": self.new,
            "fixed": self.fixed,
            "failed before, now skipped, flaky or not run": self.unconfirmed,
        }
        return {title: changes for title, changes in lists.items() if changes}


@dataclass(frozen=True)
class HistoryRun:
    name: str
    commit: str | None
    is_complete: bool

    def __str__(self) -> str:
        return f"{self.name} ({self.commit[:8]})" if self.commit else self.name


@dataclass(frozen=True)
class CaseHistory:
    """A case or a unit over several runs. Its lists have an entry for each run: None where it did not run."""

    job: JobId
    case: str
    op: str | None
    dtype: str | None
    statuses: list[Status | None] | None = None
    used: list[float | None] | None = None
    since: int | None = None
    last_passed: int | None = None
    """Both are indices of runs."""


@dataclass(kw_only=True)
class History:
    """What `--history` found."""

    runs: list[HistoryRun]
    failing: list[CaseHistory] = field(default_factory=list)
    flaky: list[CaseHistory] = field(default_factory=list)
    growing_errors: list[CaseHistory] = field(default_factory=list)


@dataclass(kw_only=True)
class Report:
    jobs: list[JobReport] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What was not checked, though the report may be green."""
    skipped_dtypes: set[str] = field(default_factory=set)
    """The dtypes of which some job skipped every case."""
    partial: dict[str, list[str]] = field(default_factory=dict)
    """The patterns of "ops" and "suites" that narrowed the run, if it is less than the matrix asks for."""
    untouched: list[str] = field(default_factory=list)
    """The ops that [[touches]] left out."""
    changes: Changes | None = None
    history: History | None = None
    records: dict[str, JobRecord] = field(default_factory=dict)
    """By job."""

    def add_problem(
        self, job: JobId | None, kind: ProblemKind, detail: str, shard: Shard | None = None
    ) -> None:
        self.problems.append(Problem(job, kind, detail, shard=shard))

    def messages(self, kind: ProblemKind) -> list[str]:
        return [str(problem) for problem in self.problems if problem.kind is kind]

    def with_status(self, *statuses: Status) -> list[tuple[JobId, CaseResult]]:
        return [(job.id, result) for job in self.jobs for result in job.with_status(*statuses)]

    @property
    def counts(self) -> Counter[Status]:
        return sum((job.counts for job in self.jobs), Counter())

    @property
    def commit(self) -> str | None:
        return next((job.commit for job in self.jobs if job.files), None)

    @property
    def tests_builtin(self) -> bool:
        return any(job.library == Shipped.BUILTIN for job in self.jobs)

    @property
    def optional_jobs(self) -> set[JobId]:
        return {job.id for job in self.jobs if job.is_optional}

    @property
    def incomplete_jobs(self) -> set[JobId | None]:
        """None stands for missing results that belong to no known job."""
        return {problem.job for problem in self.problems if problem.kind is ProblemKind.MISSING}

    @property
    def jobs_with_problems(self) -> set[JobId | None]:
        return {problem.job for problem in self.problems}

    @property
    def red_jobs(self) -> set[JobId | None]:
        return self.jobs_with_problems | {job.id for job in self.jobs if job.with_status(*RED_STATUSES)}

    @property
    def red_optional_jobs(self) -> set[JobId]:
        return self.optional_jobs & self.red_jobs

    @property
    def ok(self) -> bool:
        return self.red_jobs <= self.optional_jobs

    @property
    def conclusion(self) -> Literal["green", "red", "skipped"]:
        """A shard may skip all its cases without failing its job, but that is not called green."""
        if not self.ok:
            return "red"
        return "green" if self.counts.keys() - {Status.SKIP} else "skipped"
