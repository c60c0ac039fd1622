"""The report for a terminal or a log: what failed first, the verdict last."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator

from ciflow.report.cases import adapters_of, precedence, tally, tests_builtin
from ciflow.report.changes import Changes, transition
from ciflow.report.completeness import named
from ciflow.report.model import JobReport, Report
from ciflow.spec.names import counted
from ciflow.spec.results import EXCUSED_EXIT, EXIT_CODE_ONLY, RED_STATUSES, CaseResult, Status

_MOST_UNITS = 40
_MOST_REASONS = 8
_MOST_CHANGES = 100


def as_text(report: Report, changes: Changes | None = None) -> Iterator[str]:
    for job in report.jobs:
        yield from _failures(job)
    for job in report.jobs:
        yield from _summary(job)
    yield from (f"note: {note}" for note in notes(report))
    yield from (f"missing: {_hanging(line)}" for line in report.missing)
    yield from (f"problem: {_hanging(line)}" for line in report.problems)
    if changes:
        yield from _changes(changes)


def notes(report: Report) -> Iterator[str]:
    """What a green verdict does not say."""
    if tests_builtin(report):
        yield "the library builtin tests the browser, the driver or PyTorch, and none of your own code"
    if own := [job for job in report.jobs if job.headers and not job.headers[0].adapter]:
        yield f"ciflow cannot see which GPU the tests of {named([job.id for job in own])} used"
    for job in report.jobs:
        if unfuzzed := {unit for end in job.ends.values() for unit in end.unfuzzed or ()}:
            yield f"the fuzzing of {job.id} ended before it reached {named(unfuzzed)}"
    for job in own:
        if any(EXCUSED_EXIT in (result.tags or ()) for result in job.notable):
            yield f"rules excuse failures of {job.id}; make sure that its runner does not stop at one"


def verdict_line(report: Report) -> str:
    gaps = "; results are missing" if report.missing else ""
    return f"{'green' if report.ok else 'red'}: {tally(report.counts)}{gaps}"


def describe(result: CaseResult) -> str:
    tags = "".join(f" [{_hanging(tag)}]" for tag in result.tags or ())
    lines = [result.reason, result.repro and f"repeat: {result.repro}"]
    body = textwrap.indent("\n".join(filter(None, lines)), "    ")
    return f"{result.status.upper()} {_hanging(result.case)}{tags}\n{body}".rstrip()


def _hanging(text: str | None) -> str:
    """Its later lines are indented, so that none can pass for one of the report's own."""
    return str(text).replace("\n", "\n        ")


def _changes(changes: Changes) -> Iterator[str]:
    for name, listed in changes.lists():
        yield f"{name}:"
        for change in listed[:_MOST_CHANGES]:
            yield f"    {change.job} {_hanging(change.case)} ({transition(change)})"
        if len(listed) > _MOST_CHANGES:
            yield f"    and {len(listed) - _MOST_CHANGES:,} more: `--json` lists all"
    yield f"since the earlier run: {changes.headline}"


def _failures(job: JobReport) -> Iterator[str]:
    """One failing case of each unit stands for the rest."""
    groups: dict[tuple[Status, str], list[CaseResult]] = defaultdict(list)
    for result in job.having(RED_STATUSES):
        groups[result.status, _unit(result)].append(result)
    if groups:
        yield f"{job.id}:"
    for (_, unit), results in list(groups.items())[:_MOST_UNITS]:
        yield describe(min(results, key=precedence))
        if len(results) > 1:
            yield f"    and {counted(len(results) - 1, 'more case')} of {_hanging(unit)}"
    if len(groups) > _MOST_UNITS:
        yield f"and {counted(len(groups) - _MOST_UNITS, 'more unit')}: `ciflow report --json` lists all"
    if groups:
        yield ""


def _unit(result: CaseResult) -> str:
    """An id has its dtype last in its unit: after the op, or after a model and its tier."""
    before, dtype, _ = f"{result.case}/".partition(f"/{result.dtype}/")
    return f"{before}/{result.dtype}" if result.op and dtype else result.case


def _summary(job: JobReport) -> Iterator[str]:
    adapters = adapters_of(job)
    where = f" on {_hanging(', '.join(adapters))}" if adapters else ""
    if any(EXIT_CODE_ONLY in header.units for header in job.headers):
        where += f", {EXIT_CODE_ONLY}"
    yield f"{job.id}: {tally(job.counts)} ({len(job.headers)} of {counted(job.shards, 'shard')}{where})"
    reasons = Counter(result.reason for result in job.having({Status.SKIP}))
    for reason, count in reasons.most_common(_MOST_REASONS):
        yield f"    {count:,} skipped: {_hanging(reason)}"
    if len(reasons) > _MOST_REASONS:
        yield f"    and skips for {counted(len(reasons) - _MOST_REASONS, 'other reason')}"
    yield from (f"    flaky: {_hanging(result.case)}" for result in job.having({Status.FLAKY}))
