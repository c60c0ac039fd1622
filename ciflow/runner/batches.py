"""Cutting a stream of tasks into batches."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from ciflow.numerics.calls import Task

Item = TypeVar("Item", bound=Task)

# A batch is large enough to hide a round trip, and small enough to bound memory and the cost of a crash.
_CASES = 128
_ELEMENTS = 1 << 21

_PACED_SECONDS = 0.6
_SLOW_CASES, _QUICK_CASES, _MOST_CASES = 4, 512, 768


class BatchSizer:
    """Sizes batches by how long they take, so that a deadline is kept whether a case takes 0.1 ms or 1 s."""

    def __init__(self, is_quick: bool) -> None:
        """`is_quick`: a case costs the device next to nothing, once its shader is compiled."""
        self.cases = self._fewest = _QUICK_CASES if is_quick else _SLOW_CASES

    def took(self, seconds: float) -> None:
        fitting = int(self.cases * min(4.0, _PACED_SECONDS / max(seconds, 1e-6)))
        self.cases = max(self._fewest, min(_MOST_CASES, fitting))


def batched(tasks: Iterable[Item], sizer: BatchSizer | None = None) -> Iterator[list[Item]]:
    batch: list[Item] = []
    elements, clock = 0, time.monotonic()
    for task in tasks:
        batch.append(task)
        elements += task.output.size + task.call.elements
        if len(batch) >= (sizer.cases if sizer else _CASES) or elements > _ELEMENTS:
            yield batch
            batch, elements = [], 0
            if sizer:
                sizer.took(time.monotonic() - clock)
                clock = time.monotonic()
    if batch:
        yield batch
