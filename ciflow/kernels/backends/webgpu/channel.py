"""The connection to a WebGPU device in another process."""

import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pickle import PickleBuffer
from typing import Any, Protocol

from ciflow.kernels.backends.host import START_SECONDS, Adapter, Target
from ciflow.kernels.backends.webgpu.request import DeviceRequest
from ciflow.kernels.backends.worker import Worker, answer_requests
from ciflow.kernels.processes import forking

_SERVICE = "ciflow.kernels.backends.webgpu.service"


@dataclass(frozen=True)
class GpuMessage:
    """Some JSON and some raw bytes."""

    head: Mapping[str, Any]
    blobs: Sequence[bytes | memoryview] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuMessage, (self.head, [PickleBuffer(blob) for blob in self.blobs])


class Channel(Protocol):
    def start(self) -> Adapter: ...

    def send(self, message: GpuMessage) -> None: ...

    def receive(self, seconds: float) -> GpuMessage:
        """Raises HostLost."""

    def stop(self) -> None: ...


def keep_wgpu_loaded() -> None:
    """From now on, the worker of each device is forked from this process as it is. No driver is loaded yet.

    Call it before torch is imported, whose libraries may clash with a driver's.
    """
    forking.load([_SERVICE, "wgpu.backends.wgpu_native"])
    _DeviceWorker.server = forking.fork_into_server(answer_requests)


class _DeviceWorker(Worker):
    server: socket.socket | None = None

    def spawn(self) -> AbstractContextManager[subprocess.Popen[bytes] | forking.Forked]:
        return forking.forked(self.server, START_SECONDS) if self.server else super().spawn()


class NativeChannel:
    def __init__(self, target: Target) -> None:
        self._wanted = target.gpu, DeviceRequest.of(target)
        self._worker = _DeviceWorker(_SERVICE)

    def start(self) -> Adapter:
        adapter: Adapter = self._worker.start(self._wanted)
        return adapter

    def send(self, message: GpuMessage) -> None:
        self._worker.send(message)

    def receive(self, seconds: float) -> GpuMessage:
        reply: GpuMessage = self._worker.receive(seconds)
        return reply

    def stop(self) -> None:
        self._worker.stop()
