"""Grouping failures by what probably caused them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ciflow.ci.report.diagnosis import statements_of, when_by_op
from ciflow.ci.report.escaping import one_line
from ciflow.ci.report.model import Report
from ciflow.core.diagnosis import Statement
from ciflow.core.diagnosis.causes import LOWER_PRECISIONS, RACES, CauseKind
from ciflow.core.ids import JobId
from ciflow.core.results import AUDIT, NOT_RUN, SHRUNK_TAG, CaseResult, Status

LONGEST_COMMAND = 3000
_LONGEST_TITLE = 160
_MOST_EXAMPLES = 200
_TINY = 16
"""A result of so few elements shows no pattern."""
_ORDER = [Status.FAIL, Status.ERROR, Status.FALLBACK, Status.XPASS, Status.FLAKY, Status.XFAIL]
# What differs between two cases that hit the same bug: numbers, addresses, shapes and source locations.
_INCIDENTAL = re.compile(
    r"\[[\d, ]*\]|\(at .*\)$|0x[0-9a-f]+|-?\b\d[\d.]*(?:e[-+]?\d+)?(?:, ?-?\d+)*|(?<=[a-z])\d(?=D)"
)
_SHAPES = re.compile(r"(?<=wrong shape): got \[.*")
# Only the message says which output was wrong, as in "result 1: 3 of 64 wrong".
_WRONG_OUTPUT = re.compile(r"(.*?)[\d,]+ of [\d,]+ ")
_NONFINITE = ("NaN", "Infinity", "-Infinity")


@dataclass
class Cause:
    status: Status
    members: list[tuple[JobId, CaseResult]] = field(default_factory=list)
    """The best example comes first."""
    statements: list[Statement] = field(default_factory=list)
    """The diagnosis of that example."""

    @property
    def example(self) -> CaseResult:
        return self.members[0][1]

    @property
    def title(self) -> str:
        example = self.example
        if self.status is Status.XFAIL and example.rule:
            rule_reason = re.split(r" \((?:fail|error|fallback): ", example.reason or "", maxsplit=1)[0]
            return one_line(f"{example.rule}: {rule_reason}", _LONGEST_TITLE)
        if self.status is Status.FAIL and example.op:
            return one_line(f"{example.op}: {symptom(example)}")
        return symptom(example)

    @property
    def command(self) -> str | None:
        """Reproduces the example. A shrunk case's id holds its inputs, so the command cannot be truncated."""
        if len(self.example.repro or "") > LONGEST_COMMAND:
            return "# the command is too long to show here: see the HTML report"
        return self.example.repro

    @property
    def jobs(self) -> set[JobId]:
        return {job for job, _ in self.members}

    @property
    def units(self) -> set[str]:
        return {f"{result.op}/{result.dtype}" for _, result in self.members if result.op}


def causes_of(report: Report, *statuses: Status) -> list[Cause]:
    """Wrong results come first, since nothing else would have shown them. Then the largest come first."""
    causes: dict[tuple[object, ...], Cause] = {}
    for job in report.jobs:
        results = job.with_status(*statuses)
        shrunk = {result.case: result for result in results if result.has(SHRUNK_TAG)}
        for result in results:
            smallest = shrunk.get(str((result.detail or {}).get("shrunk")), result)
            key = _cause_key(smallest if smallest.status is result.status else result, job.library)
            causes.setdefault(key, Cause(result.status)).members.append((job.id, result))
    when = {job.id: when_by_op(job) for job in report.jobs}
    for cause in causes.values():
        cause.members.sort(key=lambda member: example_order(member[1]))
        cause.members.insert(0, cause.members.pop(_best_example([result for _, result in cause.members])))
        cause.statements = statements_of(cause.example, when[cause.members[0][0]])
    return sorted(causes.values(), key=_cause_order)


def by_cause(failures: Iterable[CaseResult]) -> list[list[CaseResult]]:
    """One library's failures as a report groups them: the largest group first, and in each its example."""
    groups: dict[tuple[object, ...], list[CaseResult]] = {}
    for result in sorted(failures, key=example_order):
        groups.setdefault(_cause_key(result, None), []).append(result)
    for group in groups.values():
        group.insert(0, group.pop(_best_example(group)))
    return sorted(groups.values(), key=len, reverse=True)


def _best_example(ordered: Sequence[CaseResult]) -> int:
    """The smallest case is often too small to show a pattern, so one that shows the commonest is better."""
    if ordered[0].has(SHRUNK_TAG):
        return 0
    found = [result.diagnosis for result in ordered[:_MOST_EXAMPLES]]
    for number, one in enumerate(found):
        if one.passes or (one.cause and one.cause.kind is CauseKind.SLIP):  # a shard chose it, and reran it
            return number
    votes = Counter(one.cause.kind for one in found if one.cause)
    if votes[CauseKind.NARROW_ACCUMULATOR] > 1:  # in its other cases, it only fits a wider tolerance
        votes[CauseKind.NARROW_ACCUMULATOR] += sum(votes.pop(kind, 0) for kind in LOWER_PRECISIONS)
    places = [one.where for one in found if one.where]
    by_value, by_index = sum(bool(where.inputs) for where in places), sum(where.is_local for where in places)
    has_pattern = 5 * (by_value + by_index) >= sum(where.size > _TINY for where in places)

    def merit(number: int) -> tuple[int, int]:
        where, cause = found[number].where, found[number].cause
        support = 0 if cause is None else votes[cause.kind]
        if cause and cause.kind not in RACES and 3 * support < len(places):
            support = -1  # it may be a coincidence of this case
        if where is None or where.size == 1:
            return support, -1
        if not has_pattern:
            return support, not (where.inputs or where.region)
        if where.inputs and by_value >= by_index:
            return support, where.count  # the more values, the closer the ends of their range
        return support, where.is_local

    return max(range(len(found)), key=merit)


def _cause_order(cause: Cause) -> tuple[bool, int, int]:
    return cause.example.has(NOT_RUN), _ORDER.index(cause.status), -len(cause.members)


def example_order(result: CaseResult) -> tuple[bool, bool, float]:
    """Sorts the best example of a failure first: a shrunk case, or else the smallest that is not fuzzed."""
    size = result.elements or math.inf  # an empty tensor is seldom typical
    return not result.has(SHRUNK_TAG), result.id.is_fuzzed, size


def symptom(result: CaseResult) -> str:
    """What went wrong, in one line, without the numbers of a wrong result."""
    reason, detail = (result.reason or "").strip(), result.detail or {}
    if result.status is Status.FAIL and "got" in detail and (output := _WRONG_OUTPUT.match(reason)):
        what = "wrong values"
        if detail["got"] in _NONFINITE and detail.get("expected") not in _NONFINITE:
            what = "NaN in place of a number" if detail["got"] == "NaN" else "infinity in place of a number"
        return one_line(output[1] + what, _LONGEST_TITLE)
    first_line = reason.partition("\n")[0].partition("; the call: ")[0]
    first_line = re.sub(r" \(at .*\)$", "", first_line[:1000])
    return one_line(_SHAPES.sub("", first_line), _LONGEST_TITLE) or "no reason given"


def _cause_key(result: CaseResult, library: str | None) -> tuple[object, ...]:
    """The same error message is the same cause in any op. Wrong results are grouped by library and op."""
    if result.rule and result.status in (Status.XFAIL, Status.XPASS):
        return result.status, result.rule
    if result.has(AUDIT):
        return result.status, result.case
    kernel = (library, result.op) if result.status is Status.FAIL else None
    return result.status, kernel, _INCIDENTAL.sub("#", symptom(result))
