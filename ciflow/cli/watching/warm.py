"""What stays ready between runs: a process that has loaded torch and wgpu, and a browser."""

import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ciflow.cli.watching.process import Order
from ciflow.core.platforms import Backend
from ciflow.core.units import CATALOGUE
from ciflow.kernels.backends.browser.launchers.kept import SOCKET_VARIABLE, can_keep, kept_browser
from ciflow.kernels.backends.host import START_SECONDS, Target
from ciflow.kernels.processes import child, scratch_folder
from ciflow.kernels.processes.forking import Forked, fork_server, forked
from ciflow.kernels.processes.shared_torch import SHARES_TORCH, torch_environment
from ciflow.suites.environment import job_environment
from ciflow.suites.runner import target_of
from ciflow.suites.shard import ShardOptions
from ciflow.suites.tables import JudgedSuite

_STOP_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Needs:
    """If any of it changes, everything is started anew."""

    environment: Mapping[str, str]
    """torch reads some variables only as it loads."""
    modules: tuple[str, ...] = ()
    keeps_workers: bool = False
    keeps_wgpu: bool = False
    browser: Target | None = None

    @classmethod
    def of(cls, options: ShardOptions) -> "Needs":
        job, suite = options.job, options.suite
        if not isinstance(suite, JudgedSuite):
            return cls(environment=dict(os.environ))
        target = replace(target_of(options), library="", options={}, ops=CATALOGUE)
        with job_environment(job):
            return cls(
                environment=torch_environment(spins=suite.busy_waits),
                modules=(
                    f"ciflow.suites.{suite.kind}.run",
                    *(suite.worker_needs.modules if suite.worker_needs else ()),
                ),
                # A build may replace what torch or wgpu loads.
                keeps_workers=not (job.build and job.backend is Backend.TORCH),
                keeps_wgpu=not job.build and target.backend.is_webgpu,
                browser=target if can_keep(target) else None,
            )


class Warm:
    def __init__(self, needs: Needs) -> None:
        self.needs = needs
        self._lasting, self._browser, self._run = ExitStack(), ExitStack(), ExitStack()
        self._browser_process: subprocess.Popen[bytes] | None = None
        self._process: subprocess.Popen[bytes] | Forked | None = None
        self._variables: dict[str, str] = {}
        self._loaded = self._lasting.enter_context(scratch_folder()) / "loaded.json"
        kept = ["workers" if needs.keeps_workers else "", "wgpu" if needs.keeps_wgpu else ""]
        arguments = [str(self._loaded), *kept, *needs.modules]
        self._command = [sys.executable, "-P", "-X", "faulthandler", "-m", "ciflow.cli.watching", *arguments]
        if SHARES_TORCH:
            self._server = self._lasting.enter_context(fork_server(self._command, needs.environment))
        self.is_running = False

    def close(self) -> None:
        with self._lasting, self._browser:
            self.stop_run()

    def prepare(self) -> None:
        """Starts whatever the next run needs, and is not there."""
        if self.needs.browser and (self._browser_process is None or self._browser_process.poll() is not None):
            self._browser.close()
            program, socket = self._browser.enter_context(kept_browser(self.needs.browser))
            self._browser_process, self._variables = program.process, {SOCKET_VARIABLE: socket}
        if self._process is None:
            if SHARES_TORCH:
                self._process = self._run.enter_context(forked(self._server, START_SECONDS))
            else:
                started = child(self._command, env=self.needs.environment, stdin=subprocess.PIPE)
                self._process = self._run.enter_context(started)

    def start_run(self, order: Order) -> None:
        self.prepare()
        assert self._process and self._process.stdin
        self.is_running = True
        with suppress(OSError), self._process.stdin as pipe:
            pickle.dump(replace(order, environment={**order.environment, **self._variables}), pipe)

    def status(self) -> int | None:
        """That of the run, once it has ended."""
        assert self._process
        try:
            return self._process.wait(0)
        except subprocess.TimeoutExpired:
            return None

    def stop_run(self) -> None:
        with self._run:
            if self._process and self.is_running and self.status() is None:
                with suppress(OSError, subprocess.TimeoutExpired):
                    os.kill(self._process.pid, signal.SIGTERM)  # so that it removes its files
                    self._process.wait(_STOP_SECONDS)
        if self._process and self._process.stdout:
            self._process.stdout.close()
        self._process, self.is_running = None, False

    def has_loaded(self, paths: Iterable[Path]) -> bool:
        """Whether any of these files may be in its memory."""
        try:
            loaded = set(map(Path, json.loads(self._loaded.read_bytes())))
        except (OSError, ValueError):  # it is still loading
            return True
        return any(not loaded.isdisjoint([path, *path.parents]) for path in map(Path.resolve, paths))
