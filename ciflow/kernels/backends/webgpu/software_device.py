"""A software device of ciflow's own, on which it runs changed copies of a failing kernel."""

from dataclasses import replace

from ciflow.core.platforms import Backend, Gpu
from ciflow.kernels.backends.host import Adapter, Target
from ciflow.kernels.backends.webgpu.channel import NativeChannel
from ciflow.kernels.backends.webgpu.host import KernelHost
from ciflow.kernels.libraries.kernel import KernelLibrary
from ciflow.kernels.numerics.calls import Outcome, Task


class SoftwareDevice:
    """It starts when it is first used, and again after `close`."""

    def __init__(self, target: Target, library: KernelLibrary) -> None:
        native = replace(target, backend=Backend.WGPU, gpu=Gpu.SOFTWARE, options={})
        self._host = KernelHost(NativeChannel(native), library)
        self._adapter: Adapter | None = None

    def run(self, task: Task, seconds: float, *, is_quiet: bool = False) -> Outcome:
        """Raises CiflowError, HostLost or BatchRefused. With `is_quiet`, the compiler logs nothing."""
        self._adapter = self._adapter or self._host.start()
        packed = self._host.pack([task], self._adapter)
        self._host.submit(replace(packed.request, head={**packed.request.head, "isQuiet": is_quiet}))
        [outcome] = packed.read(0, *filter(None, self._host.collect(seconds)))
        return outcome

    def close(self) -> None:
        self._adapter = None
        self._host.stop()
