"""Running a shard, or one case, of an ops suite."""

import gc
import importlib
import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

from ciflow.core.results import NOT_RUN, CaseResult, Combinations, Status
from ciflow.core.rules import Rules
from ciflow.core.units import Depth
from ciflow.kernels.cases.case import Case
from ciflow.suites.ops.checking import OpsChecker
from ciflow.suites.ops.diagnosing import noting_conditions
from ciflow.suites.ops.listing import case_by_id, cases_before, list_cases, rules_without_cases
from ciflow.suites.ops.rerunning import with_reruns
from ciflow.suites.ops.speed import add_speed_checks
from ciflow.suites.ops.table import OpsSuite
from ciflow.suites.runner import open_runner
from ciflow.suites.shard import Execution, ShardOptions

_log = logging.getLogger(__name__)


@contextmanager
def open_shard(options: ShardOptions[OpsSuite]) -> Iterator[Execution]:
    listing = list_cases(options)
    cases, checker_for = listing.cases, partial(OpsChecker, options, listing=listing)
    for rule in rules_without_cases(options):
        advice = (
            "check the values of its `attrs`"
            if rule.attrs
            else "its `case` must match ids like add/f32/size-65"
        )
        _log.warning("warning: %s matches no case, so it has no effect; %s", rule.name, advice)
    with (
        _loading_oracle(options) as loaded,
        open_runner(options, checker_for, options.workers or 1) as runner,
    ):
        loaded.join()
        # The collector would otherwise walk torch's half a million objects again and again.
        gc.freeze()
        execution = runner.execution([case.id for case in cases], cases)
        execution.collection, execution.named = listing.collection, options.job.named_ops
        if options.on_failure:
            execution.results = _telling_failures(execution.results, runner.rules, options.on_failure)
        execution.results = with_reruns(execution.results, cases, runner, options)
        execution.results = noting_conditions(execution, execution.results, cases)
        execution.results = _counting_combinations(execution, execution.results, cases, options.suite.depth)
        add_speed_checks(execution, cases, options, runner.supervisor)
        if options.fuzzing:
            from ciflow.suites.ops.fuzzing import Fuzzer

            fuzzer = Fuzzer(options, options.fuzzing, runner, cast(OpsChecker, runner.checker))
            execution.units, execution.fuzzed = sorted({*execution.units, *fuzzer.units}), fuzzer.checksum
            execution.results = itertools.chain(execution.results, fuzzer.run(execution))
        yield execution


@contextmanager
def open_case(options: ShardOptions[OpsSuite], case_id: str) -> Iterator[Execution]:
    """The detail of its result lists its inputs and its worst elements."""
    case = case_by_id(options, case_id)
    earlier = [one for text in options.after for one in cases_before(options, text, case)]
    with open_runner(options, partial(OpsChecker, options, explained=case.id)) as runner:
        for _ in runner.run_once(earlier):
            pass
        execution = runner.execution([case.id], [case])
        execution.results = with_reruns(execution.results, [case], runner, options)
        add_speed_checks(execution, [case], options, runner.supervisor)
        yield execution


def _telling_failures(
    results: Iterable[CaseResult], rules: Rules, tell: Callable[[CaseResult], None]
) -> Iterator[CaseResult]:
    for result in results:
        if rules.is_unexpected(result):
            tell(result)
        yield result


def _counting_combinations(
    execution: Execution, results: Iterable[CaseResult], cases: Sequence[Case], depth: Depth
) -> Iterator[CaseResult]:
    covers: dict[str, int] = {case.id: case.covers for case in cases}
    covered = 0
    for result in results:
        if result.status is not Status.SKIP and not result.has(NOT_RUN):
            covered += covers[result.case]
        yield result
    if total := sum(covers.values()):
        execution.combinations = Combinations(3 if depth is Depth.FULL else 2, covered, total)


@contextmanager
def _loading_oracle(options: ShardOptions) -> Iterator[threading.Thread]:
    """torch takes as long to load as a browser to start, so the two happen together."""

    def load() -> None:
        if options.job.all_units and options.workers == 1:  # fixtures need none, and workers have their own
            with suppress(Exception):  # the first case meets the same error
                importlib.import_module("ciflow.kernels.cases.oracle")

    thread = threading.Thread(target=load)
    thread.start()
    try:
        yield thread
    finally:
        thread.join()
