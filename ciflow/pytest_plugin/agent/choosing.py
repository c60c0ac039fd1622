"""Keeping some of the tests that pytest collected."""

from collections.abc import Collection, Generator, Sequence
from typing import Any

import pytest

from .grouping import groups_of


class Chooser:
    """Under xdist it chooses in each worker, and speaks in the controller, which collects nothing."""

    def __init__(self, config: pytest.Config, together: str | None) -> None:
        self._config = config
        self._together = together
        self._collected = 0
        self.lines: list[str] = []

    def choose(self, ids: Sequence[str], groups: Sequence[Sequence[str]]) -> Collection[str]:
        """The tests to run. Each is in one of the `groups`, which stay whole."""
        raise NotImplementedError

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
