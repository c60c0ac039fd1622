"""Triage of fuzzed failures: each distinct bug is shrunk once, recorded as a case, and saved as a fixture."""

import hashlib
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ciflow.core.files import replace_file
from ciflow.core.fuzzing import SHRINKING_MINUTES, Checksum
from ciflow.core.ids import SHRUNK, CaseId
from ciflow.core.ops import REQUIRED
from ciflow.core.results import FAILED, NOT_RUN, CaseResult, Status
from ciflow.kernels.cases.case import Case
from ciflow.kernels.cases.export import one_fixture_text
from ciflow.kernels.cases.fuzzed import FuzzedCase
from ciflow.kernels.cases.shrinking import OutOfTime, shrink
from ciflow.kernels.cases.shrunk import shrunk_case
from ciflow.kernels.numerics.calls import Call
from ciflow.suites.ops.checking import precision_of, runs_wgsl_kernels
from ciflow.suites.ops.earlier import SEARCH_SECONDS, TriggerSearch, failing_after
from ciflow.suites.ops.table import OpsSuite
from ciflow.suites.runner import CaseRunner
from ciflow.suites.shard import ShardOptions, cannot_write

_FIXTURES_FOLDER = "fixtures"
_SECONDS_PER_FAULT = 20
_SECONDS_WITHOUT_DEADLINE = 600
_CANDIDATES_AT_ONCE = 24
_MOST_FAULTS_PER_SYMPTOM = 3
_LONGEST_ID = 6000
"""Windows takes 8,191 characters in a command."""
_MOST_SAVED_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class _Fault:
    shrunk: CaseId | None = None
    """None if it could not be shrunk."""
    traits: frozenset[str] = frozenset()
    elements: int = 0
    """A call needs these traits and this many elements to show it."""

    def explains(self, call: Call) -> bool:
        return self.shrunk is not None and call.elements >= self.elements and self.traits <= _traits(call)


