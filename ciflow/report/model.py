"""A merged report, which each output shows in its own way."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ciflow.spec.results import RED_STATUSES, CaseResult, End, Header, Status


@dataclass(kw_only=True)
class JobReport:
    id: str
    shards: int
    """How many it should have."""
    headers: list[Header] = field(default_factory=list)
    """Those of the shards that count."""
    files: list[Path] = field(default_factory=list)
    """Their files, in the same order."""
    ends: dict[int, End] = field(default_factory=dict)
    """The last line of each shard that has one."""
    passes: int = 0
    notable: list[CaseResult] = field(default_factory=list)
    """Every result but the plain passes."""

    @property
    def counts(self) -> Counter[Status]:
        return Counter(result.status for result in self.notable) + Counter({Status.PASS: self.passes})

    def having(self, statuses: frozenset[Status] | set[Status]) -> list[CaseResult]:
        return [result for result in self.notable if result.status in statuses]


@dataclass(kw_only=True)
class Report:
    jobs: list[JobReport] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """Shards that are absent, incomplete or foreign."""
    problems: list[str] = field(default_factory=list)
    """What else makes the report red, though no single case is to blame."""

    @property
    def counts(self) -> Counter[Status]:
        return sum((job.counts for job in self.jobs), Counter())

    @property
    def ok(self) -> bool:
        return not (self.missing or self.problems or RED_STATUSES & self.counts.keys())
