"""The channel to a page in a browser."""

from contextlib import ExitStack

from ciflow.backends.browser.launchers import launcher_for
from ciflow.backends.browser.server import PageServer
from ciflow.backends.host import START_SECONDS, Adapter, HostLost, Target
from ciflow.backends.identity import gpu_named
from ciflow.backends.webgpu.channel import Message
from ciflow.spec.errors import CannotRun


class BrowserChannel:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._running = ExitStack()

    def start(self) -> Adapter:
        backend = self._target.backend
        self._server = PageServer()
        self._running.callback(self._server.close)
        self._running.enter_context(launcher_for(backend)(self._server.url, self._target))
        try:
            hello = self._server.receive(START_SECONDS).head
        except HostLost as error:
            raise CannotRun(f"{backend} did not load the test page: {error}") from error
        if "error" in hello:
            help = f"check the GPU's driver, and that this {backend} has WebGPU"
            raise CannotRun(f"{backend} has no WebGPU adapter: {hello['error']}", help)
        return Adapter(
            name=hello["name"] or "an adapter with no name",
            gpu=gpu_named(hello["name"], fallback=hello["fallback"]),
            features=tuple(hello["features"]),
            versions={"browser": hello["browser"]},
        )

    def send(self, message: Message) -> None:
        self._server.to_page.put(message)

    def receive(self, seconds: float) -> Message:
        return self._server.receive(seconds)

    def stop(self) -> None:
        self._running.close()
