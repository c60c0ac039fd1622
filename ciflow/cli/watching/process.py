"""The process of one run. It imports torch and ciflow, and none of the user's code, before it is needed."""

import json
import logging
import os
import pickle
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import typer

from ciflow.ci.matrix.model import Matrix
from ciflow.cli.output import LogHandler, say_error
from ciflow.cli.running import build_first, run_shards
from ciflow.core.errors import CiflowError
from ciflow.core.shards import Shard
from ciflow.kernels.backends.webgpu.channel import keep_wgpu_loaded
from ciflow.kernels.backends.worker import answer_requests
from ciflow.kernels.processes import forking
from ciflow.kernels.processes.shared_torch import SHARES_TORCH
from ciflow.suites.opening import worker_count
from ciflow.suites.shard import ShardOptions
from ciflow.suites.tables import JudgedSuite

_FOR_WORKERS = ("torch", "ciflow.kernels.backends.torch.service")
_FOR_RUNS = (
    "ciflow.cli.progress",
    "ciflow.cli.watching.last_failures",
    "ciflow.kernels.backends.browser.host",
    "ciflow.kernels.backends.torch.host",
    "ciflow.kernels.backends.webgpu.listing",
    "ciflow.kernels.numerics.derived",
    "ciflow.kernels.processes.capacity",
    "numpy.ma",
    "rich.progress",
)


@dataclass(frozen=True, kw_only=True)
class Order:
    options: ShardOptions
    matrix: Matrix | None
    shard: Shard | None
    no_build: bool
    last_failures: Sequence[str]
    environment: Mapping[str, str]


def _run(order: Order) -> None:
    options = order.options
    if options.suite.tests_catalogue:
        from ciflow.cli.watching.last_failures import FirstFailure, try_last_failures

        workers = worker_count(cast(ShardOptions[JudgedSuite], options), has_torch=True)
        show = FirstFailure()
        options = replace(options, workers=workers, on_failure=show)
        if order.last_failures:
            if not order.no_build:
                build_first(options, no_build=False)
                os.environ["CIFLOW_SETUP"] = "done"  # so that the run does not build again
            try_last_failures(options, order.last_failures, show)
    run_shards(options, order.shard, order.matrix, no_build=order.no_build)


def _take_order(stdout: int) -> None:
    os.dup2(stdout, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    logging.getLogger("ciflow").addHandler(LogHandler())
    with suppress(EOFError, SystemExit, typer.Exit):
        order: Order = pickle.load(sys.stdin.buffer)
        marks = {name: value for name, value in os.environ.items() if name.startswith("CIFLOW_PROCESS_")}
        os.environ.clear()
        os.environ.update({**order.environment, **marks})
        try:
            _run(order)
        except CiflowError as error:
            say_error(error)


def _loaded_packages() -> list[str]:
    """torch may have loaded a package of the user's, such as an out-of-tree device."""
    found = [os.environ.get("WGPU_LIB_PATH")]
    for name, module in list(sys.modules.items()):
        if "." not in name:
            fields = getattr(module, "__dict__", {})
            found += fields.get("__path__") or [fields.get("__file__")]
    return [os.path.realpath(place) for place in found if place]


def main(loaded_list: str, keeps_workers: str, keeps_wgpu: str, *modules: str) -> None:
    """`modules` are what the job's workers import. A job with a project's own tests has none."""
    if SHARES_TORCH and keeps_wgpu:
        keep_wgpu_loaded()
    if modules:
        forking.load([*_FOR_WORKERS, *modules])
    if SHARES_TORCH and keeps_workers:
        forking.keep_server(answer_requests)
    if modules:
        forking.load(_FOR_RUNS)
    Path(loaded_list).write_text(json.dumps(_loaded_packages()))
    stdout = os.dup(1)
    if SHARES_TORCH:
        forking.serve((), lambda: _take_order(stdout))
    else:
        _take_order(stdout)
