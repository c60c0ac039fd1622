"""One module a kind of suite: list a shard's cases and run them."""

import importlib
from contextlib import AbstractContextManager
from types import ModuleType

from ciflow.spec.errors import BadInput
from ciflow.suites.execution import Execution, Order


def open_suite(order: Order) -> AbstractContextManager[Execution]:
    opened: AbstractContextManager[Execution] = _kind(order).open_shard(order)
    return opened


def open_case(order: Order, case_id: str) -> AbstractContextManager[Execution]:
    if not hasattr(kind := _kind(order), "open_case"):
        message = f"{order.job.id} is a job of kind {order.job.suite.kind}, whose tests are the project's own"
        raise BadInput(message, "repeat one with the project's own test runner")
    opened: AbstractContextManager[Execution] = kind.open_case(order, case_id)
    return opened


def _kind(order: Order) -> ModuleType:
    """A kind is imported only when it runs, since each has its own dependencies."""
    return importlib.import_module(f"{__name__}.{order.job.suite.kind}")
