"""Handing a shard, or one case, to the kind of its suite."""

import importlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from types import ModuleType
from typing import cast

from ciflow.core.errors import BadInput
from ciflow.core.platforms import Backend
from ciflow.suites.shard import Execution, ShardOptions
from ciflow.suites.tables import JudgedSuite

_MOST_DEFAULT_WORKERS = 16
"""The main process cannot keep up with more."""
_RESERVED_BYTES = 3 << 29
"""For the main process and the code under test."""
_FEW_UNITS, _FEW_FUZZED_CASES = 4, 2000


@contextmanager
def open_suite(options: ShardOptions) -> Iterator[Execution]:
    with ExitStack() as stack:
        if isinstance(options.suite, JudgedSuite):
            options = stack.enter_context(_with_workers(cast(ShardOptions[JudgedSuite], options)))
        yield stack.enter_context(_kind(options).open_shard(options))


def open_case(options: ShardOptions, case_id: str) -> AbstractContextManager[Execution]:
    kind = _kind(options)
    if not hasattr(kind, "open_case"):
        raise BadInput(
            f"`ciflow repro` cannot repeat the project's own tests, which the job {options.job.id} runs",
            "repeat the test with the project's own test runner",
        )
    opened: AbstractContextManager[Execution] = kind.open_case(options, case_id)
    return opened


def _kind(options: ShardOptions) -> ModuleType:
    """A kind is imported only when it runs, since each has its own dependencies."""
    return importlib.import_module(f"ciflow.suites.{options.suite.kind}.run")


@contextmanager
def _with_workers(options: ShardOptions[JudgedSuite]) -> Iterator[ShardOptions]:
    """Decides on the workers, and starts to load torch for them, which takes as long as a browser's start."""
    importlib.import_module("numpy")  # without the extra `run`, say so before a child fails for lack of it
    from ciflow.kernels.processes.shared_torch import sharing_torch, torch_environment

    job, needs, count = options.job, options.suite.worker_needs, worker_count(options)
    modules = needs.modules if needs and count > 1 and job.all_units else ()  # fixtures need no torch
    with ExitStack() as stack:
        if modules or job.backend is Backend.TORCH:
            stack.enter_context(sharing_torch(torch_environment(spins=options.suite.busy_waits), modules))
        yield replace(options, workers=count)


def worker_count(options: ShardOptions[JudgedSuite], *, has_torch: bool = False) -> int:
    """How many processes prepare and compare the cases. One means the main process itself.

    `has_torch` says that the main process has loaded torch already.
    """
    from ciflow.kernels.processes.capacity import memory_bytes, processors
    from ciflow.kernels.processes.shared_torch import SHARES_TORCH

    needs = options.suite.worker_needs
    if needs is None:
        return 1
    if asked := options.workers or needs.requested:
        return asked
    if options.fuzzing:
        is_small = options.fuzzing.cases is not None and options.fuzzing.cases < _FEW_FUZZED_CASES
    else:
        is_small = len(options.job.units(options.shard) or ()) <= _FEW_UNITS and not needs.has_slow_units
    # On the backend torch, forked workers share its copy of torch, and so start sooner than this process.
    if is_small and (has_torch or not (SHARES_TORCH and options.job.backend is Backend.TORCH)):
        return 1
    fitting = (memory_bytes() - _RESERVED_BYTES) // needs.bytes_each
    return max(1, min(processors(), fitting, 2 if is_small else _MOST_DEFAULT_WORKERS))
