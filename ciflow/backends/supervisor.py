"""Keeping a host running, so that a crash or a hang costs one case."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self, TypeVar

from ciflow.backends.host import BatchRefused, Host, HostLost
from ciflow.backends.identity import check_gpu
from ciflow.spec.errors import CiflowError
from ciflow.spec.platforms import Gpu
from ciflow.spec.results import Status
from ciflow.truth.calls import NotComputed, Outcome, Task

Item = TypeVar("Item", bound=Task)

MOST_LOSSES_IN_A_ROW = 8


class Supervisor:
    def __init__(self, host: Host, gpu: Gpu | None, case_seconds: float) -> None:
        self._host = host
        self._gpu = gpu
        self._case_seconds = case_seconds
        self._losses = 0

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._host.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._host.stop()

    def run(self, batches: Iterable[Sequence[Item]]) -> Iterator[tuple[Item, Outcome]]:
        """In order. While the host works on one batch, the caller judges the last and the next is made."""
        upcoming = iter(batches)
        batch = next(upcoming, None)
        done: list[tuple[Item, Outcome]] = []
        while batch is not None:
            self._host.submit(batch)
            yield from done
            following = next(upcoming, None)
            try:
                done = list(zip(batch, self._host.collect(self._case_seconds), strict=True))
                self._losses = 0
            except (HostLost, BatchRefused) as error:
                done = []
                yield from self._one_by_one(batch, error)
            batch = following
        yield from done

    def _start(self) -> None:
        # Checked on every start: after a GPU crash, a browser may come back on software.
        self.adapter = self._host.start()
        check_gpu(self._gpu, self.adapter)

    def _one_by_one(self, batch: Sequence[Item], error: Exception) -> Iterator[tuple[Item, Outcome]]:
        if len(batch) == 1:
            yield batch[0], NotComputed(Status.ERROR, str(error))
        self._recover(error)
        for task in batch if len(batch) > 1 else ():
            yield from self.run([[task]])

    def _recover(self, error: Exception) -> None:
        if not isinstance(error, HostLost):
            return
        self._losses += 1
        if self._losses >= MOST_LOSSES_IN_A_ROW:
            raise CiflowError(
                f"gave up after {self._losses} crashes or hangs in a row; the last: {error}",
                "repeat one of the failed cases with `ciflow repro`",
            )
        self._host.stop()
        self._start()
