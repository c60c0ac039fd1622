"""Merging shards into one verdict."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ciflow.plan.job import Job
from ciflow.plan.parts import Part
from ciflow.report.cases import JobName
from ciflow.report.completeness import Wanted, foreignness, gaps, sharding_gaps
from ciflow.report.coverage import check_what_ran
from ciflow.report.model import JobReport, Report
from ciflow.report.reading import read_contents, read_header
from ciflow.spec.files import OverLimit
from ciflow.spec.names import counted
from ciflow.spec.results import MAX_SHARDS, NO_BASELINE, Header, Status, as_xpass


@dataclass(frozen=True)
class Attempt:
    """One results file."""

    path: Path
    header: Header


def merge(
    paths: Iterable[Path],
    jobs: Sequence[Job] | None = None,
    commit: str | None = None,
    *,
    adhoc: bool = False,
) -> Report:
    """With `jobs`, exactly those must be there, whole. Without, whichever jobs are there must be whole.

    With no `commit`, the shards must agree on one. With `adhoc`, runs made from flags count beside `jobs`.
    """
    report = Report()
    found = latest_attempts(paths, report)
    wanted = _claimed(found) if jobs is None else {job.id: Wanted.of(job) for job in jobs}
    if adhoc:
        wanted |= _claimed({job: files for job, files in found.items() if JobName.of(job).is_adhoc})
    if not wanted:
        report.missing.append("there are no results")
    headers = [file.header for job in wanted for file in found.get(job, {}).values()]
    commit = commit or next(iter(Counter(header.commit for header in headers).most_common(1)), (None,))[0]
    for job_id, job_wanted in wanted.items():
        files = found.get(job_id, {})
        job = _add_job(report, job_id, job_wanted, files, commit)
        job.is_optional = job_wanted.is_optional
        report.missing += [
            f"{job_id} {index}/{job.shards}: no results"
            for index in range(1, job.shards + 1)
            if index not in files
        ]
    unsettled = {name for job in jobs or () for name in job.unsettled_rules}
    met = {result.rule for job in report.jobs for result in job.notable if result.rule}
    _turn_stale_rules_red(report, met - unsettled)
    return report


def merge_part(paths: Iterable[Path], job: Job, commit: str | None, whole_rules: Collection[str]) -> Report:
    """The shards that one `run` has just written. They hold all that the xfail rules `whole_rules` cover."""
    report = Report()
    files = latest_attempts(paths, report).get(job.id, {})
    _add_job(report, job.id, Wanted.of(job), files, commit)
    _turn_stale_rules_red(report, set(whole_rules))
    return report


def latest_attempts(paths: Iterable[Path], report: Report) -> dict[str, dict[int, Attempt]]:
    """By job and shard. A re-run keeps the files of earlier attempts; only the highest counts, and whole."""
    attempts: dict[tuple[str, int], list[Attempt]] = defaultdict(list)
    for path in paths:
        if header := read_header(path):
            attempts[header.job, header.shard].append(Attempt(path, header))
        else:
            report.missing.append(
                f"{path.name}: does not start with a header, so it is damaged or no results file"
            )
    found: dict[str, dict[int, Attempt]] = defaultdict(dict)
    for (job, shard), files in sorted(attempts.items()):
        found[job][shard] = last = max(files, key=lambda file: file.header.attempt)
        for file in files:
            if file.header.attempt == last.header.attempt and not filecmp.cmp(
                file.path, last.path, shallow=False
            ):
                shard_name = f"{job} {shard}/{last.header.shards}"
                report.missing.append(
                    f"{shard_name}: two different files claim attempt {last.header.attempt}"
                )
    return found


def _claimed(found: Mapping[str, Mapping[int, Attempt]]) -> dict[str, Wanted]:
    """With no plan to go by, each job is held to the plan of its latest file."""
    latest = {
        job: max(files.values(), key=lambda file: file.header.attempt).header for job, files in found.items()
    }
    if (shards := sum(header.shards for header in latest.values())) > MAX_SHARDS:
        raise OverLimit(f"these results are of {shards:,} shards, and the limit is {MAX_SHARDS:,}")
    return {
        job: Wanted(
            plan=header.plan,
            shares=(None,) * header.shards,
            matrix=header.matrix or {},
            is_optional=bool(header.optional),
        )
        for job, header in latest.items()
    }


def _add_job(
    report: Report, job_id: str, wanted: Wanted, files: Mapping[int, Attempt], commit: str | None
) -> JobReport:
    job, missed = JobReport(id=job_id, shards=len(wanted.shares)), len(report.missing)
    report.jobs.append(job)
    runs: Counter[tuple[str, str]] = Counter()
    for file in files.values():
        header = file.header
        name = f"{job_id} {header.shard}/{header.shards}"
        if header.partial:
            report.partial["ops"] = sorted({*report.partial.get("ops", ()), *header.partial})
        if reason := foreignness(header, wanted, commit):
            report.missing.append(f"{name}: {reason}")
            continue
        contents = read_contents(file.path, fuzzes=header.fuzz is not None)
        report.missing += [
            f"{name}: {gap}" for gap in gaps(header, contents, wanted.shares[header.shard - 1])
        ]
        job.headers.append(header)
        job.files.append(file.path)
        job.unanswered.update(case for case in header.planned if case not in contents.verdicts)
        job.passes += contents.passes
        job.notable += contents.notable
        job.ran.update(contents.ran)
        runs.update(contents.runs)
        if contents.end:
            job.ends[header.shard] = contents.end
            report.problems += [f"{name}: {problem}" for problem in contents.end.problems]
    lost = set(range(1, job.shards + 1)) - {header.shard for header in job.headers}
    job.unanswered.update(
        Part.parse(entry).unit for index in lost for entry in wanted.shares[index - 1] or ()
    )
    report.missing += [f"{job_id}: {gap}" for gap in sharding_gaps(job.headers, runs, job.shards)]
    if untimed := sum(result.has(NO_BASELINE) for result in job.notable):
        report.warnings.append(
            f"{job_id}: the speed of {counted(untimed, 'case')} was not checked, as there is no baseline: "
            "run `ciflow baseline` on these results, and commit the file"
        )
    elif len(job.ends) == job.shards and not job.counts.keys() & {Status.PASS, Status.FLAKY, Status.XPASS}:
        report.problems.append(f"{job_id}: nothing passed")
    job.is_whole = len(job.ends) == job.shards and len(report.missing) == missed
    if job.is_whole:
        check_what_ran(report, job)
    return job


def _turn_stale_rules_red(report: Report, rules: set[str]) -> None:
    if report.missing:  # the failure that a rule expects may be in what is missing
        return
    stale = rules - {
        result.rule for job in report.jobs for result in job.having({Status.XFAIL, Status.FLAKY})
    }
    for job in report.jobs:
        job.notable = [as_xpass(result) if result.rule in stale else result for result in job.notable]
