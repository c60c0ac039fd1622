"""Keeping a host running, so that a crash or a hang costs one case."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from ciflow.backends.fallback import Evidence, unit_of
from ciflow.backends.host import BatchRefused, Host, HostLost, HostSilent
from ciflow.backends.identity import check_gpu
from ciflow.backends.stopwatch import Stopwatch
from ciflow.numerics.calls import Computed, NotComputed, Outcome, Task
from ciflow.spec.errors import CiflowError
from ciflow.spec.platforms import Gpu
from ciflow.spec.results import NOT_RUN, Status

Item = TypeVar("Item", bound=Task)

_LARGE_ELEMENTS = 1 << 21
_CALL_ELEMENTS = 1 << 14
"""Sending a call costs about as much as sending this many elements."""
_MOST_ALONE = 128
_PART = 32

MOST_LOSSES_OF_A_UNIT = 6
MOST_LOSSES_IN_A_ROW = 15

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Retried(Computed):
    """Stands for a batch that crashed, though each of its cases then ran alone. If right, it is flaky."""

    crash: str


class Supervisor:
    def __init__(self, host: Host, gpu: Gpu | None, case_seconds: float) -> None:
        self._host = host
        self._gpu = gpu
        self._case_seconds = case_seconds
        self.stopwatch = Stopwatch()
        self._evidence = Evidence()
        self._is_lost = False
        self._streak: Counter[str] = Counter()
        """The cases that lost the host since one last answered, by unit."""
        self._abandoned: dict[str, NotComputed] = {}

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._host.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._host.stop()

    def renew(self) -> None:
        """The next case meets a fresh host, and no unit stays given up."""
        self._is_lost = True
        self.forgive()

    def forgive(self) -> None:
        """For a caller who crashes the host on purpose."""
        self._streak.clear()
        self._abandoned.clear()

    def run(self, batches: Iterable[Sequence[Item]]) -> Iterator[tuple[Item, Outcome]]:
        """One outcome a task. They come in order, but for those that `Evidence` holds back."""
        return self._evidence.settled(self._run(batches))

    def _run(self, batches: Iterable[Sequence[Item]]) -> Iterator[tuple[Item, Outcome]]:
        """While the host works on one batch, the caller judges the last and the next is made."""
        upcoming = iter(batches)
        batch = next(upcoming, None)
        done: list[tuple[Item, Outcome]] = []
        while batch is not None:
            if self._abandoned and any(unit_of(task) in self._abandoned for task in batch):
                yield from done
                done = []
                yield from self._work_off(batch)
                batch = next(upcoming, None)
                continue
            self._submit(batch)
            yield from done
            done = []
            is_large = any(max(task.call.elements, task.output.size) > _LARGE_ELEMENTS for task in batch)
            following = None if is_large else next(upcoming, None)
            try:
                outcomes = self._host.collect(self._case_seconds)
            except (HostLost, BatchRefused) as error:
                # What the guilty case costs is known once it has run alone.
                self._share(batch, [None] * len(batch))
                yield from self._after(error, batch)
            else:
                if isinstance(outcomes, list):
                    self._share(
                        batch, [one.seconds if isinstance(one, Computed) else None for one in outcomes]
                    )
                    done = self._answered(batch, outcomes)
                else:
                    yield from self._as_they_come(batch, outcomes)
            if is_large:  # it is judged and let go before the next is made, so memory holds one at a time
                yield from done
                done, batch = [], ()
                following = next(upcoming, None)
            batch = following
        yield from done

    def _start(self) -> None:
        # Checked on every start: after a GPU crash, a browser may come back on software.
        self.adapter = self._host.start()
        check_gpu(self._gpu, self.adapter)

    def _submit(self, batch: Sequence[Task]) -> None:
        if self._is_lost:
            self._host.stop()
            self._start()
            self._is_lost = False
        self._host.submit(batch)
        self._share(batch, [_CALL_ELEMENTS + task.call.elements for task in batch])

    def _share(self, batch: Sequence[Task], weights: Sequence[float | None]) -> None:
        self.stopwatch.share(list(map(unit_of, batch)), weights)

    def _answered(self, batch: Sequence[Item], outcomes: Sequence[Outcome]) -> list[tuple[Item, Outcome]]:
        if any(isinstance(outcome, Computed) or outcome.status is not Status.SKIP for outcome in outcomes):
            self._streak.clear()
        return list(zip(batch, outcomes, strict=True))

    def _work_off(self, tasks: Sequence[Item]) -> Iterator[tuple[Item, Outcome]]:
        """Runs these to the end, with nothing else in flight: each alone, or very many in smaller batches."""
        if len(tasks) > _MOST_ALONE:
            for start in range(0, len(tasks), _PART):
                yield from self._run([tasks[start : start + _PART]])
            return
        for task in tasks:
            if outcome := self._abandoned.get(unit_of(task)):
                yield task, outcome
            else:
                yield from self._run([[task]])

    def _as_they_come(
        self, batch: Sequence[Item], outcomes: Iterator[Outcome]
    ) -> Iterator[tuple[Item, Outcome]]:
        for position, task in enumerate(batch):
            try:
                outcome = next(outcomes)
            except HostLost as error:
                self.stopwatch.charge(unit_of(task))
                yield from self._after(error, [task])
                yield from self._work_off(batch[position + 1 :])
                return
            self.stopwatch.charge(unit_of(task))
            yield from self._answered([task], [outcome])

    def _after(self, error: HostLost | BatchRefused, batch: Sequence[Item]) -> Iterator[tuple[Item, Outcome]]:
        self._is_lost = isinstance(error, HostLost)
        if len(batch) > 1:
            yield from self._search(error, batch) if isinstance(error, HostLost) else self._work_off(batch)
            return
        yield batch[0], _error(error)
        if isinstance(error, HostLost):
            self._count_loss(unit_of(batch[0]), error)

    def _search(self, error: HostLost, batch: Sequence[Item]) -> Iterator[tuple[Item, Outcome]]:
        """Runs each task alone. If none repeats the loss, the last that computes carries word of it."""
        began = time.monotonic()
        carrier: tuple[Item, Computed] | None = None
        waiting: list[tuple[Item, Outcome]] = []
        repeated = False
        for task, outcome in self._work_off(batch):
            repeated = repeated or self._is_lost
            if isinstance(outcome, Computed) or repeated:
                yield from waiting
                waiting = []
            waiting.append((task, outcome))
            if repeated:
                yield waiting.pop()
            elif isinstance(outcome, Computed):
                carrier = task, outcome
        # The limit is for one case: many slow ones may pass it together.
        was_slow = isinstance(error, HostSilent) and time.monotonic() - began > self._case_seconds / 2
        if not repeated and not was_slow:
            crash = (
                f"a batch of {len(batch)} cases with this one was lost, and no case alone repeats it: {error}"
            )
            _log.warning("warning: %s: %s", unit_of(waiting[0][0]), crash)
            waiting[0] = waiting[0][0], _retried(carrier[1], crash) if carrier else _error(crash)
        yield from waiting

    def _count_loss(self, unit: str, error: HostLost) -> None:
        self._streak[unit] += 1
        if self._streak.total() >= MOST_LOSSES_IN_A_ROW:
            raise CiflowError(
                f"gave up after {self._streak.total()} crashes or hangs in a row; the last: {error}",
                "repeat one of the failed cases with `ciflow repro`",
            )
        if self._streak[unit] >= MOST_LOSSES_OF_A_UNIT:
            reason = (
                f"gave up on {unit} after {self._streak[unit]} crashes or hangs in a row; the last: {error}"
            )
            _log.warning("warning: %s", reason)
            self._abandoned[unit] = NotComputed(Status.ERROR, f"not run: {reason}", NOT_RUN)


def _error(cause: object) -> NotComputed:
    return NotComputed(Status.ERROR, str(cause))


def _retried(computed: Computed, crash: str) -> Retried:
    return Retried(outputs=computed.outputs, faults=computed.faults, storage=computed.storage, crash=crash)
