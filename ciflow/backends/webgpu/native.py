"""The channel to wgpu-py."""

from ciflow.backends.host import Adapter, Target
from ciflow.backends.webgpu.channel import Message
from ciflow.backends.webgpu.request import Request
from ciflow.backends.worker import Worker


class NativeChannel:
    def __init__(self, target: Target) -> None:
        self._wanted = target.gpu, Request.of(target)
        self._worker = Worker("ciflow.backends.webgpu.service")

    def start(self) -> Adapter:
        adapter: Adapter = self._worker.start(self._wanted)
        return adapter

    def send(self, message: Message) -> None:
        self._worker.send(message)

    def receive(self, seconds: float) -> Message:
        reply: Message = self._worker.receive(seconds)
        return reply

    def stop(self) -> None:
        self._worker.stop()
