"""One module a kind of suite: list a shard's cases and run them."""

import importlib
from contextlib import AbstractContextManager

from ciflow.suites.execution import Execution, Order


def open_suite(order: Order) -> AbstractContextManager[Execution]:
    """A kind is imported only when it runs, since each has its own dependencies."""
    kind = importlib.import_module(f"{__name__}.{order.job.suite.kind}")
    opened: AbstractContextManager[Execution] = kind.open_shard(order)
    return opened
