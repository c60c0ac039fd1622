"""Runs the cases of a model suite."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ciflow.ci.matrix.model_table import with_length
from ciflow.core.errors import BadInput
from ciflow.core.ids import CaseId, Tier, Unit
from ciflow.core.libraries import Shipped
from ciflow.core.names import quoted, suggestion
from ciflow.core.results import BY_RULE, FAILED, VACUOUS, CaseResult, Status
from ciflow.core.rules import Rule, case_facts, last_match
from ciflow.kernels.monitor import monitor
from ciflow.kernels.numerics.judge import Verdict
from ciflow.kernels.processes import scratch_folder
from ciflow.suites.models.cases import ModelCase, cases_of
from ciflow.suites.models.runner import ModelRunner, open_runner
from ciflow.suites.models.table import ModelsSuite
from ciflow.suites.models.tiers import CHECKS
from ciflow.suites.models.under_test import CaseStopped
from ciflow.suites.retries import retried
from ciflow.suites.shard import Execution, ShardOptions


@contextmanager
def open_shard(options: ShardOptions[ModelsSuite]) -> Iterator[Execution]:
    cases = _cases(options.suite, options.job.units(options.shard) or (), options.seed)
    with _open_cases(options, cases) as execution:
        if Tier.TRAINING in options.suite.tiers:
            execution.adapter = {}  # the device is there, but only the command knows whether it uses it
        yield execution


@contextmanager
def open_case(options: ShardOptions[ModelsSuite], case_id: str) -> Iterator[Execution]:
    wanted = CaseId(case_id)
    cases = {case.id: case for case in _cases(options.suite, options.job.all_units or (), wanted.seed)}
    if wanted not in cases:
        raise BadInput(f"{options.job.id} has no case {quoted(wanted)}", suggestion(wanted, cases))
    with scratch_folder() as out, _open_cases(replace(options, out=out), [cases[wanted]]) as execution:
        yield execution


def _cases(suite: ModelsSuite, units: Iterable[str], seed: int) -> list[ModelCase]:
    """Each model's tiers run from the simplest on."""
    cases = [case for unit in map(Unit, units) for case in cases_of(unit, suite.models[unit.op], seed)]
    return sorted(cases, key=lambda case: (case.model_name, list(Tier).index(case.tier)))


def _skip_rule(options: ShardOptions[ModelsSuite], case: ModelCase) -> Rule | None:
    return last_match(options.job.rules.skip, case_facts(case.id, case.model_name, case.dtype))


@contextmanager
def _open_cases(options: ShardOptions[ModelsSuite], cases: Sequence[ModelCase]) -> Iterator[Execution]:
    tiers: dict[str, set[Tier]] = defaultdict(set)
    for case in cases:
        if not _skip_rule(options, case):
            tiers[case.model_name].add(case.tier)
    library = options.suite.library
    with open_runner(options, tiers) as runner:
        execution = Execution(
            units=sorted({case.id.unit for case in cases}),
            planned=[case.id for case in cases],
            results=iter(()),
            # Reports warn that `builtin` is none of the user's code, but a model is.
            library="eager PyTorch" if library == Shipped.BUILTIN else library,
            adapter=runner.adapter.described(),
            versions=runner.adapter.versions,
        )
        execution.results = _results(runner, cases, execution)
        yield execution


def _results(runner: ModelRunner, cases: Sequence[ModelCase], execution: Execution) -> Iterator[CaseResult]:
    for case in cases:
        began, unit = time.monotonic(), case.id.unit
        monitor().working_on(f"running {case.id}")
        result = _with_retries(runner, case)
        execution.durations[unit] = execution.durations.get(unit, 0.0) + time.monotonic() - began
        if result.has(VACUOUS):
            execution.problems.append(f"{case.id}: {result.reason}")
        yield result
    for supervisor in runner.supervisors:
        execution.problems += supervisor.finish()


def _with_retries(runner: ModelRunner, case: ModelCase) -> CaseResult:
    def run_again(failed: object, retry: int) -> Iterator[tuple[CaseId, CaseResult]]:
        for supervisor in runner.supervisors:
            supervisor.renew()
        yield case.id, _result(runner, case)

    first = {case.id: _result(runner, case)}
    return retried(first, runner.suite.retries, runner.options.job.rules.is_unexpected, run_again)[case.id]


def _result(runner: ModelRunner, case: ModelCase) -> CaseResult:
    verdict = _verdict(runner, case)
    line = CaseResult(
        case=case.id,
        op=case.model_name,
        dtype=case.dtype,
        elements=case.batch * max(math.prod(with_length(x.shape, case.length)) for x in case.table.inputs),
        status=verdict.status,
    )
    repro = runner.options.repro(case.id) if verdict.status in FAILED else None
    return replace(verdict.to_result(line), repro=repro)


def _verdict(runner: ModelRunner, case: ModelCase) -> Verdict:
    if rule := _skip_rule(runner.options, case):
        return Verdict(status=Status.SKIP, reason=rule.reason, tag=BY_RULE)
    try:
        return CHECKS[case.tier](runner, case)
    except CaseStopped as stopped:
        detail = {"traceback": stopped.traceback} if stopped.traceback else None
        return Verdict(status=stopped.status, reason=stopped.reason, detail=detail, tag=stopped.tag)
