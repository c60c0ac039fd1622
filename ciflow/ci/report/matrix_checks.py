"""The checks of a report that need the matrix: lost coverage, unused rules, and a partial run."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from ciflow.ci.matrix.model import Matrix
from ciflow.ci.plan.job import Job
from ciflow.ci.plan.planner import PlanSelection, ops_left_out
from ciflow.ci.report.base_branch import BaseRun, check_against_base, record_what_ran
from ciflow.ci.report.coverage import check_coverage
from ciflow.ci.report.model import ProblemKind, Report
from ciflow.core.coverage import Coverage, read_coverage
from ciflow.core.results import Status
from ciflow.core.rules import Rule, case_facts, facts_of
from ciflow.core.units import ops_listed_by_name


def check_against_matrix(
    report: Report, matrix: Matrix, jobs: Collection[Job], base: BaseRun | None = None
) -> None:
    """`jobs` are those of the whole plan."""
    recorded = read_coverage(matrix.folder)
    if recorded is not None:
        check_coverage(report, recorded, {job.id: job.rules.skip for job in jobs})
    by_id: dict[str, Job] = {job.id: job for job in jobs}
    record_what_ran(report, by_id)
    ran_before = dict(recorded or {})
    if base:
        check_against_base(report, base, by_id, ran_before, matrix.folder)
        ran_before = {job: record.units for job, record in base.records.items()} | ran_before
    if not report.partial:
        report.warnings += [
            f"{rule.name} matches no collected test or case: correct its `case`, or remove the rule"
            for rule in _unused_rules(report, matrix, jobs, ran_before)
        ]


def check_selection(
    report: Report, matrix: Matrix, selection: PlanSelection, all_jobs: Sequence[Job], jobs: Sequence[Job]
) -> None:
    """`jobs` are those that the selection leaves of a flow's. A narrowed job says so in its own header."""
    if len(jobs) < len(all_jobs):
        report.partial |= {key: sorted(patterns) for key, patterns in selection.patterns().items()}
    if selection.touched and not selection.ops:
        report.untouched = ops_left_out(all_jobs, jobs)
    ran = {unit.op for job in report.jobs for unit in job.ran}
    skipped = {result.op for _, result in report.with_status(Status.SKIP)}
    checked_by_a_job = {op for job in report.jobs for op in job.named_ops}
    incomplete = report.incomplete_jobs
    for op in sorted(ops_listed_by_name(selection.ops, matrix.ops) - ran - skipped - checked_by_a_job):
        if not any(op in job.ops or job.suite.has_fixtures for job in jobs if job.id in incomplete):
            detail = (
                f"no case of {op} ran: --op lists it, but no suite that this workflow runs has it in `ops`"
            )
            report.add_problem(None, ProblemKind.CHECK, detail)


def _unused_rules(
    report: Report, matrix: Matrix, jobs: Collection[Job], ran_before: Coverage
) -> Iterator[Rule]:
    """A rule is judged only if each suite that it may apply to has a complete job in the report."""
    complete = {job.id: job for job in report.jobs if job.is_complete}
    used = {result.rule for job in report.jobs for result in job.notable}
    for rule in matrix.rules.all():
        if "case" not in rule.selectors or rule.name in used:
            continue
        affected = [job for job in jobs if any(job.shards_under(rule))]
        here = [job for job in affected if job.id in complete]
        has_every_suite = {job.suite_name for job in here} == {job.suite_name for job in affected}
        # Which cases an ops job has depends on its depth, so its shards check rules against the catalogue.
        if not has_every_suite or all(job.suite.tests_catalogue for job in here):
            continue
        now = (facts_of(result) for job in here for result in complete[job.id].results())
        before = (case_facts(test, None, None) for job in here for test in ran_before.get(job.id, ()))
        if not any(map(rule.matches, chain(now, before))):
            yield rule
