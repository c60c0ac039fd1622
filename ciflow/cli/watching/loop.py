"""Running, waiting for a change, and running again."""

import io
import os
from collections.abc import Callable
from contextlib import redirect_stderr
from glob import escape
from pathlib import Path
from typing import NoReturn

from ciflow.ci.matrix.model import Matrix
from ciflow.ci.report.escaping import short_list
from ciflow.ci.report.reading import read_results
from ciflow.cli.output import say, say_error
from ciflow.cli.watching.files import Watcher, folders_to_watch
from ciflow.cli.watching.process import Order
from ciflow.cli.watching.warm import Needs, Warm
from ciflow.core.errors import CiflowError
from ciflow.core.results import FAILED
from ciflow.core.shards import Shard
from ciflow.kernels.processes import ending
from ciflow.suites.environment import job_environment
from ciflow.suites.shard import ShardOptions

Choose = Callable[[], tuple[ShardOptions, Matrix | None]]
"""Reads the flags and the matrix file anew."""


class WatchLoop:
    def __init__(self, choose: Choose, shard: Shard | None, *, no_build: bool) -> None:
        self._choose, self._shard, self._no_build = choose, shard, no_build
        with redirect_stderr(io.StringIO()):  # the first run shows the warnings
            self._options, _ = choose()
        self._watcher = Watcher(folders_to_watch(self._options))
        self._warm: Warm | None = None
        self._failures: list[str] = []
        self._files_before: set[Path] = set()
        self._own_files: set[Path] = set()

    def run(self) -> NoReturn:
        try:
            while True:
                try:
                    self._start_run()
                except CiflowError as error:
                    say_error(error)
                    self._say_waiting()
                changed = self._wait_for_changes()
                if self._warm and self._warm.is_running:
                    self._end_run()
                if self._warm and self._warm.has_loaded(changed):
                    self._cool_down()
                say(f"\nchanged: {short_list(set(map(_shown, changed)))}", color="cyan")
        finally:
            self._cool_down()
            self._watcher.close()

    def _start_run(self) -> None:
        self._options, matrix = self._choose()
        if (folders := folders_to_watch(self._options)) != self._watcher.folders:
            self._watcher.close()
            self._watcher = Watcher(folders)
            self._options, matrix = self._choose()  # it may have changed unseen
        needs = Needs.of(self._options)
        if self._warm is None or self._warm.needs != needs:
            self._cool_down()
            self._warm = Warm(needs)
        self._files_before = self._results_files()
        order = Order(
            options=self._options,
            matrix=matrix,
            shard=self._shard,
            no_build=self._no_build,
            last_failures=self._failures,
            environment=dict(os.environ),
        )
        try:
            with job_environment(self._options.job):  # for the browser
                self._warm.start_run(order)
        except CiflowError:
            self._cool_down()
            raise

    def _wait_for_changes(self) -> list[Path]:
        """A run with a build goes on to its end, since a build that is killed may leave damaged files."""
        builds = self._options.job.build is not None and not self._no_build
        changed: list[Path] = []
        while True:
            running = self._warm if self._warm and self._warm.is_running else None
            # In this order, so that what the run wrote last is seen as its own.
            status = running.status() if running else None
            changed += self._watcher.changes(self._options, builds=builds, is_running=running is not None)
            if changed and not (builds and running and status is None):
                return changed
            if running and status is not None:
                if status:
                    say(f"error: the run {ending(status)}", color="red", err=True)
                self._end_run()
                self._say_waiting()
                try:
                    with job_environment(self._options.job):
                        running.prepare()
                except CiflowError:
                    self._cool_down()  # the next run meets the same error

    def _end_run(self) -> None:
        """Notes its failures, and removes the results that it replaces."""
        assert self._warm
        self._warm.stop_run()
        written = self._results_files() - self._files_before
        results = [one for path in sorted(written) if path.suffix == ".jsonl" for one in read_results(path)]
        answered = {result.case for result in results}
        failed = [result.case for result in results if result.status in FAILED]
        self._failures = [*failed, *(case for case in self._failures if case not in answered)]
        if written:
            for path in self._own_files - written:
                path.unlink(missing_ok=True)
            self._own_files = written

    def _results_files(self) -> set[Path]:
        return set(self._options.out.glob(f"{escape(self._options.job.id)}.*-of-*.attempt-*"))

    def _cool_down(self) -> None:
        warm, self._warm = self._warm, None
        if warm:
            warm.close()

    def _say_waiting(self) -> None:
        say(
            f"watching {', '.join(map(str, self._watcher.folders))} for changes; Ctrl-C to stop", color="cyan"
        )


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
