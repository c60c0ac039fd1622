"""Putting a case to the oracle and its outcome to the judge, and checking that the checks could fail."""

from collections.abc import Iterator
from dataclasses import replace

from ciflow.cases.fuzzed import DrawnCase
from ciflow.numerics.calls import Call, Computed, NotComputed, Outcome
from ciflow.numerics.expected import Expected
from ciflow.numerics.explain import explain, signature
from ciflow.numerics.judge import judge
from ciflow.numerics.precision import Precision
from ciflow.numerics.vacuity import VacuityTracker
from ciflow.runner.shard import ShardOptions
from ciflow.runner.steps import Prepared, call_facts
from ciflow.spec.libraries import is_javascript, is_shipped
from ciflow.spec.platforms import Backend
from ciflow.spec.results import CaseResult, Status
from ciflow.spec.rules import Tolerance, winner
from ciflow.suites.ops.listing import Case, Listing, suite_of

NOTHING_COMPARED = "no number was compared: only cases with an empty result were computed"


def precision_of(options: ShardOptions) -> Precision:
    """A program may compute in any shading language, and Vulkan and Metal allow much what WGSL does."""
    return Precision(webgpu=options.job.backend is not Backend.TORCH, arithmetic=suite_of(options).arithmetic)


def runs_kernels(options: ShardOptions) -> bool:
    """Whether its cases are WGSL kernels, of which a batch costs little more than one."""
    backend = options.job.backend
    return bool(backend and backend.is_webgpu) and not is_javascript(suite_of(options).library)


class OpsChecker:
    def __init__(self, options: ShardOptions, listing: Listing, verbose: bool = False) -> None:
        self._rules, self._library = options.job.rules, suite_of(options).library
        self._precision, self._listing, self._verbose = precision_of(options), listing, verbose
        self._vacuity = VacuityTracker()
        self._judged_sizes: list[int] = []

    def prepare(
        self, case: Case, call: Call, rule: Tolerance | None
    ) -> Prepared[Case, Expected] | NotComputed:
        if (call.own or call.dtype.is_own) and is_shipped(self._library):
            lack = "ops" if call.own else "dtypes"
            return NotComputed(Status.SKIP, f"the library {self._library} has only the catalogue's {lack}")
        expected = case.expected(call, self._precision).under(rule)
        return Prepared(call, expected.specs, case, expected)

    def compare(self, task: Prepared[Case, Expected], outcome: Outcome, line: CaseResult) -> CaseResult:
        call, expected, computed = task.call, task.answer, outcome if isinstance(outcome, Computed) else None
        if computed:
            if not isinstance(task.case, DrawnCase):  # a few random cases may all be blunt; see fuzzing.py
                self._vacuity.observe(call, expected)
                self._judged_sizes.append(expected.values.size)
            tags = ["beyond-spec"] if expected.beyond_spec else None
            line = judge(call, expected, computed).onto(line, storage=computed.storage, tags=tags)
        if self._verbose:
            first = [f"after {signature(task.case.after.call())}"] if task.case.after else []
            listing = [*first, *explain(call, expected, computed)]
            return replace(line, detail={**(line.detail or {}), "listing": listing})
        return line

    def problems(self) -> Iterator[str]:
        # The check is the unit's, so the sharp cases of a unit that is cut may all be in another shard.
        for case in self._listing.elsewhere:
            if self._vacuity.doubts(case.op, case.dtype):
                facts = call_facts(case.id, call := case.call())
                if not winner(self._rules.skip, facts):
                    expected = case.expected(call, self._precision)
                    self._vacuity.observe(call, expected.under(winner(self._rules.tolerance, facts)))
        yield from self._vacuity.problems()
        if 0 < len(self._judged_sizes) < len(self._listing.cases) and not any(self._judged_sizes):
            yield NOTHING_COMPARED
