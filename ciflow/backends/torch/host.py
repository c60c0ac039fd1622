"""The judge's side of the torch backend."""

from collections.abc import Sequence
from dataclasses import dataclass

from ciflow.backends.host import Adapter, HostLost, Target
from ciflow.backends.worker import Worker
from ciflow.truth.calls import Outcome, Task

SLICE_SECONDS = 0.5
"""The worker answers after this long with what it has, so that the time limit is a case's, not a batch's."""


@dataclass(frozen=True)
class Progress:
    outcomes: list[Outcome]
    lost: str | None = None
    """The error of the next task, after which the device no longer works."""


class TorchHost:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._worker = Worker("ciflow.backends.torch.entry")
        self._awaited = 0

    def start(self) -> Adapter:
        adapter: Adapter = self._worker.start(self._target)
        return adapter

    def submit(self, tasks: Sequence[Task]) -> None:
        # A subclass may carry the expected values, which must never reach the code under test.
        self._worker.send([Task(task.call, task.output) for task in tasks])
        self._awaited = len(tasks)

    def collect(self, seconds: float) -> list[Outcome]:
        outcomes: list[Outcome] = []
        while True:
            progress: Progress = self._worker.receive(seconds)
            outcomes += progress.outcomes
            if progress.lost:
                error = HostLost(progress.lost)
                error.finished = outcomes
                raise error
            if len(outcomes) == self._awaited:
                return outcomes
            self._worker.send([])

    def stop(self) -> None:
        self._worker.stop()
