"""The judge's side of every WebGPU backend that runs WGSL kernels."""

from collections.abc import Sequence
from itertools import groupby

from ciflow.backends.fallback import unit_of
from ciflow.backends.host import Adapter, BatchRefused, HostLost, Target
from ciflow.backends.webgpu.arenas import Arenas, Placement, outcome_of
from ciflow.backends.webgpu.channel import Channel
from ciflow.backends.webgpu.request import DEFAULT_LIMITS
from ciflow.libraries import builtin
from ciflow.libraries.kernel import Device, Kernel, KernelLibrary
from ciflow.numerics.calls import NotComputed, Outcome, Task
from ciflow.spec.libraries import Shipped
from ciflow.spec.results import Status

_MOST_LAPS = 32
"""Each unit of a batch is submitted and timed by itself, unless there are more, as in fuzzing."""


def kernel_library(target: Target) -> KernelLibrary:
    if target.library == Shipped.BUILTIN:
        return builtin.kernel_for
    from ciflow.backends.webgpu.listing import load_kernels

    return load_kernels(target).kernel_for


class KernelHost:
    def __init__(self, channel: Channel, library: KernelLibrary) -> None:
        self._channel = channel
        self._library = library
        self._device = Device()
        self._laps: list[list[Placement | NotComputed]] = []
        """What is pending, in the groups that are timed."""
        self._is_sent = False

    def start(self) -> Adapter:
        adapter = self._channel.start()
        self._device = Device(frozenset(adapter.features), adapter.limits)
        return adapter

    def submit(self, tasks: Sequence[Task]) -> None:
        arenas, ends, self._laps = Arenas(), [], []
        units = [list(unit) for _, unit in groupby(tasks, unit_of)]
        for lap in units if len(units) <= _MOST_LAPS else [list(tasks)]:
            kernels = [(task, self._kernel(task)) for task in lap]
            self._laps.append(
                [arenas.add(task, one) if isinstance(one, Kernel) else one for task, one in kernels]
            )
            ends.append(arenas.dispatch_count)
        self._is_sent = len(tasks) == 1 or arenas.largest <= DEFAULT_LIMITS["maxBufferSize"]
        if self._is_sent:
            self._channel.send(arenas.message(ends))

    def collect(self, seconds: float) -> list[Outcome]:
        if not self._is_sent:
            raise BatchRefused("the batch does not fit into one buffer")
        reply = self._channel.receive(seconds)
        if lost := reply.head.get("lost"):
            raise HostLost(f"the device was lost: {lost}")
        if error := reply.head.get("error"):
            raise BatchRefused(error)
        written, compiling = [memoryview(blob) for blob in reply.blobs], dict(reply.head["compiling"])
        outcomes: list[Outcome] = []
        for lap, running in zip(self._laps, reply.head["laps"], strict=True):
            for entry in lap:
                if isinstance(entry, Placement):
                    spent = running / len(lap) + sum(compiling.pop(key, 0) for key in entry.shaders)
                    outcomes.append(outcome_of(entry, written, reply.head["broken"], spent))
                else:
                    outcomes.append(entry)
        return outcomes

    def stop(self) -> None:
        self._channel.stop()

    def _kernel(self, task: Task) -> Kernel | NotComputed:
        try:
            return self._library(task, self._device)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # A fixture can hold shapes or attributes that its op does not take.
            return NotComputed(Status.ERROR, f"no kernel fits this call: {type(error).__name__}: {error}")
