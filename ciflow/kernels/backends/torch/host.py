"""ciflow's end of the torch backend."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

from ciflow.core.libraries import is_shipped
from ciflow.core.platforms import Gpu
from ciflow.kernels.backends.host import (
    Adapter,
    HostLost,
    Packed,
    Target,
    TimingRequest,
    TimingSamples,
    receive_or_yield,
)
from ciflow.kernels.backends.worker import Worker
from ciflow.kernels.numerics.calls import Computed, NotComputed, Outcome, Task
from ciflow.kernels.numerics.tensors import Tensor
from ciflow.kernels.processes.shared_torch import torch_environment

TaskReply = bytes | list[bytes]
"""A pickled outcome; or just the data of each result, if all have the expected dtype and shape."""


class TorchWorker:
    """A worker that opens the target's torch device, and runs `serve` of `module`."""

    def __init__(self, module: str, target: Target, *, spins: bool = False) -> None:
        # Only the CPU and CUDA are known to work in a process that was forked after torch had loaded.
        kind = (target.device or "cpu").partition(":")[0]
        may_fork = kind == "cpu" or (kind, target.gpu) == ("cuda", Gpu.NVIDIA)
        self._worker = Worker(module, torch_environment(spins=spins), may_fork)
        self._target = target

    def start(self) -> Adapter:
        adapter: Adapter = self._worker.start(self._target)
        return adapter

    def ask(self, request: object, seconds: float) -> Any:
        """For a request that has one reply. Raises HostLost."""
        self._worker.send(request)
        return self._receive(seconds)

    def finish(self) -> None:
        self._worker.finish()

    def stop(self) -> None:
        self._worker.stop()

    def _receive(self, seconds: float) -> Any:
        reply = self._worker.receive(seconds)
        if isinstance(reply, HostLost):  # the worker lives, but its device no longer works
            raise reply
        return reply


def _pickled(tasks: Sequence[Task], timing: TimingRequest | None = None) -> bytes:
    # A subclass may carry the expected values, which must never reach the code under test.
    return pickle.dumps(([Task(task.call, task.outputs) for task in tasks], timing), pickle.HIGHEST_PROTOCOL)


def _outcome(task: Task, reply: TaskReply) -> Outcome:
    if isinstance(reply, list):
        return Computed(outputs=tuple(map(Tensor.from_bytes, task.outputs, reply)))
    outcome: Outcome = pickle.loads(reply)
    return outcome


class TorchHost(TorchWorker):
    answers_each = True

    def __init__(self, target: Target) -> None:
        super().__init__("ciflow.kernels.backends.torch.service", target)
        self._awaited = 0

    def pack(self, tasks: Sequence[Task], adapter: Adapter) -> Packed:
        return Packed((len(tasks), _pickled(tasks)), lambda n, reply: [_outcome(tasks[n], reply)])

    def submit(self, request: tuple[int, bytes]) -> None:
        self._awaited, data = request
        self._worker.send(data)

    def collect(self, seconds: float) -> Iterator[TaskReply | None]:
        for _ in range(self._awaited):
            reply = yield from receive_or_yield(self._receive, seconds)
            yield reply

    def time(
        self, task: Task, adapter: Adapter, timing: TimingRequest, seconds: float
    ) -> TimingSamples | NotComputed:
        samples: TimingSamples | NotComputed = pickle.loads(self.ask(_pickled([task], timing), seconds))
        return samples

    def finish(self) -> None:
        if not is_shipped(self._target.library):  # no user code has run, and torch takes a while to exit
            super().finish()
