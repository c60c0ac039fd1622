"""Fuzzing a shard's units in turn, until the time or the count is reached."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import torch

from ciflow.backends.supervisor import NOT_RUN
from ciflow.spec.dtypes import DType
from ciflow.spec.fuzzing import SHRINKING_MINUTES, Tally
from ciflow.spec.results import FAILED, CaseResult, Status, case_facts
from ciflow.spec.rules import Tolerance, winner
from ciflow.spec.units import Depth, parse_unit
from ciflow.suites.batches import Pace
from ciflow.suites.execution import Order
from ciflow.suites.judged import Runner
from ciflow.suites.ops.examining import standard_of
from ciflow.suites.ops.faults import Faults
from ciflow.suites.ops.listing import Case, scope_of
from ciflow.truth.cases import cases_of
from ciflow.truth.fuzz.case import DrawnCase, fuzzed_case
from ciflow.truth.oracle import expect_each
from ciflow.truth.vacuity import Sharpness

# Every unit is met early, and then in turns that are long enough for the oracle to take many cases at once.
_TURNS = (1, 4, 16, 48)
_TURN_ELEMENTS = 1 << 18
_SHARD_NUMBERS = 10**9
"""Shards that share a unit start this far apart."""

_PAUSE_SECONDS = 5
"""Fuzzing pauses for its failures at most this often."""
_MOST_WAITING = 500

_ENOUGH_SKIPS = 64
_ENOUGH_FAILURES = 100
_ENOUGH_ERRORS = 20
"""Fewer, since each may cost a restart."""


class Fuzzer:
    def __init__(self, order: Order, runner: Runner[Case]) -> None:
        assert order.fuzzing
        self._order, self._runner, self._settings = order, runner, order.fuzzing
        self._standard, self._scope = standard_of(order), scope_of(order)
        job, shard = order.job, order.shard
        self._numbers = {
            part.unit: itertools.count(0 if part.is_whole else (shard.index - 1) * _SHARD_NUMBERS)
            for part in job.parts(shard)
        }
        self.units = list(self._numbers)
        self.drawn = Tally()
        self._deadline = float("inf")
        self._counts: dict[tuple[str, DType], Counter[Status]] = {
            parse_unit(u): Counter() for u in self.units
        }
        self._given_up: set[tuple[str, DType]] = set()
        self._rules_met: dict[tuple[str, str], Tolerance] = {}

    def run(self, problems: list[str]) -> Iterator[CaseResult]:
        torch.set_num_threads(1)  # the other cores are the device's, and idle threads spin
        if minutes := self._settings.minutes:
            self._deadline = time.monotonic() + 60 * minutes
        faults = Faults(self._order, self._runner, self.drawn, self._deadline + 60 * SHRINKING_MINUTES)
        cases, pace = self._cases(), Pace()
        while first := next(cases, None):
            waiting: list[tuple[Case, CaseResult]] = []
            for case, result in self._runner.attempt(_until_pause(first, cases, waiting), pace):
                self._note(case, result)
                if self._runner.is_alarming(result):
                    waiting.append((case, result))
                else:
                    yield result
            yield from faults.explained(self._runner.retried(waiting))
        problems += self._problems()

    def _cases(self) -> Iterator[DrawnCase]:
        """With a count, the seed alone decides them. With a time, units that have told enough drop out."""
        settings, left = self._settings, self._settings.cases
        shuffler = random.Random(settings.seed)
        units = sorted(self._counts, key=lambda _: shuffler.random())
        for turn in itertools.chain(_TURNS, itertools.repeat(_TURNS[-1])):
            length = max(1, min(turn, _TURN_ELEMENTS // settings.max_elements))
            if left is not None:
                length = min(length, -(-left // len(units)))
            elif not (units := [unit for unit in units if not self._has_told_enough(unit)]):
                return
            for op, dtype in units:
                for case in self._turn(op, dtype, length if left is None else min(length, left)):
                    if self.drawn.count and time.monotonic() > self._deadline:
                        return
                    self.drawn.add(case.id)
                    yield case
                if left is not None and (left := left - length) <= 0:
                    return

    def _turn(self, op: str, dtype: DType, length: int) -> list[DrawnCase]:
        settings, numbers = self._settings, itertools.islice(self._numbers[f"{op}/{dtype}"], length)
        cases = [
            fuzzed_case(op, dtype, settings.seed, number, settings.max_elements, self._scope.nonfinite)
            for number in numbers
        ]
        answers = expect_each([case.drawn for case in cases], self._standard, [case.terms for case in cases])
        for case, answer in zip(cases, answers, strict=True):
            case.answer = answer
        return cases

    def _note(self, case: Case, result: CaseResult) -> None:
        self._counts[case.op, case.dtype][result.status] += 1
        if result.status is Status.ERROR and (result.reason or "").startswith(NOT_RUN):
            self._given_up.add((case.op, case.dtype))
        rules = self._order.job.rules.tolerance if result.status is Status.PASS else ()
        if rules and (rule := winner(rules, case_facts(case.id, case.op, case.dtype))):
            self._rules_met[f"{case.op}/{case.dtype}", rule.name] = rule

    def _has_told_enough(self, unit: tuple[str, DType]) -> bool:
        counts = self._counts[unit]
        only_skips = counts[Status.SKIP] == counts.total() >= _ENOUGH_SKIPS
        failures = sum(counts[status] for status in FAILED)
        has_failed = failures >= _ENOUGH_FAILURES or counts[Status.ERROR] >= _ENOUGH_ERRORS
        return only_skips or has_failed or unit in self._given_up

    def _problems(self) -> Iterator[str]:
        """A few random cases may all be blunt, so a rule that passed some is tried on the catalogue's."""
        scope = replace(self._scope, depth=Depth.SMOKE, gradients=False)
        for (unit, _), rule in self._rules_met.items():
            sharpness = Sharpness()
            for case in cases_of(unit, scope):
                sharpness.observe(call := case.call(), case.expected(call, self._standard).under(rule))
            yield from (f"fuzzing: {problem}" for problem in sharpness.problems())


def _until_pause(
    first: DrawnCase, cases: Iterator[DrawnCase], waiting: list[tuple[Case, CaseResult]]
) -> Iterator[DrawnCase]:
    began = time.monotonic()
    yield first
    for case in cases:
        yield case
        if waiting and (len(waiting) >= _MOST_WAITING or time.monotonic() - began > _PAUSE_SECONDS):
            return
