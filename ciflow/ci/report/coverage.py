"""What a complete job did not run: an op listed by name, a dtype, or what the coverage file says ran."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ciflow.ci.report.escaping import one_line, short_list
from ciflow.ci.report.model import JobReport, Problem, ProblemKind, Report
from ciflow.ci.report.node_ids import NodeId
from ciflow.core.coverage import FILE_NAME, Coverage, UnitCoverage
from ciflow.core.names import counted
from ciflow.core.results import NOT_RUN, CaseResult, Status
from ciflow.core.rules import Rule, case_facts, last_match


def check_skips(report: Report, job: JobReport) -> None:
    """The checks that need no earlier run."""
    skips = job.with_status(Status.SKIP)
    by_op, by_dtype = defaultdict(list), defaultdict(list)
    for skip in job.unexplained_skips():
        by_op[skip.op].append(skip)
        by_dtype[skip.dtype].append(skip)
    skipped_by_rule = {skip.op for skip in skips} - by_op.keys()
    ops_by_reason = defaultdict(list)
    for op in sorted(job.named_ops - {unit.op for unit in job.ran} - skipped_by_rule):
        why = _all_skipped(by_op[op]) if op in by_op else "there is none for the chosen dtypes or fixtures"
        ops_by_reason[why].append(op)
    for why, ops in ops_by_reason.items():
        them = "it" if len(ops) == 1 else "them"
        detail = (
            f"no case of {', '.join(ops)} ran, although `ops` or --op lists {them}: {why}. "
            f"Make {them} run, take {them} off the list, or add a [[skip]] rule with a reason"
        )
        report.add_problem(job.id, ProblemKind.CHECK, detail)
    for dtype in sorted(filter(None, by_dtype.keys() - {unit.dtype for unit in job.ran})):
        report.skipped_dtypes.add(dtype)
        report.warnings.append(
            f"{job.id}: no {dtype} case ran: {_all_skipped(by_dtype[dtype])}; if that is intended, add a "
            "[[skip]] rule"
        )
    if abandoned := [skip for skip in skips if skip.has(NOT_RUN)]:
        report.warnings.append(
            f"{job.id}: because of an earlier failure, {counted(len(abandoned), 'case')} under an xfail rule "
            f"never ran, and so count as skipped: {short_list({skip.id.unit for skip in abandoned})}"
        )


def coverage_of(job: JobReport) -> dict[str, UnitCoverage]:
    skips = _skips_by_unit(job)
    ran: dict[str, int] = {unit: count for unit, count in job.ran.items() if count}
    return {
        unit: UnitCoverage(ran.get(unit, 0), len(skips.get(unit, ()))) for unit in ran.keys() | skips.keys()
    }


def check_coverage(report: Report, recorded: Coverage, skip_rules: Mapping[str, Sequence[Rule]]) -> None:
    """`skip_rules` has the rules of each job of the matrix."""
    for job in report.jobs:
        if not job.is_complete or job.id not in skip_rules:
            continue
        if job.id not in recorded:
            report.warnings.append(
                f"{job.id}: {FILE_NAME} has no entry for this job, so new skips go unnoticed; run "
                "`ciflow coverage` on these results, and commit the file"
            )
            continue
        lost = lost_coverage(job, recorded[job.id], skip_rules[job.id])
        report.problems += [Problem(job.id, ProblemKind.LOST, lost[unit], unit=unit) for unit in sorted(lost)]
        if job.has_excused_exit and (absent := recorded[job.id].keys() - job.planned - lost.keys()):
            report.warnings.append(
                f"{job.id}: the test runner no longer reports {short_list(absent)}, and may have stopped at "
                "an expected failure; turn its fail-fast off, or run `ciflow coverage` if they were deleted"
            )


def lost_coverage(
    job: JobReport, before: Mapping[str, UnitCoverage], rules: Sequence[Rule]
) -> dict[str, str]:
    """Each unit or test that has lost cases to a skip, with a description of the loss."""
    skips = _skips_by_unit(job)
    ran_now: dict[str, int] = dict(job.ran.items())
    listed = ran_now.keys() | {result.id.unit for result in job.notable}
    # A file that skips on import, or a test that is left with no parameters, is one skip for many tests.
    new_skips = {test: found[0] for test, found in skips.items() if test not in before and not found[0].op}
    running = {NodeId(test).function for test in ran_now}
    for test, skip in list(new_skips.items()):
        if NodeId(test).function not in running:
            new_skips[NodeId(test).function] = skip
    lost = {}
    for unit, was in before.items():
        ran, unit_skips = ran_now.get(unit, 0), skips.get(unit, [])
        if ran >= was.ran:
            continue
        if unit_skips and not ran:
            lost[unit] = f"ran before, and now does not: {_skip_summary(unit_skips)}"
        elif len(unit_skips) > was.skipped:
            lost[unit] = f"ran {was.ran:,} cases before, and now only {ran:,}: {_skip_summary(unit_skips)}"
        elif unit not in listed:
            parent = next((new_skips[name] for name in NodeId(unit).parents if name in new_skips), None)
            if parent and not last_match(rules, case_facts(unit, None, None)):
                lost[unit] = f"ran before, and now {parent.case} is skipped: {one_line(parent.reason or '')}"
    return lost


def _skips_by_unit(job: JobReport) -> dict[str, list[CaseResult]]:
    """Fuzzed cases are left out, since they differ from run to run."""
    found: dict[str, list[CaseResult]] = {}
    for skip in job.unexplained_skips():
        if not skip.id.is_fuzzed:
            found.setdefault(skip.id.unit, []).append(skip)
    return found


def _skip_summary(skips: Sequence[CaseResult]) -> str:
    return f"{len(skips):,} skipped ({_commonest_reason(skips)})"


def _all_skipped(skips: Sequence[CaseResult]) -> str:
    """It has no count, so that ops and jobs with the same reason share one message."""
    return f"all were skipped ({_commonest_reason(skips)})"


def _commonest_reason(skips: Sequence[CaseResult]) -> str:
    [(reason, _)] = Counter(skip.reason or "no reason given" for skip in skips).most_common(1)
    return one_line(reason)
