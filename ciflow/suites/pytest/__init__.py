"""Suites of kind `pytest`: the project's own tests, divided and reported by ciflow's plugin."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version

from ciflow.matrix.suites.pytest import PytestSuite
from ciflow.processes import scratch_folder
from ciflow.pytest_plugin.exchange import Assignment
from ciflow.runner.shard import Execution, ShardOptions
from ciflow.spec.census import census_size
from ciflow.spec.errors import BadInput, CannotRun
from ciflow.spec.names import quoted
from ciflow.suites.external import prepare, verdict
from ciflow.suites.gpu_check import checked_gpu
from ciflow.suites.pytest.process import launch
from ciflow.suites.pytest.runner import Runner


@contextmanager
def open_shard(options: ShardOptions) -> Iterator[Execution]:
    environment, versions = _environment(options), {"pytest": _pytest_version()}
    adapter = checked_gpu(options, environment, sys.executable)
    with launch(options, environment, _assignment(options)) as process:
        if (collected := process.collected()) is None:
            ran = [f"pytest ran {outcome.test} without listing it first" for outcome in process.outcomes()]
            problems = ["pytest did not finish collecting the tests", *ran[:1], *process.problems]
            yield Execution(units=[], planned=[], results=iter(()), versions=versions, problems=problems)
            return
        runner = Runner(options, environment, collected)
        if census_size(collected.census) == 0:
            runner.problems.append("pytest collected no tests")
        runner.problems += [f"more than one test has the id {test}" for test in collected.repeated]
        yield Execution(
            units=collected.share,
            planned=collected.share,
            results=runner.run(process),
            adapter=adapter,
            versions=versions,
            collection=collected.census,
            problems=runner.problems,
            durations=runner.durations,
        )


@contextmanager
def open_case(options: ShardOptions, case_id: str) -> Iterator[Execution]:
    with scratch_folder() as out:
        environment = _environment(replace(options, out=out))
        checked_gpu(options, environment, sys.executable)
        with launch(options, environment, replace(_assignment(options), repeat=case_id)) as process:
            outcomes = [outcome for outcome in process.outcomes() if outcome.test == case_id]
    if not outcomes:
        raise BadInput(f"pytest did not run {quoted(case_id)}", "its output above says what it collected")
    results = [verdict(case_id, outcome.status, outcome.reason) for outcome in outcomes]
    yield Execution(units=[case_id], planned=[case_id], results=iter(results))


def _environment(options: ShardOptions) -> dict[str, str]:
    # Parameters taken from a set must come in one order, or `test[case0]` is another test in each shard.
    return {"PYTHONHASHSEED": "0", **prepare(options)}


def _pytest_version() -> str:
    try:
        return version("pytest")
    except PackageNotFoundError as error:
        help = 'install it beside ciflow, as with setup = "pip install pytest" in the suite'
        raise CannotRun(f"pytest is not installed for {sys.executable}", help) from error


def _assignment(options: ShardOptions) -> Assignment:
    job = options.job
    assert isinstance(job.suite, PytestSuite)
    return Assignment(
        shard=str(options.shard),
        timings_file=job.suite.timings.name,
        seconds={test: timing.seconds for test, timing in job.recorded.items()},
        skip=[list(rule.selectors.get("case", ["*"])) for rule in job.rules.skip],
        keep_together=job.suite.keep_together,
    )
