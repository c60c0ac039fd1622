"""Finding when an op fails, from all of its cases in a shard."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ciflow.core.diagnosis.conditions import FailureCondition
from ciflow.core.results import FAILED, NOT_RUN, CaseResult, Status
from ciflow.kernels.cases.case import Case
from ciflow.kernels.diagnosis.conditions import condition_of, features_of
from ciflow.suites.shard import Execution

_MOST_DRAWN_ELEMENTS = 1 << 28
_CASE_ELEMENTS = 1 << 14
"""Drawing any case again costs about as much as drawing this many elements."""


def noting_conditions(
    execution: Execution, results: Iterable[CaseResult], cases: Sequence[Case]
) -> Iterator[CaseResult]:
    """A passing result says nothing of its inputs, so those of an op that fails are drawn again."""
    has_failed: dict[str, bool] = {}
    for result in results:
        if result.status is Status.PASS:
            has_failed[result.case] = False
        elif result.status in FAILED and not result.has(NOT_RUN):
            has_failed[result.case] = True
        yield result
    if any(has_failed.values()):
        execution.conditions += _conditions([case for case in cases if case.id in has_failed], has_failed)


def _conditions(cases: Sequence[Case], has_failed: Mapping[str, bool]) -> Iterator[FailureCondition]:
    failing_units = {case.unit for case in cases if has_failed[case.id]}
    by_op: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.unit in failing_units:
            by_op[case.op].append(case)
    elements_left = _MOST_DRAWN_ELEMENTS
    for op, own in by_op.items():
        cost = sum(_CASE_ELEMENTS + case.elements for case in own)
        if cost > elements_left or all(has_failed[case.id] for case in own):
            continue
        elements_left -= cost
        failing = [features_of(case.call()) for case in own if has_failed[case.id]]
        # An empty tensor launches no kernel, so its pass says nothing.
        calls = (case.call() for case in own if not has_failed[case.id])
        passing = [features_of(call) for call in calls if all(x.size for x in call.inputs)]
        if condition := condition_of(op, failing, passing):
            yield condition
