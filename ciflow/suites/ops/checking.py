"""Putting a case to the oracle and its outcome to the judge, and checking that the checks could fail."""

from collections.abc import Iterator
from dataclasses import replace

from ciflow.spec.libraries import is_javascript, is_shipped
from ciflow.spec.results import CaseResult, Status, case_facts
from ciflow.spec.rules import Tolerance, winner
from ciflow.suites.execution import ShardOptions
from ciflow.suites.judged import Check, Checker
from ciflow.suites.ops.listing import Case, Listing, suite_of
from ciflow.truth.calls import Call, Computed, NotComputed, Outcome
from ciflow.truth.expected import Precision
from ciflow.truth.explain import explain
from ciflow.truth.fuzz.case import DrawnCase
from ciflow.truth.judge import judge
from ciflow.truth.vacuity import VacuityTracker

NOTHING_COMPARED = "no number was compared: only cases with an empty result were computed"


def precision_of(options: ShardOptions) -> Precision:
    webgpu = bool(options.job.backend and options.job.backend.is_webgpu)
    return Precision(webgpu=webgpu, arithmetic=suite_of(options).arithmetic)


def runs_kernels(options: ShardOptions) -> bool:
    """Whether its cases are WGSL kernels, of which a batch costs little more than one."""
    return precision_of(options).webgpu and not is_javascript(suite_of(options).library)


def checker_for(options: ShardOptions, listing: Listing, verbose: bool = False) -> Checker[Case]:
    precision, vacuity = precision_of(options), VacuityTracker()
    judged_sizes: list[int] = []

    def prepare(case: Case, call: Call, rule: Tolerance | None) -> Check | NotComputed:
        if call.own and is_shipped(library := suite_of(options).library):
            return NotComputed(Status.SKIP, f"the library {library} has only the catalogue's ops")
        expected = case.expected(call, precision).under(rule)

        def grade(outcome: Outcome, result: CaseResult) -> CaseResult:
            computed = outcome if isinstance(outcome, Computed) else None
            if computed:
                if not isinstance(case, DrawnCase):  # a few random cases may all be blunt; see fuzzing.py
                    vacuity.observe(call, expected)
                    judged_sizes.append(expected.values.size)
                tags = ["beyond-spec"] if expected.beyond_spec else None
                result = judge(call, expected, computed).onto(result, storage=computed.storage, tags=tags)
            if verbose:
                listing = list(explain(call, expected, computed))
                return replace(result, detail={**(result.detail or {}), "listing": listing})
            return result

        return Check(expected.specs, grade)

    def problems() -> Iterator[str]:
        # The check is the unit's, so the sharp cases of a unit that is cut may all be in another shard.
        for case in listing.elsewhere:
            facts = case_facts(case.id, case.op, case.dtype)
            if vacuity.doubts(case.op, case.dtype) and not winner(options.job.rules.skip, facts):
                rule = winner(options.job.rules.tolerance, facts)
                vacuity.observe(call := case.call(), case.expected(call, precision).under(rule))
        yield from vacuity.problems()
        if 0 < len(judged_sizes) < len(listing.cases) and not any(judged_sizes):
            yield NOTHING_COMPARED

    return Checker(prepare, problems)