class Triage:
    def __init__(
        self,
        options: ShardOptions[OpsSuite],
        runner: CaseRunner,
        checksum: Checksum,
        fuzzing_deadline: float,
        earlier_cases: Callable[[FuzzedCase], Sequence[FuzzedCase]],
        accepts: Callable[[Case, Call], bool],
    ) -> None:
        """`accepts` says whether a call of a case's unit meets `fuzz_when`."""
        self._options, self._runner, self._checksum = options, runner, checksum
        self._earlier_cases, self._accepts = earlier_cases, accepts
        self._deadline = fuzzing_deadline + 60 * SHRINKING_MINUTES
        self._seconds_left = _SECONDS_WITHOUT_DEADLINE if math.isinf(fuzzing_deadline) else math.inf
        self._known: dict[tuple[str, ...], list[_Fault]] = defaultdict(list)
        self._recorded: set[CaseId] = set()

    def results(self, failures: Iterable[tuple[FuzzedCase, CaseResult]]) -> Iterator[CaseResult]:
        """Each result names the shrunk case that it duplicates, after that case's result if it is new."""
        smallest_first = sorted(failures, key=lambda failure: failure[1].elements or math.inf)
        for case, result in smallest_first:
            if result.status not in FAILED or result.has(NOT_RUN):
                yield result
                continue
            call, known = case.call(), self._known[case.unit, *_symptom(result)]
            fault = next((fault for fault in known if fault.explains(call)), None)
            if fault is None and len(known) < _MOST_FAULTS_PER_SYMPTOM:
                fault, results = self._investigate(case, call, result)
                known.append(fault)
                *new, result = results
                yield from new
            shrunk = fault.shrunk if fault else next((one.shrunk for one in known if one.shrunk), None)
            yield _with_detail(result, "shrunk", shrunk) if shrunk else result

    def _investigate(
        self, case: FuzzedCase, call: Call, result: CaseResult
    ) -> tuple[_Fault, list[CaseResult]]:
        """The fault, and the results to record, of which the last is the case's own."""
        if trigger := self._trigger_of(case, call):
            return _Fault(), [failing_after(result, [trigger.id])]
        found = self._shrink(case, call, result)
        if found is None:
            return _Fault(), [self._saved(case, result)]
        small, small_result = found
        if len(small.id) > _LONGEST_ID:
            return _Fault(), [self._saved(small, result)]
        fault = _Fault(small.id, _traits(small.call()), small.elements)
        if small.id in self._recorded:
            return fault, [result]
        self._recorded.add(small.id)
        self._checksum.add(small.id)
        return fault, [
            self._saved(small, _with_detail(small_result.tagged("shrunk"), "from", case.id)),
            result,
        ]

    @contextmanager
    def _time_limit(self, seconds: float) -> Iterator[float]:
        """Gives the deadline of one search, and takes its time off the total."""
        began = time.monotonic()
        yield min(self._deadline, began + min(seconds, self._seconds_left))
        self._seconds_left -= time.monotonic() - began

    def _trigger_of(self, case: FuzzedCase, call: Call) -> Case | None:
        """The one earlier case without which this one passes. Cases of the same shape are tried first."""

        def groups() -> Iterator[Sequence[Case]]:
            earlier = self._earlier_cases(case)
            yield [one for one in earlier if tuple(one.draw().spec.shapes[0]) == call.inputs[0].shape]
            yield earlier

        with self._time_limit(SEARCH_SECONDS) as deadline:
            search = TriggerSearch(self._runner, deadline)
            if runs_wgsl_kernels(self._options) or search.is_out_of_time:
                return None
            triggers = search.triggers_of(case, groups())
        return triggers[0] if triggers and len(triggers) == 1 else None

    def _shrink(self, case: FuzzedCase, call: Call, result: CaseResult) -> tuple[Case, CaseResult] | None:
        """None if the failure does not reproduce, or there is no time to try."""
        symptom = _symptom(result)
        smallest: tuple[Case, CaseResult] | None = None

        def first_failing(calls: Sequence[Call]) -> int | None:
            nonlocal smallest
            if time.monotonic() > deadline:
                raise OutOfTime
            candidates = {n: shrunk_case(one) for n, one in enumerate(calls) if self._accepts(case, one)}
            self._runner.supervisor.forget_crashes()
            results = dict(self._runner.run_once(candidates.values()))
            for place, candidate in candidates.items():
                if _symptom(results[candidate]) == symptom:
                    smallest = candidate, results[candidate]
                    return place
            return None

        # An error may be a crash, and each candidate that is tried in vain then costs a restart.
        is_cheap = runs_wgsl_kernels(self._options) and result.status is Status.FAIL
        with self._time_limit(_SECONDS_PER_FAULT) as deadline:
            worst = (result.detail or {}).get("index")
            shrink(case, call, worst, first_failing, _CANDIDATES_AT_ONCE if is_cheap else 1)
        self._runner.supervisor.forget_crashes()
        return smallest

    def _saved(self, case: Case, result: CaseResult) -> CaseResult:
        call = case.call()
        if call.elements > _MOST_SAVED_ELEMENTS or case.is_gradient:
            return result
        name = f"{SHRUNK}{hashlib.sha256(case.id.encode()).hexdigest()[:8]}"
        # Machines and tolerances may differ, and their results are downloaded into one folder.
        file = f"{_FIXTURES_FOLDER}/{self._options.job.id}/{case.op}-{case.dtype}-{name}.json"
        text = one_fixture_text(
            name, call, case.expected(call, precision_of(self._options, self._runner.supervisor.adapter.gpu))
        )
        path = self._options.out / file
        try:
            replace_file(path, text)
        except OSError as error:
            raise cannot_write(path, error) from error
        return _with_detail(result, "fixture", file)


def _with_detail(result: CaseResult, key: str, value: str) -> CaseResult:
    return replace(result, detail={**(result.detail or {}), key: value})


def _symptom(result: CaseResult) -> tuple[str, str]:
    """How a failure shows, without anything that depends on the shapes and the values."""
    if result.detail and "got" in result.detail:
        return result.status, "a wrong number" if math.isfinite(float(result.detail["got"])) else "not finite"
    return result.status, re.sub(r"[-+]?[0-9][0-9a-fx.,]*|[\s\[\](),]", "", result.reason or "")[:200]


def _traits(call: Call) -> frozenset[str]:
    """How a call differs from the simplest call of its op."""
    defaults = call.signature.attrs
    # Choosing a dimension or a window is no trait: every call does.
    traits = {
        key
        for key, value in call.attrs.items()
        if defaults[key] is not REQUIRED and key != "dim" and set(_items(value)) != {defaults[key]}
    }
    others = {
        "views": call.layouts,
        "twice": call.twice,
        "forward": not call.backward,
        "backward": call.backward,
        "empty": any(tensor.size == 0 for tensor in call.inputs),
        "broadcast": call.signature.elementwise and len({tensor.shape for tensor in call.inputs}) > 1,
    }
    return frozenset(traits | {name for name, holds in others.items() if holds})


def _items(value: object) -> Iterable[object]:
    return value if isinstance(value, list) else [value]
