"""Merging the results of shards into one report."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from ciflow.ci.plan.job import Job
from ciflow.ci.report.audit import merge_audit
from ciflow.ci.report.completeness import ExpectedJob, header_problem, shard_problems, sharding_problems
from ciflow.ci.report.coverage import check_skips
from ciflow.ci.report.escaping import short_list
from ciflow.ci.report.model import JobReport, Problem, ProblemKind, Report
from ciflow.ci.report.reading import ShardFile, read_contents, read_header
from ciflow.core.files import OverLimit
from ciflow.core.ids import JobId
from ciflow.core.names import counted
from ciflow.core.results import NO_BASELINE, NOISY, FileName, Status, as_xpass
from ciflow.core.shards import MAX_SHARDS, Shard


def merge(
    paths: Iterable[Path],
    jobs: Sequence[Job] | None = None,
    commit: str | None = None,
    *,
    adhoc: bool = False,
) -> Report:
    """With `jobs`, exactly those must be there and complete. Without, the jobs that are found must be.

    With no `commit`, the shards must agree on one. With `adhoc`, runs made from flags count beside `jobs`.
    """
    found, problems = latest_attempts(paths)
    if jobs is None:
        expected = _expected_by_headers(found)
    else:
        expected = {job.id: ExpectedJob.from_plan(job) for job in jobs}
        if adhoc:
            expected |= _expected_by_headers({job: files for job, files in found.items() if job.is_adhoc})
        else:  # the results of other jobs do not count, damaged or not
            problems = [problem for problem in problems if problem.job is None or problem.job in expected]
    report = Report(problems=problems)
    if not expected:
        report.add_problem(None, ProblemKind.MISSING, "there are no results files (*.jsonl) in this folder")
    commits = Counter(file.header.commit for job in expected for file in found.get(job, ()))
    commit = commit or max(commits, key=commits.__getitem__, default=None)
    for job_id, expected_job in expected.items():
        files = found.get(job_id, [])
        job = _add_job(report, job_id, expected_job, files, commit)
        job.is_optional = expected_job.is_optional
        for index in _shards_not_among(files, job.shards):
            report.add_problem(job_id, ProblemKind.MISSING, "no results", Shard(index, job.shards))
    unsettled = {name for job in jobs or () for name in job.partly_run_xfails}
    rules = {result.rule for job in report.jobs for result in job.notable if result.rule}
    _turn_stale_rules_red(report, rules - unsettled, jobs)
    return report


def merge_shards(paths: Iterable[Path], job: Job, commit: str | None, whole_rules: Collection[str]) -> Report:
    """The shards that one `run` has just written. They hold all that the xfail rules `whole_rules` cover."""
    found, problems = latest_attempts(paths)
    report = Report(problems=problems)
    _add_job(report, job.id, ExpectedJob.from_plan(job), found.get(job.id, []), commit)
    _turn_stale_rules_red(report, set(whole_rules), [job])
    return report


def latest_attempts(paths: Iterable[Path]) -> tuple[dict[JobId, list[ShardFile]], list[Problem]]:
    """Each job's files: for each shard, only that of its highest attempt. Also what is wrong with them."""
    attempts: dict[tuple[JobId, int], list[ShardFile]] = defaultdict(list)
    damaged = []
    for path in paths:
        if header := read_header(path):
            attempts[JobId(header.job), header.shard].append(ShardFile(path, header))
        else:
            damaged.append(path)
    problems = []
    for path in damaged:
        detail = f"{path.name} is empty, damaged or not a ciflow results file: it has no header line"
        name = FileName.parse(path.name)
        if name is None:
            problems.append(Problem(None, ProblemKind.MISSING, detail))
        elif all(
            file.header.attempt <= name.attempt for file in attempts.get((name.job, name.shard.index), ())
        ):
            problems.append(Problem(name.job, ProblemKind.MISSING, detail, shard=name.shard))
    found: dict[JobId, list[ShardFile]] = defaultdict(list)
    for (job, _), files in sorted(attempts.items()):
        latest = _latest(files)
        found[job].append(latest)
        copies = [file.path for file in files if file.header.attempt == latest.header.attempt]
        if not all(filecmp.cmp(path, latest.path, shallow=False) for path in copies):
            detail = f"two different results files are both attempt {latest.header.attempt}; remove one"
            problems.append(Problem(job, ProblemKind.MISSING, detail, shard=latest.shard))
    return found, problems


def _latest(files: Iterable[ShardFile]) -> ShardFile:
    return max(files, key=lambda file: file.header.attempt)


def _shards_not_among(files: Iterable[ShardFile], count: int) -> list[int]:
    return sorted(set(range(1, count + 1)) - {file.shard.index for file in files})


