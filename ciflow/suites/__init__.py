"""One module a kind of suite: list a shard's cases and run them."""

import importlib
from contextlib import AbstractContextManager
from types import ModuleType

from ciflow.runner.shard import Execution, ShardOptions
from ciflow.spec.errors import BadInput


def open_suite(options: ShardOptions) -> AbstractContextManager[Execution]:
    opened: AbstractContextManager[Execution] = _kind(options).open_shard(options)
    return opened


def open_case(options: ShardOptions, case_id: str) -> AbstractContextManager[Execution]:
    if not hasattr(kind := _kind(options), "open_case"):
        message = (
            f"{options.job.id} is a job of kind {options.job.suite.kind}, whose tests are the project's own"
        )
        raise BadInput(message, "repeat one with the project's own test runner")
    opened: AbstractContextManager[Execution] = kind.open_case(options, case_id)
    return opened


def _kind(options: ShardOptions) -> ModuleType:
    """A kind is imported only when it runs, since each has its own dependencies."""
    return importlib.import_module(f"{__name__}.{options.job.suite.kind}")
