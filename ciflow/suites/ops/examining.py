"""Putting a case to the oracle and its outcome to the judge, and checking that the checks could fail."""

from collections.abc import Iterator
from dataclasses import replace

from ciflow.spec.libraries import is_javascript
from ciflow.spec.results import CaseResult, case_facts
from ciflow.spec.rules import Tolerance, winner
from ciflow.suites.execution import Order
from ciflow.suites.judged import Examiner, Question
from ciflow.suites.ops.listing import Case, Listing, suite_of
from ciflow.truth.calls import Call, Computed, Outcome
from ciflow.truth.expected import Standard
from ciflow.truth.explain import explain
from ciflow.truth.fuzz.case import DrawnCase
from ciflow.truth.judge import judge
from ciflow.truth.vacuity import Sharpness

NOTHING_COMPARED = "no number was compared: only cases with an empty result were computed"


def standard_of(order: Order) -> Standard:
    webgpu = bool(order.job.backend and order.job.backend.is_webgpu)
    return Standard(webgpu=webgpu, arithmetic=suite_of(order).arithmetic)


def runs_kernels(order: Order) -> bool:
    """Whether its cases are WGSL kernels, of which a batch costs little more than one."""
    return standard_of(order).webgpu and not is_javascript(suite_of(order).library)


def examiner_for(order: Order, listing: Listing, verbose: bool = False) -> Examiner[Case]:
    standard, sharpness = standard_of(order), Sharpness()
    judged_sizes: list[int] = []

    def examine(case: Case, call: Call, rule: Tolerance | None) -> Question:
        expected = case.expected(call, standard).under(rule)

        def grade(outcome: Outcome, result: CaseResult) -> CaseResult:
            computed = outcome if isinstance(outcome, Computed) else None
            if computed:
                if not isinstance(case, DrawnCase):  # a few random cases may all be blunt; see fuzzing.py
                    sharpness.observe(call, expected)
                    judged_sizes.append(expected.values.size)
                tags = ["beyond-spec"] if expected.beyond_spec else None
                result = judge(call, expected, computed).onto(result, storage=computed.storage, tags=tags)
            if verbose:
                listing = list(explain(call, expected, computed))
                return replace(result, detail={**(result.detail or {}), "listing": listing})
            return result

        return Question(expected.form, grade)

    def problems() -> Iterator[str]:
        # The check is the unit's, so the sharp cases of a unit that is cut may all be in another shard.
        for case in listing.elsewhere:
            facts = case_facts(case.id, case.op, case.dtype)
            if sharpness.doubts(case.op, case.dtype) and not winner(order.job.rules.skip, facts):
                rule = winner(order.job.rules.tolerance, facts)
                sharpness.observe(call := case.call(), case.expected(call, standard).under(rule))
        yield from sharpness.problems()
        if 0 < len(judged_sizes) < len(listing.cases) and not any(judged_sizes):
            yield NOTHING_COMPARED

    return Examiner(examine, problems)