def _expected_by_headers(found: Mapping[JobId, Sequence[ShardFile]]) -> dict[JobId, ExpectedJob]:
    """With no plan to go by, a job's files must all match the latest of them."""
    headers = {job: _latest(files).header for job, files in found.items()}
    shards = sum(header.shards for header in headers.values())
    if shards > MAX_SHARDS:
        message = f"the jobs in these results have {shards:,} shards, but the limit is {MAX_SHARDS:,}"
        raise OverLimit(message, "report fewer jobs at a time")
    return {job: ExpectedJob.from_header(header) for job, header in headers.items()}


def _add_job(
    report: Report, job_id: JobId, expected: ExpectedJob, files: Sequence[ShardFile], commit: str | None
) -> JobReport:
    job = JobReport(id=job_id, shards=len(expected.shares))
    report.jobs.append(job)
    executed: Counter[tuple[str, str]] = Counter()
    audited = []
    for file in files:
        header = file.header
        if header.partial:
            report.partial["ops"] = sorted({*report.partial.get("ops", ()), *header.partial})
        if detail := header_problem(header, expected, commit):
            report.add_problem(job_id, ProblemKind.MISSING, detail, file.shard)
            continue
        contents = read_contents(file)
        for detail in shard_problems(header, contents, expected.shares[header.shard - 1]):
            report.add_problem(job_id, ProblemKind.MISSING, detail, file.shard)
        job.files.append(file)
        job.without_result.update(case for case in header.planned if case not in contents.lines)
        job.passes += contents.passes
        job.notable += contents.notable
        audited += contents.audit
        job.ran.update(contents.ran)
        executed.update(contents.executed)
        if contents.end:
            job.ends[header.shard] = contents.end
            for detail in contents.end.problems:
                report.add_problem(job_id, ProblemKind.CHECK, detail, file.shard)
    for index in _shards_not_among(job.files, job.shards):
        if (share := expected.shares[index - 1]) is None:
            job.is_plan_known = False
        else:
            job.without_result.update(entry.unit for entry in share)
    for detail in sharding_problems(job.headers, executed, job.shards):
        report.add_problem(job_id, ProblemKind.MISSING, detail)
    if not all(map(expected.can_check_plan, job.headers)):
        report.warnings.append(
            f"{job_id}: an older ciflow wrote these results, so changes to matrix.toml since then cannot be "
            "detected; run the job again to be sure"
        )
    all_ended = len(job.ends) == job.shards
    if noisy := [result.case for result in job.notable if result.has(NOISY)]:
        report.warnings.append(
            f"{job_id}: the speed of {short_list(noisy)} was not fully checked, because the machine was busy "
            "in this run or when the baseline was recorded; run it on an idle machine"
        )
    if untimed := sum(result.has(NO_BASELINE) for result in job.notable):
        report.warnings.append(
            f"{job_id}: the speed of {counted(untimed, 'case')} was not checked, because there is no "
            "baseline; run `ciflow baseline` on these results, and commit the file"
        )
    elif all_ended and not job.counts.keys() & {Status.PASS, Status.FLAKY, Status.XPASS}:
        report.add_problem(job_id, ProblemKind.CHECK, "nothing passed; a job needs at least one passing test")
    merge_audit(report, job, audited)
    job.is_complete = all_ended and job_id not in report.incomplete_jobs
    if job.is_complete:
        check_skips(report, job)
    return job


def _turn_stale_rules_red(report: Report, rules: set[str], jobs: Sequence[Job] | None) -> None:
    """An xfail rule is stale if nothing failed under it."""
    stale = rules - {result.rule for _, result in report.with_status(Status.XFAIL, Status.FLAKY)}
    undecided = _rules_over_missing_results(report, stale, jobs)
    if undecided and report.ok:
        report.warnings.append(
            f"nothing failed under {short_list(undecided)}, but keep it for now: the expected failure may be "
            "in the results that are missing"
        )
    stale -= undecided
    for job in report.jobs:
        job.notable = [as_xpass(result) if result.rule in stale else result for result in job.notable]


def _rules_over_missing_results(report: Report, rules: set[str], jobs: Sequence[Job] | None) -> set[str]:
    """Those of the rules whose expected failure may be in the results that are missing."""
    incomplete = report.incomplete_jobs
    if not incomplete <= report.optional_jobs:
        return rules  # the report is red already
    if jobs is None:  # only a job's own lines tell which rules it is under
        return rules & {result.rule for job in report.jobs if job.id in incomplete for result in job.notable}
    return {
        rule.name
        for job in jobs
        if job.id in incomplete
        for rule in job.rules.xfail
        if rule.name in rules and any(job.shards_under(rule))
    }
