"""Where a case executes: always in another process than the judge."""

from ciflow.backends.host import Host, Target
from ciflow.spec.libraries import is_javascript
from ciflow.spec.platforms import Backend


def host_for(target: Target) -> Host:
    if target.backend is Backend.TORCH:
        from ciflow.backends.torch.host import TorchHost

        return TorchHost(target)
    if target.backend is Backend.PROCESS:
        from ciflow.backends.process.host import ProcessHost

        return ProcessHost(target)
    if is_javascript(target.library):
        from ciflow.backends.browser.host import ScriptHost

        return ScriptHost(target)
    from ciflow.backends.webgpu.host import KernelHost, kernel_library
    from ciflow.backends.webgpu.native import NativeChannel

    library = kernel_library(target)
    if target.backend.is_browser:
        from ciflow.backends.browser.channel import BrowserChannel

        return KernelHost(BrowserChannel(target), library)
    return KernelHost(NativeChannel(target), library)
