"""The worker's side of the wgpu backend. page/kernels.mjs does the same in a browser."""

import contextlib
import itertools
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import wgpu

from ciflow.backends.host import Adapter
from ciflow.backends.identity import preferred
from ciflow.backends.webgpu.channel import Message
from ciflow.backends.webgpu.enumeration import identity_of, native_adapters
from ciflow.backends.webgpu.request import Request
from ciflow.spec.errors import CannotRun
from ciflow.spec.platforms import Gpu

_USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_SRC
_LEAST_BYTES = 256


def serve(wanted: tuple[Gpu | None, Request]) -> tuple[Adapter, Callable[[Message], Message]]:
    gpu, request = wanted
    if not (found := native_adapters()):
        help = "install the GPU's Vulkan driver; with no GPU, on Debian: apt-get install mesa-vulkan-drivers"
        raise CannotRun("wgpu found no adapter", help)
    chosen = found[preferred(gpu, [identity_of(one) for one in found])]
    granted = request.granted(identity_of(chosen))
    # wgpu's own name for the feature. Its lowest supported release knows no other.
    features = [name.replace("subgroups", "subgroup") for name in granted.features]
    device = chosen.request_device_sync(required_features=features, required_limits=dict(granted.limits))
    return granted, _Executor(device).run


def _for_naga(source: str) -> str:
    """naga has the subgroup functions, and refuses the directive that the standard demands for them."""

    def without(directive: re.Match[str]) -> str:
        kept = [name for name in re.findall(r"\w+", directive[1]) if name != "subgroups"]
        return (f"enable {', '.join(kept)};" if kept else "") + "\n" * directive[0].count("\n")

    return re.sub(r"\benable\s([\w\s,]*\bsubgroups\b[\w\s,]*);", without, source)


def _compile_error(name: str, error: Exception) -> str:
    """naga draws the place under its message, and calls every file `wgsl`."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip()
    if match := re.search(r"error: ([^\n]*)\s*┌─ [^\n]*?:(\d+):(\d+)\n(.*)", text, re.DOTALL):
        return f"{name}:{match[2]}:{match[3]}: {match[1]}\n{match[4]}"
    return f"{name}: {text}"


class _Executor:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._pipelines: dict[str, tuple[Any, Any] | str] = {}

    def run(self, message: Message) -> Message:
        compiling = {}
        for key, description in message.head["pipelines"].items():
            if key not in self._pipelines:
                began = time.monotonic()
                self._pipelines[key] = self._compile(description)
                compiling[key] = time.monotonic() - began
        broken = {
            key: found for key in message.head["pipelines"] if isinstance(found := self._pipelines[key], str)
        }
        try:
            with contextlib.ExitStack() as cleanup:
                laps, written = self._execute(message, cleanup)
                return Message({"broken": broken, "compiling": compiling, "laps": laps}, written)
        except wgpu.GPUError as error:
            is_lost = re.search(r"device (is|was|has been) lost", str(error), re.IGNORECASE)
            return Message({"lost" if is_lost else "error": str(error)})

    def _compile(self, description: Mapping[str, Any]) -> tuple[Any, Any] | str:
        groups = [
            [
                {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": access}}
                for number, access in group
            ]
            for group in description["layout"]
        ]
        try:
            module = self._device.create_shader_module(code=_for_naga(description["source"]))
            layouts = [self._device.create_bind_group_layout(entries=entries) for entries in groups]
            pipeline = self._device.create_compute_pipeline(
                layout=self._device.create_pipeline_layout(bind_group_layouts=layouts),
                compute={
                    "module": module,
                    "entry_point": description["entry"],
                    "constants": description["constants"],
                },
            )
        except wgpu.GPUError as error:
            return _compile_error(description["name"], error)
        return pipeline, layouts

    def _execute(self, message: Message, cleanup: contextlib.ExitStack) -> tuple[list[float], list[bytes]]:
        device, head = self._device, message.head
        arenas = [device.create_buffer(size=max(_LEAST_BYTES, head["scratch"]), usage=_USAGE)]
        for blob in message.blobs:
            arenas.append(device.create_buffer_with_data(data=blob or bytes(_LEAST_BYTES), usage=_USAGE))
        for arena in arenas:
            cleanup.callback(arena.destroy)
        laps = []
        for start, end in itertools.pairwise([0, *head["laps"]]):
            began = time.monotonic()
            self._submit(head["dispatches"][start:end], arenas)
            device.queue.read_buffer(arenas[-1], 0, 4)  # waits for the device
            laps.append(time.monotonic() - began)
        return laps, [bytes(device.queue.read_buffer(arena)) for arena in arenas[2:]]

    def _submit(self, dispatches: Sequence[Any], arenas: Sequence[Any]) -> None:
        device = self._device
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        for key, groups, workgroups in dispatches:
            if isinstance(compiled := self._pipelines[key], str):
                continue
            pipeline, layouts = compiled
            compute.set_pipeline(pipeline)
            for group, bindings in enumerate(groups):
                entries = [
                    {"binding": number, "resource": {"buffer": arenas[arena], "offset": offset, "size": size}}
                    for number, arena, offset, size in bindings
                ]
                compute.set_bind_group(
                    group, device.create_bind_group(layout=layouts[group], entries=entries)
                )
            compute.dispatch_workgroups(*workgroups)
        compute.end()
        device.queue.submit([encoder.finish()])
