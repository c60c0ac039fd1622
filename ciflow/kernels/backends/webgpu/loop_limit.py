"""Telling whether a failure comes from llvmpipe, which silently ends loops after 65,535 iterations."""

import re
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ciflow.core.dtypes import DType
from ciflow.core.errors import CiflowError
from ciflow.core.libraries import backends_of
from ciflow.core.platforms import Backend, Gpu
from ciflow.kernels.backends.host import Adapter, BatchRefused, HostLost, Target
from ciflow.kernels.backends.webgpu.host import kernel_library
from ciflow.kernels.backends.webgpu.software_device import SoftwareDevice
from ciflow.kernels.libraries.kernel import (
    Access,
    Binding,
    Device,
    Kernel,
    KernelLibrary,
    OutputBuffer,
    Shader,
)
from ciflow.kernels.libraries.wgsl.text import uncommented
from ciflow.kernels.numerics.calls import Computed, NotComputed, Task
from ciflow.kernels.numerics.tensors import TensorSpec

_LIMIT = "the software driver llvmpipe silently stops a thread's loops after 65,535 iterations in total"
_REMEDY = "A real GPU has no such limit: split the work over more threads, or skip the case on this driver"
_LONG = 1 << 14
_SECONDS = 60
_BINDING = 999  # as in loop_counter.wgsl
_LOOP = re.compile(r"\b(?:for|while|loop)\b[^{]*\{")


def _is_llvmpipe(target: Target, adapter: Adapter) -> bool:
    """Firefox does not name its adapter."""
    is_unnamed = target.backend is Backend.FIREFOX and sys.platform == "linux" and adapter.gpu is Gpu.SOFTWARE
    return is_unnamed or "llvmpipe" in adapter.name


class LoopLimit:
    """Reruns a kernel that failed, with a counter in its loops, on a device of its own."""

    def __init__(self, target: Target, adapter: Adapter) -> None:
        self._target, self._applies = target, _is_llvmpipe(target, adapter)
        self._device = Device(frozenset(adapter.features), adapter.limits)
        self._software = SoftwareDevice(target, self._counting)

    def note(self, task: Task) -> str | None:
        """Only ciflow's own dispatches can be counted. For other libraries, long inputs give a hint."""
        if not self._applies:
            return None
        if Backend.WGPU in backends_of(self._target.library):
            return (
                f"{_LIMIT}, and this kernel reaches that limit. {_REMEDY}" if self._is_reached(task) else None
            )
        lengths = [length for tensor in task.call.inputs for length in tensor.shape]
        is_long = max([task.call.elements // max(1, task.output.size), *lengths]) >= _LONG
        return f"this may not be the kernel's fault: {_LIMIT}" if is_long else None

    def close(self) -> None:
        self._software.close()

    @cached_property
    def _library(self) -> KernelLibrary:
        return kernel_library(self._target)

    def _has_loops(self, task: Task) -> bool:
        kernel = self._library(Task(task.call, task.outputs), self._device)
        dispatches = kernel.dispatches if isinstance(kernel, Kernel) else ()
        return any(_LOOP.search(one.shader.source) for one in dispatches)

    def _is_reached(self, task: Task) -> bool:
        with suppress(CiflowError, HostLost, BatchRefused):
            if not self._has_loops(task):
                return False
            counted = Task(task.call, (*task.outputs, TensorSpec(DType.U32, (1,))))
            outcome = self._software.run(counted, _SECONDS)
            return isinstance(outcome, Computed) and outcome.outputs[-1].data[0] == 1
        self.close()
        return False

    def _counting(self, task: Task, _: Device) -> Kernel | NotComputed:
        *outputs, _flag = task.outputs
        kernel = self._library(Task(task.call, tuple(outputs)), self._device)
        if not isinstance(kernel, Kernel):
            return kernel
        flag = Binding(_BINDING, Access.WRITE, OutputBuffer(len(outputs)))
        dispatches = (
            one._replace(shader=_counted(one.shader), bindings=(*one.bindings, flag))
            for one in kernel.dispatches
        )
        return replace(kernel, dispatches=tuple(dispatches))


def _counted(shader: Shader) -> Shader:
    source = _LOOP.sub(r"ciflow_count(); \g<0> ciflow_count();", uncommented(shader.source))
    counter = Path(__file__).with_name("loop_counter.wgsl").read_text("utf-8")
    return replace(shader, source=f"{source}\n{counter}")
