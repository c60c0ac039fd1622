"""Suites of kind `pytest`: the project's own tests, divided and reported by ciflow's plugin."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version

from ciflow.pytest_plugin.exchange import Assignment
from ciflow.spec.census import census_size
from ciflow.spec.errors import CannotRun
from ciflow.spec.rules import Rule
from ciflow.suites.execution import Execution, Order
from ciflow.suites.external import prepare
from ciflow.suites.pytest.process import launch
from ciflow.suites.pytest.runner import Runner


@contextmanager
def open_shard(order: Order) -> Iterator[Execution]:
    # Parameters taken from a set must come in one order, or `test[case0]` is another test in each shard.
    environment = {"PYTHONHASHSEED": "0", **prepare(order)}
    versions = {"pytest": _pytest_version()}
    with launch(order, environment, _assignment(order)) as process:
        if (collected := process.collected()) is None:
            ran = [f"pytest ran {outcome.test} without listing it first" for outcome in process.outcomes()]
            problems = ["pytest did not finish collecting the tests", *ran[:1], *process.problems]
            yield Execution(units=[], planned=[], results=iter(()), versions=versions, problems=problems)
            return
        runner = Runner(order, environment, collected)
        if census_size(collected.census) == 0:
            runner.problems.append("pytest collected no tests")
        runner.problems += [f"more than one test has the id {test}" for test in collected.repeated]
        yield Execution(
            units=collected.share,
            planned=collected.share,
            results=runner.run(process),
            versions=versions,
            collection=collected.census,
            problems=runner.problems,
            durations=runner.durations,
        )


def _pytest_version() -> str:
    try:
        return version("pytest")
    except PackageNotFoundError as error:
        help = 'install it beside ciflow, as with setup = "pip install pytest" in the suite'
        raise CannotRun(f"pytest is not installed for {sys.executable}", help) from error


def _assignment(order: Order) -> Assignment:
    job = order.job
    return Assignment(
        shard=str(order.shard),
        timings_file=job.suite.timings.name,
        seconds={test: timing.seconds for test, timing in job.recorded.items()},
        skip=[pattern for rule in job.rules.skip for pattern in rule.selectors.get("case", ["*"])],
        aimed={
            rule.name: list(rule.selectors["case"])
            for rule in job.rules.all()
            if "case" in rule.selectors and _is_aimed_here(rule, job.suite_name)
        },
    )


def _is_aimed_here(rule: Rule, suite: str) -> bool:
    """A rule that names no suite may be meant for another one, unless its `case` names a Python file."""
    if "suite" in rule.selectors:
        return rule.selectors["suite"] == (suite,)
    return any(".py" in pattern for pattern in rule.selectors["case"])
