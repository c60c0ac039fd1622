"""Selecting the tests of one shard, for `pytest --ciflow-shard`."""

import os
from collections.abc import Collection
from dataclasses import replace

import pytest

from ciflow.ci.plan.sharding import share_of
from ciflow.core.errors import BadInput
from ciflow.core.shards import Shard
from ciflow.core.timings import Timings, read_timings
from ciflow.pytest_plugin.agent.selection import SelectionPlugin


class ShardSelection(SelectionPlugin):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config, config.getoption("ciflow_keep_together"))
        self.left_out: list[pytest.Item] = []
        """The tests of the other shards."""
        self._items: dict[str, pytest.Item] = {}
        shard, file = config.getoption("ciflow_shard"), config.getoption("ciflow_timings")
        if shard is None:
            option = "--ciflow-keep-together" if file is None else "--ciflow-timings"
            raise pytest.UsageError(f"{option} needs --ciflow-shard I/N, such as --ciflow-shard=1/4")
        try:
            self._shard = Shard.parse(shard)
            self._timings = Timings() if file is None else read_timings(config.invocation_params.dir, file)
        except BadInput as error:
            raise pytest.UsageError("; ".join(filter(None, (error.message, error.help)))) from error
        if file is not None and not self._timings.exists:
            raise pytest.UsageError(f"--ciflow-timings: the file {file} does not exist")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[item.nodeid] = item

    def select(self, ids: list[str], groups: list[list[str]]) -> Collection[str]:
        """Prefers the timings of $CIFLOW_JOB, if it has any for these tests."""
        timings, job = self._timings, os.environ.get("CIFLOW_JOB", "")
        if not timings.jobs.get(job, {}).keys().isdisjoint(ids):
            timings = replace(timings, jobs={job: timings.jobs[job]})
        share, lines = share_of(self._shard, timings, ids, groups)
        self.summary += lines
        selected = set(share)
        self.left_out = [self._items[test] for test in ids if test in self._items and test not in selected]
        return share
