"""The lines of a results file. docs/results.md describes the format."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from operator import attrgetter
from typing import Any, NamedTuple

from ciflow.core.diagnosis import Diagnosis
from ciflow.core.diagnosis.conditions import FailureCondition
from ciflow.core.fuzzing import Fuzzing
from ciflow.core.ids import CaseId, JobId
from ciflow.core.shards import Shard

FORMAT = 1
PLAN_FORMAT = 2
MAX_LINE_BYTES = 64 << 20

EXIT_CODE_ONLY = "exit code only"
"""The one unit of a command that names no JUnit file."""
AUDIT = "audit"
"""The tag of what a shard's audit says of one output or check. No plan lists these."""
EXCUSED_EXIT = "excused-exit"
"""The tag of a failure that a rule excuses, and that is taken to explain a command's exit status."""
BY_RULE = "by-rule"
"""The tag of a skip that a rule of the matrix accounts for."""
NOT_RUN = "not-run"
"""The tag of a case that was given up before it was tried."""
NO_BASELINE = "no-baseline"
"""The tag of a case that was timed, and has no baseline to compare with."""
VACUOUS = "vacuous"
"""The tag of an error that says the check itself could not have failed. No xfail rule excuses it."""
SHRUNK_TAG = "shrunk"
"""The tag of the smallest case that the fuzzer found for a failure."""
CRASHED = "crashed"
"""The tag of a case during which the process of a Python adapter or a program died."""
NOISY = "noisy"
"""The tag of a case that was timed on a machine too busy for the figure to be judged or recorded."""
UNJUDGED = "unjudged"
"""The tag of a skip that did run, with values that cannot be compared."""


class Status(StrEnum):
    PASS = "pass"
    SKIP = "skip"
    XFAIL = "xfail"
    FLAKY = "flaky"
    FAIL = "fail"
    ERROR = "error"
    FALLBACK = "fallback"
    XPASS = "xpass"


FAILED = frozenset({Status.FAIL, Status.ERROR, Status.FALLBACK})
RED_STATUSES = FAILED | {Status.XPASS}


@dataclass(frozen=True)
class FileName:
    """The name of a results file, which identifies its shard even if the file is empty."""

    job: JobId
    shard: Shard
    attempt: int

    def __str__(self) -> str:
        return f"{self.job}.{self.shard.index}-of-{self.shard.count}.attempt-{self.attempt}.jsonl"

    @classmethod
    def parse(cls, text: str) -> "FileName | None":
        match = re.fullmatch(r"(.+)\.([0-9]+)-of-([0-9]+)\.attempt-([0-9]+)\.jsonl", text)
        if not match:
            return None
        return cls(JobId(match[1]), Shard(int(match[2]), int(match[3])), int(match[4]))


@dataclass(frozen=True, kw_only=True)
class Header:
    format: int = FORMAT
    job: str
    shard: int
    shards: int
    attempt: int
    commit: str | None
    seed: int
    plan: str
    plan_format: int = 1
    """The format of `plan`. In format 1, custom ops, cases and dtypes entered it as Python printed them."""
    versions: Mapping[str, str] = field(default_factory=dict)
    installed: Mapping[str, str] | None = None
    """The versions of what else on the machine may explain a failure: packages, drivers, the OS."""
    adapter: Mapping[str, Any] = field(default_factory=dict)
    library: str | None = None
    collection: str | None = None
    """A digest of what only the shard could list, such as fixtures. A job's shards must agree on it.

    If it has a count (see digests.py), their planned cases must also add up to it.
    """
    units: Sequence[str]
    planned: Sequence[str]
    fuzz: Fuzzing | None = None
    """If given, fuzzed cases follow the planned ones, and the last line accounts for them."""
    named: Sequence[str] | None = None
    """The ops that were asked for by name. Each must run in some shard of the job."""
    partial: Sequence[str] | None = None
    """The patterns of ops that narrowed the job, if it is less than the matrix asks for."""
    matrix: Mapping[str, str] | None = None
    """The job's values of its suite's matrix."""
    optional: bool | None = None
    setup: bool | None = None
    """Whether its suite has a `setup`, which reproducing a failure needs too."""
    not_started: str | None = None
    """Why there are no cases. Such a header stands in for the real one until the shard has started."""


@dataclass(kw_only=True, slots=True)
class CaseResult:
    """Never changed. It is not frozen only because that makes it five times as slow to make and to pickle."""

    case: str
    op: str | None = None
    dtype: str | None = None
    elements: int | None = None
    attrs: Mapping[str, str] | None = None
    """Those of the call's attributes that a rule selects by."""
    file: str | None = None
    """Where a JUnit file says that the test is. Tests in different files may share an id."""
    status: Status
    reason: str | None = None
    rule: str | None = None
    """The xfail rule that covers this case, whether it failed or not."""
    used: float | None = None
    """The fraction of its tolerance that the worst element of a passing case used."""
    storage: str | None = None
    tags: Sequence[str] | None = None
    repro: str | None = None
    detail: Mapping[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, _values_of(self)

    @property
    def id(self) -> CaseId:
        return CaseId.read(self.case, self.op)

    @property
    def has_failed(self) -> bool:
        return self.status in FAILED

    @property
    def traceback(self) -> str:
        return str((self.detail or {}).get("traceback") or "")

    @property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis.in_detail(self.detail)

    def has(self, tag: str) -> bool:
        return tag in (self.tags or ())

    def tagged(self, tag: str) -> "CaseResult":
        return replace(self, tags=[*(self.tags or ()), tag])


_values_of = attrgetter(*CaseResult.__slots__)


def _unpickled(*values: Any) -> CaseResult:
    return CaseResult(**dict(zip(CaseResult.__slots__, values, strict=True)))


def plain(number: float) -> float | str:
    """A number that JSON can hold, and that JavaScript reads back."""
    if isinstance(number, int) and abs(number) > 2**53:
        return str(number)
    if math.isfinite(number):
        return number
    if math.isnan(number):
        return "NaN"
    return "Infinity" if number > 0 else "-Infinity"


def as_xfail(failure: CaseResult, rule: str, why: str) -> CaseResult:
    reason = f"{why} ({failure.status}: {failure.reason})"
    return replace(failure, status=Status.XFAIL, reason=reason, rule=rule)


def as_xpass(result: CaseResult) -> CaseResult:
    reason = (
        f"nothing failed under {result.rule}, so the bug may be fixed: remove this xfail rule, or narrow it"
    )
    return replace(result, status=Status.XPASS, reason=reason)


class Combinations(NamedTuple):
    """The pairs or the triples of choices that a shard's ops have."""

    size: int
    covered: int
    """Those whose first case was not skipped."""
    total: int


class AuditSummary(NamedTuple):
    kernels: Sequence[str]
    uncalled_targets: Sequence[str]
    unexamined: int
    """The tests that it had no time to search for checks that cannot fail."""


@dataclass(frozen=True, kw_only=True)
class EndLine:
    end: bool = True
    cases: int
    seconds: float
    durations: Mapping[str, float] = field(default_factory=dict)
    """Seconds by unit."""
    problems: Sequence[str] = ()
    """What makes the shard red though no single case is to blame."""
    drawn: str | None = None
    """The checksum (see fuzzing.py) of the fuzzed and shrunk cases, taken as each was made."""
    unfuzzed: Sequence[str] | None = None
    """The units that got no fuzzed case before fuzzing ended."""
    combinations: Combinations | None = None
    audit: AuditSummary | None = None
    conditions: Sequence[FailureCondition] | None = None
    """For the ops that failed in some cases and not in others."""
