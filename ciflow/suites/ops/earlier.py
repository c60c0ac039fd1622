"""Finding the earlier calls that trigger a failure, as when the key of a kernel cache lacks something."""

import shlex
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ciflow.ci.report.causes import example_order, symptom
from ciflow.core.ids import CaseId, Unit
from ciflow.core.results import CRASHED, FAILED, CaseResult
from ciflow.kernels.cases.case import Case
from ciflow.suites.runner import CaseRunner

SEARCH_SECONDS = 90
_MOST_CRASHES_RERUN = 2


class TriggerSearch:
    """Each try restarts the library."""

    def __init__(self, runner: CaseRunner, deadline: float) -> None:
        self._runner, self._deadline = runner, deadline

    def triggers_of(self, case: Case, groups: Iterable[Sequence[Case]]) -> Sequence[Case] | None:
        """Bisects the first of the groups after which the case fails.

        Returns None if it fails alone, and no cases if it never fails again.
        """
        if self.failing([case]):
            return None
        suspects = next((group for group in groups if group and self._fails_after(group, case)), ())
        while len(suspects) > 1 and not self.is_out_of_time:
            halves = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            half = next((half for half in halves if self._fails_after(half, case)), None)
            if half is None:
                break
            suspects = half
        return suspects

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def failing(self, cases: Sequence[Case]) -> set[CaseId]:
        self._runner.supervisor.renew()
        return {case.id for case, result in self._runner.run_once(cases) if result.status in FAILED}

    def _fails_after(self, earlier: Sequence[Case], case: Case) -> bool:
        return case.id in self.failing([*earlier, case])


def failing_after(
    result: CaseResult, earlier: Sequence[CaseId | Unit], is_confirmed: bool = True
) -> CaseResult:
    """A unit in `earlier` stands for its cases."""
    repro = _repro_after(result, earlier)
    if not is_confirmed:
        return replace(result, reason=f"{result.reason}; it may depend on earlier calls", repro=repro)
    found = f"fails after {', '.join(earlier)}" if earlier else "no earlier call was found to make it fail"
    return replace(result, reason=f"{result.reason}; it passes alone, and {found}", repro=repro)


def _repro_after(result: CaseResult, earlier: Sequence[CaseId | Unit]) -> str:
    return " ".join([str(result.repro), *(f"--after {shlex.quote(name)}" for name in earlier)])


def add_earlier_calls(failures: dict[CaseId, CaseResult], cases: Sequence[Case], runner: CaseRunner) -> None:
    """Gives each of a shard's failures that needs an earlier call a command that repeats it."""
    search = TriggerSearch(runner, time.monotonic() + SEARCH_SECONDS)
    _add_triggers(failures, cases, search)
    _add_crash_triggers(failures, cases, search)


def _add_crash_triggers(
    failures: dict[CaseId, CaseResult], cases: Sequence[Case], search: TriggerSearch
) -> None:
    """A write out of bounds often crashes a later case. Only the examples that a report shows are rerun."""
    crashes = {name: result for name, result in failures.items() if result.has(CRASHED)}
    examples: dict[str, CaseResult] = {}
    for result in sorted(crashes.values(), key=example_order):
        examples.setdefault(symptom(result), result)
    rerun = {result.id for result in list(examples.values())[:_MOST_CRASHES_RERUN]}
    restart = 0
    for place, case in enumerate(cases):
        if case.id not in crashes:
            continue
        since_restart, restart = cases[restart:place], place + 1
        if case.id in rerun and since_restart:
            found = search.triggers_of(case, [since_restart])
            if found is not None:
                failures[case.id] = _crashing_after(crashes[case.id], _names(found))


def _crashing_after(result: CaseResult, earlier: Sequence[CaseId | Unit]) -> CaseResult:
    found = f"it fails after {', '.join(earlier)}" if earlier else "none was found to do so again"
    reason = f"{result.reason}\nit does not crash alone, so an earlier case may have caused it; {found}"
    return replace(result, reason=reason, repro=_repro_after(result, earlier))


def _add_triggers(failures: dict[CaseId, CaseResult], cases: Sequence[Case], search: TriggerSearch) -> None:
    answered = {name for name, result in failures.items() if not result.has(CRASHED)}
    failed = {place: case for place, case in enumerate(cases) if case.id in answered}
    if not failed:
        return
    # Most runs need only this one restart. If failures come from a cache, one now fills it, and passes.
    failed_again = search.failing(list(failed.values())[::-1])
    if len(failed_again) == len(failed):
        return
    stateful_ops = {case.op for case in failed.values() if case.id not in failed_again}
    triggers: dict[CaseId, Case] = {}
    for place, case in sorted(failed.items(), key=lambda item: item[1].id in failed_again):
        earlier = cases[:place]
        same_op = [one for one in earlier if one.op == case.op]
        if search.is_out_of_time:
            if case.op in stateful_ops:
                units = _units([*triggers.values(), *same_op, case])
                failures[case.id] = failing_after(failures[case.id], units, is_confirmed=False)
            continue
        known = [one for one in earlier if one.id in triggers]
        found = search.triggers_of(case, [known, same_op, earlier if len(earlier) > len(same_op) else []])
        if found is not None:
            failures[case.id] = failing_after(failures[case.id], _names(found))
            triggers |= {one.id: one for one in found[:1]}


def _names(cases: Sequence[Case]) -> Sequence[CaseId | Unit]:
    return [cases[0].id] if len(cases) == 1 else _units(cases)


def _units(cases: Iterable[Case]) -> list[Unit]:
    return list(dict.fromkeys(case.unit for case in cases))
