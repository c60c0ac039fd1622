"""The judge's side of the torch backend."""

from collections.abc import Sequence

from ciflow.backends.host import Adapter, Target
from ciflow.backends.worker import Worker
from ciflow.truth.calls import Outcome, Task


class TorchHost:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._worker = Worker("ciflow.backends.torch.service")

    def start(self) -> Adapter:
        adapter: Adapter = self._worker.start(self._target)
        return adapter

    def submit(self, tasks: Sequence[Task]) -> None:
        # A subclass may carry the expected values, which must never reach the code under test.
        self._worker.send([Task(task.call, task.output) for task in tasks])

    def collect(self, seconds: float) -> list[Outcome]:
        outcomes: list[Outcome] = self._worker.receive(seconds)
        return outcomes

    def stop(self) -> None:
        self._worker.stop()
