"""The judge's side of the torch backend."""

from collections.abc import Iterator, Sequence

from ciflow.backends.host import Adapter, HostLost, Target
from ciflow.backends.worker import Worker
from ciflow.numerics.calls import Outcome, Task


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
        self._worker.send([Task(task.call, task.outputs) for task in tasks])
        self._awaited = len(tasks)

    def collect(self, seconds: float) -> Iterator[Outcome]:
        """The worker answers task by task, so a crash or a hang names its own case."""
        for _ in range(self._awaited):
            reply: Outcome | HostLost = self._worker.receive(seconds)
            if isinstance(reply, HostLost):
                raise reply
            yield reply

    def stop(self) -> None:
        self._worker.stop()
