"""Keeping one shard's share of what pytest collected."""

import math
import os
from collections.abc import Collection, Generator, Sequence
from typing import Any

import pytest

from ciflow.plan.estimates import estimated
from ciflow.plan.sharding import split
from ciflow.pytest_plugin.grouping import groups_of
from ciflow.spec.census import census
from ciflow.spec.errors import BadInput
from ciflow.spec.grouping import Together
from ciflow.spec.names import counted
from ciflow.spec.results import Shard
from ciflow.spec.timings import JobTimings, Timings, read_timings


class Selector:
    """Under xdist it chooses in each worker, and speaks in the controller, which collects nothing."""

    def __init__(
        self, config: pytest.Config, shard: Shard, timings: Timings, together: Together | None
    ) -> None:
        self._config = config
        self._shard = shard
        self._timings = timings
        self._together = together
        self._collected = 0
        self.lines: list[str] = []

    def choose(self, ids: Sequence[str], groups: Sequence[Sequence[str]]) -> Collection[str]:
        """The tests to run. Each is in one of the `groups`, which stay whole."""
        return self.share_of(ids, groups)

    def share_of(
        self, ids: Sequence[str], groups: Sequence[Sequence[str]], weightless: Collection[str] = ()
    ) -> tuple[str, ...]:
        recorded = self._recorded(ids)
        if self._timings.exists and recorded.keys().isdisjoint(ids):
            self.lines.append(f"warning: the timings file {self._timings.name} matches no collected test")
        seconds = estimated(ids, recorded) | dict.fromkeys(weightless, 0.0)
        # By its least id, since a plugin may shuffle the tests differently in each shard.
        members = {min(group): group for group in groups}
        totals = {name: math.fsum(seconds[test] for test in group) for name, group in members.items()}
        shares = split(totals, self._shard.count)
        names = shares[self._shard.index - 1] if self._shard.index <= len(shares) else ()
        share = tuple(test for name in names for test in members[name])
        held = f"{len(share):,} of {counted(len(ids), 'test')}"
        self.lines.append(f"ciflow: shard {self._shard} has {held} (collection {census(ids)})")
        return share

    def _recorded(self, ids: Sequence[str]) -> JobTimings:
        """The timings of this run's own job, or else of the job that knows most of these tests."""
        jobs, wanted = self._timings.jobs, set(ids)
        if not wanted.isdisjoint(own := jobs.get(os.environ.get("CIFLOW_JOB", ""), {})):
            return own
        return max(
            (jobs[job] for job in sorted(jobs)), key=lambda units: len(wanted & units.keys()), default={}
        )

    # The outermost wrapper, so that it divides what -k, -m and every other plugin have left.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        if (yield).excinfo is not None:
            return
        self._collected = len(items)
        chosen = set(self.choose([item.nodeid for item in items], groups_of(items, self._together)))
        if others := [item for item in items if item.nodeid not in chosen]:
            self._config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item.nodeid in chosen]
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["ciflow"] = (self._collected, self.lines)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if output := getattr(node, "workeroutput", {}).get("ciflow"):
            self._collected, self.lines = output

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """With fewer tests than shards a shard is empty, which is no fault. An empty collection is one."""
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._collected:
            session.exitstatus = pytest.ExitCode.OK

    @pytest.hookimpl(optionalhook=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self.lines:
            terminalreporter.write_line(line, yellow=line.startswith("warning"))


def selector_for(config: pytest.Config) -> Selector:
    shard, name = config.getoption("ciflow_shard"), config.getoption("ciflow_timings")
    if shard is None:
        option = "--ciflow-keep-together shapes" if name is None else "--ciflow-timings balances"
        raise pytest.UsageError(f"{option} shards, so it needs --ciflow-shard I/N")
    try:
        timings = Timings() if name is None else read_timings(config.invocation_params.dir, name)
        if name is not None and not timings.exists:
            raise BadInput(f"the timings file {name} does not exist")
        together = config.getoption("ciflow_keep_together")
        return Selector(config, Shard.parse(shard), timings, Together(together) if together else None)
    except BadInput as error:
        raise pytest.UsageError("; ".join(filter(None, (error.message, error.help)))) from error
