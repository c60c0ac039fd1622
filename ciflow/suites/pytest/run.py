"""Running a shard of a `pytest` suite, or one of its tests."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

from ciflow.ci.plan.sharding import share_of
from ciflow.core.digests import collection_digest
from ciflow.core.errors import BadInput, CannotRun
from ciflow.core.names import quoted
from ciflow.core.results import AuditSummary, CaseResult, Status
from ciflow.core.rules import case_facts, last_match
from ciflow.core.timings import Timings
from ciflow.kernels.processes import scratch_folder
from ciflow.pytest_plugin.agent.exchange import CollectedTests
from ciflow.suites.environment import runner_environment
from ciflow.suites.external import own_test_result
from ciflow.suites.gpu_check import checked_gpu
from ciflow.suites.pytest.audit import audit_results, read_audit
from ciflow.suites.pytest.process import PytestProcess, start_pytest
from ciflow.suites.pytest.runner import PytestRunner
from ciflow.suites.pytest.table import PytestSuite
from ciflow.suites.python import checked_versions
from ciflow.suites.shard import Execution, ShardOptions


@contextmanager
def open_shard(options: ShardOptions[PytestSuite]) -> Iterator[Execution]:
    environment, versions, adapter = _check_machine(options)
    with start_pytest(options, environment, audit=options.suite.audit) as process:
        collected = process.collected()
        if collected is None:
            problems = ["pytest did not finish collecting the tests; see its output for the cause"]
            if ran := list(process.outcomes()):
                problems.append(f"pytest ran {ran[0].test} without collecting it; check your pytest plugins")
            problems += process.problems
            yield Execution(units=[], planned=[], results=iter(()), versions=versions, problems=problems)
            return
        planned = _select_shard(options, process, collected)
        runner = PytestRunner(options, environment, collected)
        ids = [*collected.tests, *collected.skipped]
        if not ids:
            runner.problems.append("pytest collected no tests; check the suite's `args`")
        for test, count in Counter(ids).items():
            if count > 1:
                runner.problems.append(f"pytest collected {count} tests with the id {test}; make ids unique")
        execution = Execution(
            units=planned,
            planned=planned,
            results=runner.run(planned, process),
            adapter=adapter,
            versions=versions,
            collection=collection_digest(ids),
            problems=runner.problems,
            durations=runner.durations,
        )
        if options.suite.audit:
            execution.results = chain(execution.results, _audited(options.suite, process, execution))
        yield execution


def _audited(suite: PytestSuite, process: PytestProcess, execution: Execution) -> Iterator[CaseResult]:
    audit = read_audit(process.folder)
    if audit is None:
        execution.problems.append("the audit did not finish, because pytest crashed or stopped early")
        return
    execution.audit = AuditSummary(audit.kernels, audit.uncalled_targets, int(audit.total("unexamined")))
    yield from audit_results(audit, suite)


@contextmanager
def open_case(options: ShardOptions[PytestSuite], case_id: str) -> Iterator[Execution]:
    """Runs one test, after those that come before it in its group."""
    with scratch_folder() as out:
        environment, _, _ = _check_machine(replace(options, out=out))
        with start_pytest(options, environment) as process:
            if collected := process.collected():
                group = next((group for group in collected.groups if case_id in group), [case_id])
                process.select(group[: group.index(case_id) + 1])
            outcomes = [outcome for outcome in process.outcomes() if outcome.test == case_id]
    if not outcomes:
        help = "check the id against `pytest --collect-only -q`, and look for errors in the output above"
        raise BadInput(f"pytest did not run a test with the id {quoted(case_id)}", help)
    results = [own_test_result(case_id, Status(outcome.status), outcome.reason) for outcome in outcomes]
    yield Execution(units=[case_id], planned=[case_id], results=iter(results))


def _check_machine(
    options: ShardOptions[PytestSuite],
) -> tuple[dict[str, str], dict[str, str], dict[str, Any]]:
    """Checks the OS, the Python and the GPU. Returns pytest's environment, the versions and the adapter."""
    job, python = options.job, options.python or sys.executable
    # Parameters taken from a set must come in one order, or `test[case0]` is another test in each shard.
    environment = {"PYTHONHASHSEED": "0", **runner_environment(options)}
    versions = checked_versions(job.variant.values, job.packages, python, options.folder, environment)
    if tuple(map(int, versions["python"].split(".")[:2])) < (3, 10):
        raise CannotRun(f"a pytest suite needs Python 3.10 or later, but {python} is {versions['python']}")
    if "pytest" not in versions:
        help = 'install it there, for example with setup = "pip install pytest" in the suite'
        raise CannotRun(f"pytest is not installed for {python}", help)
    return environment, versions, checked_gpu(options, environment, python)


def _select_shard(options: ShardOptions, process: PytestProcess, collected: CollectedTests) -> list[str]:
    """Tells pytest what to run, and returns the shard's cases.

    They include the tests that a rule skips and, in shard 1, the files that pytest skipped on import.
    """
    job = options.job
    skipped = {test for test in collected.tests if last_match(job.rules.skip, case_facts(test, None, None))}
    timings = Timings(name=job.suite.timings.name, exists=bool(job.recorded), jobs={job.id: job.recorded})
    share, lines = share_of(options.shard, timings, collected.tests, collected.groups, weightless=skipped)
    process.select([test for test in share if test not in skipped], lines)
    return [*share, *collected.skipped] if options.shard.index == 1 else share
