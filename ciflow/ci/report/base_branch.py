"""What ran in the base branch's last run, and no longer does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ciflow.ci.plan.job import Job
from ciflow.ci.report.coverage import coverage_of, lost_coverage
from ciflow.ci.report.deleted_tests import Diff, not_deleted
from ciflow.ci.report.escaping import short_list
from ciflow.ci.report.model import JobRecord, JobReport, Problem, ProblemKind, Report
from ciflow.ci.report.node_ids import NodeId
from ciflow.core.coverage import FILE_NAME, Coverage
from ciflow.core.digests import digest_of
from ciflow.core.results import EXIT_CODE_ONLY, Status
from ciflow.core.rules import case_facts, last_match

_KEYS_THAT_SELECT_TESTS = ("args", "run", "junit")


@dataclass(frozen=True, kw_only=True)
class BaseRun:
    name: str
    records: Mapping[str, JobRecord]
    diff_since: Callable[[str], Diff | None]
    """From a commit to the checkout. None if git cannot tell."""


def record_what_ran(report: Report, jobs: Mapping[str, Job]) -> None:
    for found in report.jobs:
        if found.id in jobs and found.can_be_recorded:
            content = jobs[found.id].suite.digest_keys()
            report.records[found.id] = JobRecord(
                commit=found.commit,
                selection=digest_of([content.get(key) for key in _KEYS_THAT_SELECT_TESTS]),
                units=coverage_of(found),
            )


def check_against_base(
    report: Report, base: BaseRun, jobs: Mapping[str, Job], recorded: Coverage, folder: Path
) -> None:
    """`recorded` is from the coverage file. What was lost stays on record, so the next run is red too."""
    if new := report.records.keys() - base.records.keys():
        report.warnings.append(
            f"{base.name} has no complete results of {short_list(new)}, so tests that stopped running there "
            "go unnoticed until the base branch has run it"
        )
    reported = {(problem.job, problem.unit) for problem in report.problems}
    for found in report.jobs:
        if found.id not in report.records or found.id not in base.records:
            continue
        job, before, now = jobs[found.id], base.records[found.id], report.records[found.id]
        lost = lost_coverage(found, before.units, job.rules.skip)
        absent = _absent_tests(found, job, before, _new_test_names(report, base, jobs, job)) - lost.keys()
        diff = base.diff_since(before.commit) if before.commit and (lost or absent) else None
        if diff and job.id in recorded and any(Path(path).name == FILE_NAME for path in diff.removed):
            continue  # recording the coverage again accepts what was lost
        if absent and before.selection != now.selection:
            report.warnings.append(
                f"{job.id}: its suite's `args`, `run` or `junit` changed, and it no longer runs "
                f"{short_list(absent)}; check that this is intended"
            )
        elif absent and diff is None:
            report.warnings.append(
                f"{job.id}: the test runner no longer finds {short_list(absent)}, and git could not show "
                f"whether they were deleted since {base.name}; check that they were"
            )
        elif absent and diff:
            for test in not_deleted(absent, found.planned, diff, job.suite.python_folder(folder)):
                lost[test] = "ran before, but is no longer collected, although it was not deleted"
        report.problems += [
            Problem(job.id, ProblemKind.LOST, f"{lost[unit]} (compared with {base.name})", unit=unit)
            for unit in sorted(lost)
            if (job.id, unit) not in reported
        ]
        if lost:
            now.units = {unit: one for unit, one in now.units.items() if one.ran or unit in before.units}
            now.units |= {unit: before.units[unit] for unit in lost}
        if found.is_partial:
            now.units = before.units | now.units
    # This run says nothing of a job that it left out or that is incomplete.
    report.records = {job: one for job, one in base.records.items() if job in jobs} | report.records


def _absent_tests(found: JobReport, job: Job, before: JobRecord, new_names: set[str]) -> set[str]:
    """The project's own tests that are no longer listed, unless they were moved or a skip explains it."""
    if not job.suite.runs_own_tests:
        return set()
    listed = found.planned
    functions = {NodeId(test).function for test in listed}
    skipped = {result.case for result in found.with_status(Status.SKIP)}
    return {
        test
        for test in map(NodeId, before.units.keys() - listed)
        if before.units[test].ran
        and EXIT_CODE_ONLY not in test.parents
        and (test.name not in new_names or test.function in functions)
        and skipped.isdisjoint(test.parents)
        and not last_match(job.rules.skip, case_facts(test, None, None))
    }


def _new_test_names(report: Report, base: BaseRun, jobs: Mapping[str, Job], job: Job) -> set[str]:
    """The names of the tests that are new in this job or in another suite, to which one may have moved."""
    names: set[str] = set()
    for other, record in report.records.items():
        suite = jobs[other].suite
        if other == job.id or (suite.runs_own_tests and suite is not job.suite):
            known = base.records[other].units if other in base.records else {}
            names.update(
                NodeId(test).name for test, one in record.units.items() if one.ran and test not in known
            )
    return names
