"""The judge's side of every WebGPU backend that runs WGSL kernels."""

from collections.abc import Sequence

from ciflow.backends.host import Adapter, BatchRefused, HostLost, Target
from ciflow.backends.webgpu.arenas import Arenas, Placement, outcome_of
from ciflow.backends.webgpu.channel import Channel
from ciflow.libraries import builtin
from ciflow.libraries.kernel import Kernel, KernelLibrary
from ciflow.numerics.calls import NotComputed, Outcome, Task
from ciflow.spec.libraries import Shipped
from ciflow.spec.results import Status


def kernel_library(target: Target) -> KernelLibrary:
    if target.library == Shipped.BUILTIN:
        return builtin.kernel_for
    from ciflow.backends.webgpu.listing import load_kernels

    return load_kernels(target).kernel_for


class KernelHost:
    def __init__(self, channel: Channel, library: KernelLibrary) -> None:
        self._channel = channel
        self._library = library
        self._features: frozenset[str] = frozenset()
        self._pending: list[Placement | NotComputed] = []

    def start(self) -> Adapter:
        adapter = self._channel.start()
        self._features = frozenset(adapter.features)
        return adapter

    def submit(self, tasks: Sequence[Task]) -> None:
        arenas = Arenas()
        kernels = [(task, self._kernel(task)) for task in tasks]
        self._pending = [
            arenas.add(task, found) if isinstance(found, Kernel) else found for task, found in kernels
        ]
        self._channel.send(arenas.message())

    def collect(self, seconds: float) -> list[Outcome]:
        reply = self._channel.receive(seconds)
        if lost := reply.head.get("lost"):
            raise HostLost(f"the device was lost: {lost}")
        if error := reply.head.get("error"):
            raise BatchRefused(error)
        written = memoryview(reply.blobs[0])
        return [
            outcome_of(entry, written, reply.head["broken"]) if isinstance(entry, Placement) else entry
            for entry in self._pending
        ]

    def stop(self) -> None:
        self._channel.stop()

    def _kernel(self, task: Task) -> Kernel | NotComputed:
        try:
            return self._library(task, self._features)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # A fixture can hold shapes or attributes that its op does not take.
            return NotComputed(Status.ERROR, f"no kernel fits this call: {type(error).__name__}: {error}")
