"""The report for a terminal or a log: what failed first, the verdict last."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator

from ciflow.report.completeness import named
from ciflow.report.model import JobReport, Report
from ciflow.spec.libraries import Shipped
from ciflow.spec.names import counted
from ciflow.spec.results import EXCUSED_EXIT, EXIT_CODE_ONLY, RED_STATUSES, CaseResult, Status

_MOST_UNITS = 40
_MOST_REASONS = 8


def as_text(report: Report) -> Iterator[str]:
    for job in report.jobs:
        yield from _failures(job)
    for job in report.jobs:
        yield from _summary(job)
    if any(header.library == Shipped.BUILTIN for job in report.jobs for header in job.headers):
        yield "note: the library builtin tests the browser, the driver or PyTorch, and none of your own code"
    if own := [job for job in report.jobs if job.headers and not job.headers[0].adapter]:
        yield f"note: ciflow cannot see which GPU the tests of {named([job.id for job in own])} used"
    for job in own:
        if any(EXCUSED_EXIT in (result.tags or ()) for result in job.notable):
            yield f"note: rules excuse failures of {job.id}; make sure that its runner does not stop at one"
    yield from (f"missing: {line}" for line in report.missing)
    yield from (f"problem: {line}" for line in report.problems)


def verdict_line(report: Report) -> str:
    return f"{'green' if report.ok else 'red'}: {_tally(report.counts)}"


def describe(result: CaseResult) -> str:
    tags = "".join(f" [{tag}]" for tag in result.tags or ())
    lines = [result.reason, result.repro and f"repeat: {result.repro}"]
    body = textwrap.indent("\n".join(filter(None, lines)), "    ")
    return f"{result.status.upper()} {result.case}{tags}\n{body}".rstrip()


def _tally(counts: Counter[Status]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status]) or "no verdicts"


def _failures(job: JobReport) -> Iterator[str]:
    """The smallest failing case of each unit stands for the rest."""
    groups: dict[tuple[Status, str], list[CaseResult]] = defaultdict(list)
    for result in job.having(RED_STATUSES):
        groups[result.status, f"{result.op}/{result.dtype}" if result.op else result.case].append(result)
    if groups:
        yield f"{job.id}:"
    for (_, unit), results in list(groups.items())[:_MOST_UNITS]:
        yield describe(min(results, key=lambda result: result.elements or 0))
        if len(results) > 1:
            yield f"    and {counted(len(results) - 1, 'more case')} of {unit}"
    if len(groups) > _MOST_UNITS:
        yield f"and {counted(len(groups) - _MOST_UNITS, 'more unit')}: `ciflow report --json` lists all"
    if groups:
        yield ""


def _summary(job: JobReport) -> Iterator[str]:
    adapters = sorted({header.adapter["name"] for header in job.headers if header.adapter})
    where = f" on {', '.join(adapters)}" if adapters else ""
    if any(EXIT_CODE_ONLY in header.units for header in job.headers):
        where += f", {EXIT_CODE_ONLY}"
    yield f"{job.id}: {_tally(job.counts)} ({len(job.headers)} of {counted(job.shards, 'shard')}{where})"
    reasons = Counter(result.reason for result in job.having({Status.SKIP}))
    for reason, count in reasons.most_common(_MOST_REASONS):
        yield f"    {count:,} skipped: {reason}"
    if len(reasons) > _MOST_REASONS:
        yield f"    and skips for {counted(len(reasons) - _MOST_REASONS, 'other reason')}"
    yield from (f"    flaky: {result.case}" for result in job.having({Status.FLAKY}))
