"""Running a shard's failures again, to learn more about them. No verdict changes."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from ciflow.ci.report.causes import by_cause
from ciflow.core.diagnosis.causes import RACES, CauseKind, LikelyCause
from ciflow.core.errors import CiflowError
from ciflow.core.ids import CaseId
from ciflow.core.results import CRASHED, CaseResult, Status
from ciflow.kernels.cases.case import Case, CaseSource
from ciflow.kernels.diagnosis.probing import Probe, Sample
from ciflow.kernels.diagnosis.repairs import RepairSearch, Trial
from ciflow.kernels.numerics.calls import Call, ExampleCall
from ciflow.kernels.numerics.expected import Expected
from ciflow.kernels.runner.judging import matching_rule
from ciflow.suites.ops.checking import precision_of, runs_wgsl_kernels
from ciflow.suites.ops.earlier import add_earlier_calls
from ciflow.suites.ops.table import OpsSuite
from ciflow.suites.runner import CaseRunner, target_of
from ciflow.suites.shard import ShardOptions

_MOST_RACES = 30
_MOST_RACES_OF_AN_OP = 3
_REPEATS = 4
_MOST_ELEMENTS = 1 << 20
_MOST_CONFIRMING_ELEMENTS = 1 << 16
_CONFIRMING = 6
"""How many other failures must agree with a change to the call."""
_CONFIRMING_AN_EDIT = 48
"""How many other failures, and how many passes, an edit is tried on."""
_LEAST_TRIALS = 4
_PROBING_SECONDS = 10

_LIKE_A_RACE = (None, CauseKind.TAIL_DROPPED, CauseKind.HEAD_DROPPED, CauseKind.ZEROS, CauseKind.MISREAD)
"""Stale values may pass for these."""
_UNEXPLAINED = (None, CauseKind.MISREAD, CauseKind.REORDERED)
_SYMPTOMS = (
    *_LIKE_A_RACE,
    *(CauseKind.UNWRITTEN, CauseKind.UNCHANGED, CauseKind.SHIFTED, CauseKind.REORDERED),
    *(CauseKind.NEGATED, CauseKind.FACTOR, CauseKind.OFFSET),
)
"""They say what goes wrong, and not what brings it about."""


def with_reruns(
    results: Iterable[CaseResult], cases: Sequence[Case], runner: CaseRunner, options: ShardOptions[OpsSuite]
) -> Iterator[CaseResult]:
    """The results of `cases`. Failures come last, after they have been run again."""
    is_wgsl = runs_wgsl_kernels(options)
    failures: dict[CaseId, CaseResult] = {}
    passes: set[str] = set()
    try:
        for result in results:
            # Each try of a hang would take as long again, and WGSL kernels keep no state.
            may_need_earlier_call = not is_wgsl and (result.has(CRASHED) or result.traceback)
            if runner.rules.is_unexpected(result) and (result.status is Status.FAIL or may_need_earlier_call):
                failures[result.id] = result
                continue
            if result.status is Status.PASS:
                passes.add(result.case)
            yield result
        if failures:
            _Reruns(failures, passes, cases, runner, options).run(is_wgsl)
    except (Exception, KeyboardInterrupt, SystemExit):
        yield from failures.values()
        raise
    yield from failures.values()


class _Reruns:
    """It adds what it learns to `failures`."""

    def __init__(
        self,
        failures: dict[CaseId, CaseResult],
        passes: set[str],
        cases: Sequence[Case],
        runner: CaseRunner,
        options: ShardOptions[OpsSuite],
    ) -> None:
        self._failures, self._runner, self._options = failures, runner, options
        self._cases = {case.id: case for case in cases}
        self._passing = [case for case in cases if case.id in passes]
        self._first_results = dict(failures)

    def run(self, is_wgsl: bool) -> None:
        # One case is a `repro`, whose user may be reading what each call prints.
        is_shard = len(self._cases) > 1
        if is_wgsl:
            with closing(RepairSearch(target_of(self._options), self._runner.supervisor.adapter)) as search:
                self._add_barriers(search)
                if not self._options.on_failure:  # a watch must answer at once
                    self._add_slips(search)
        else:
            if is_shard:
                add_earlier_calls(self._failures, list(self._cases.values()), self._runner)
            self._add_unstable()
        if is_shard:
            with suppress(CiflowError):  # a changed call may have cost the library its device
                self._add_passing_changes()

    def _add_barriers(self, search: RepairSearch) -> None:
        for case in self._like_races():
            if cause := search.missing_barrier(self._trial(case)):
                self._note(case, cause=cause)

    def _add_unstable(self) -> None:
        for case in self._like_races():
            # The first call may only fill a cache.
            _first, *later = (result for _, result in self._runner.run_once([case] * _REPEATS))
            has_answered = all(result.status in (Status.PASS, Status.FAIL) for result in later)
            if has_answered and len({result.reason for result in later}) > 1:
                self._note(case, cause=LikelyCause(CauseKind.UNSTABLE))

    def _add_slips(self, search: RepairSearch) -> None:
        for example, others in self._examples(_UNEXPLAINED):
            passing = [case for case in self._passing if case.op == example.op]
            tried = [example, *_some(others, _CONFIRMING_AN_EDIT), *_some(passing, _CONFIRMING_AN_EDIT)]
            has_wrong_values = self._failures[example.id].diagnosis.where is not None
            if not (has_wrong_values and search.slips_left and len(tried) >= _LEAST_TRIALS):
                continue
            if cause := search.slip([self._trial(case) for case in tried]):
                self._note(example, cause=cause)

    def _add_passing_changes(self) -> None:
        deadline = time.monotonic() + _PROBING_SECONDS
        for example, others in self._examples(_SYMPTOMS):
            if time.monotonic() > deadline:
                return
            confirming = _some(others, _CONFIRMING)
            samples = {case: one for case in [example, *confirming] if (one := self._sample(case))}
            # The smallest case may be a corner in which no change helps.
            diagnosis = self._failures[example.id].diagnosis
            says_little = not (diagnosis.cause or (diagnosis.where and diagnosis.where.is_local))
            for case in [example, *confirming[-1:]] if says_little else [example]:
                if case in samples and self._probe(case, samples, deadline):
                    break

    def _probe(self, case: Case, samples: Mapping[Case, Sample], deadline: float) -> bool:
        others = [sample for other, sample in samples.items() if other is not case]
        changes = Probe(self._runner.supervisor, samples[case], deadline).passing_changes(others)
        self._runner.supervisor.forget_crashes()
        if changes:
            self._note(case, passes=changes)
        return bool(changes)

    def _like_races(self) -> list[Case]:
        of_op: Counter[str | None] = Counter()
        suspects = []
        for result in self._failures.values():
            has_room = of_op[result.op] < _MOST_RACES_OF_AN_OP
            if has_room and result.diagnosis.where and _is_open(result, _LIKE_A_RACE):
                of_op[result.op] += 1
                suspects.append(self._cases[result.id])
        return suspects[:_MOST_RACES]

    def _examples(self, kinds: Sequence[CauseKind | None]) -> Iterator[tuple[Case, list[Case]]]:
        """The failures that a report will show, each with the others like it. None is of an unsteady op."""
        results = list(self._failures.values())
        settled = {
            result.op
            for result in results
            if _kind_of(result) in (*RACES, CauseKind.SLIP)
            or result.repro != self._first_results[result.id].repro
        }
        for example, *others in by_cause(one for one in results if one.op not in settled):
            if _is_open(example, kinds):
                yield self._cases[example.id], [self._cases[one.id] for one in others]

    def _sample(self, case: Case) -> Sample | None:
        """None if it has no reference, has arguments beyond its call, or follows another call."""

        def expect(call: Call) -> Expected | None:
            return None if matching_rule(self._runner.rules.skip, case, call) else self._expected(case, call)

        call = case.call()
        is_fixed = case.source is CaseSource.FIXTURE or isinstance(call, ExampleCall) or call.repeated
        return None if is_fixed or case.after else Sample(call, expect)

    def _trial(self, case: Case) -> Trial:
        call = case.call()
        return call, self._expected(case, call)

    def _expected(self, case: Case, call: Call) -> Expected:
        precision = precision_of(self._options, self._runner.supervisor.adapter.gpu)
        rule = matching_rule(self._runner.rules.tolerance, case, call)
        return case.expected(call, precision).with_tolerance(rule)

    def _note(self, case: Case, **parts: Any) -> None:
        result = self._failures[case.id]
        self._failures[case.id] = replace(
            result, detail=replace(result.diagnosis, **parts).added_to(result.detail)
        )


def _kind_of(result: CaseResult) -> CauseKind | None:
    cause = result.diagnosis.cause
    return cause.kind if cause else None


def _is_open(result: CaseResult, kinds: Sequence[CauseKind | None]) -> bool:
    is_small = (result.elements or 0) <= _MOST_ELEMENTS
    return result.status is Status.FAIL and is_small and _kind_of(result) in kinds


def _some(cases: Sequence[Case], count: int) -> list[Case]:
    """Small ones, from all over the list."""
    small = [case for case in cases if 0 < case.elements <= _MOST_CONFIRMING_ELEMENTS]
    return small if len(small) <= count else [small[n * len(small) // count] for n in range(count)]
