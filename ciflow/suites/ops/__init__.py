"""Suites of kind `ops`: catalogue cases and fixtures, through a backend, before the judge."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from ciflow.spec.results import CaseResult, case_facts
from ciflow.spec.rules import Tolerance, winner
from ciflow.suites.execution import Execution, Order
from ciflow.suites.judged import Examiner, Question, open_judged
from ciflow.suites.ops.listing import Case, case_by_id, list_cases, rules_without_cases, suite_of
from ciflow.truth.calls import Call, Computed, Outcome
from ciflow.truth.expected import Standard
from ciflow.truth.explain import explain
from ciflow.truth.judge import judge
from ciflow.truth.vacuity import Sharpness

_log = logging.getLogger(__name__)


@contextmanager
def open_shard(order: Order) -> Iterator[Execution]:
    listing = list_cases(order)
    for rule in rules_without_cases(order):
        _log.warning("warning: the `case` of %s matches no case; ids look like add/f32/size-65", rule.name)
    with _open_cases(order, listing.cases, listing.elsewhere) as execution:
        execution.collection = listing.collection
        yield execution


def open_case(order: Order, case_id: str) -> AbstractContextManager[Execution]:
    """One case, whose result lays it out in its detail."""
    return _open_cases(order, [case_by_id(order, case_id)], verbose=True)


def _open_cases(
    order: Order, cases: Sequence[Case], elsewhere: Sequence[Case] = (), verbose: bool = False
) -> AbstractContextManager[Execution]:
    webgpu = bool(order.job.backend and order.job.backend.is_webgpu)
    standard = Standard(webgpu=webgpu, arithmetic=suite_of(order).arithmetic)
    sharpness = Sharpness()
    judged_sizes: list[int] = []

    def examine(case: Case, call: Call, rule: Tolerance | None) -> Question:
        expected = case.expected(call, standard).under(rule)

        def grade(outcome: Outcome, result: CaseResult) -> CaseResult:
            computed = outcome if isinstance(outcome, Computed) else None
            if computed:
                sharpness.observe(call, expected)
                judged_sizes.append(expected.values.size)
                tags = ["beyond-spec"] if expected.beyond_spec else None
                result = replace(
                    judge(call, expected, computed).onto(result), storage=computed.storage, tags=tags
                )
            return (
                replace(result, detail={"listing": list(explain(call, expected, computed))})
                if verbose
                else result
            )

        return Question(expected.form, grade)

    def problems() -> Iterator[str]:
        # The check is the unit's, so the sharp cases of a unit that is cut may all be in another shard.
        for case in elsewhere:
            facts = case_facts(case.id, case.op, case.dtype)
            if sharpness.doubts(case.op, case.dtype) and not winner(order.job.rules.skip, facts):
                rule = winner(order.job.rules.tolerance, facts)
                sharpness.observe(call := case.call(), case.expected(call, standard).under(rule))
        yield from sharpness.problems()
        if 0 < len(judged_sizes) < len(cases) and not any(judged_sizes):
            yield "no number was compared: only cases with an empty result were computed"

    return open_judged(order, [case.id for case in cases], cases, Examiner(examine, problems))
