"""The worker's side of the wgpu backend. page/kernels.mjs does the same in a browser."""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import wgpu

from ciflow.backends.host import Adapter
from ciflow.backends.identity import preferred
from ciflow.backends.webgpu.channel import Message
from ciflow.backends.webgpu.enumeration import identity_of, native_adapters
from ciflow.spec.errors import CannotRun
from ciflow.spec.platforms import Gpu

_USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_SRC
_LEAST_BYTES = 256


def serve(gpu: Gpu | None) -> tuple[Adapter, Callable[[Message], Message]]:
    if not (found := native_adapters()):
        help = "install the GPU's Vulkan driver; with no GPU, on Debian: apt-get install mesa-vulkan-drivers"
        raise CannotRun("wgpu found no adapter", help)
    chosen = found[preferred(gpu, [identity_of(one) for one in found])]
    device = chosen.request_device_sync(required_features=list(identity_of(chosen).features))
    return identity_of(chosen), _Executor(device).run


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
        for key, description in message.head["pipelines"].items():
            if key not in self._pipelines:
                self._pipelines[key] = self._compile(description)
        broken = {
            key: found for key in message.head["pipelines"] if isinstance(found := self._pipelines[key], str)
        }
        try:
            with contextlib.ExitStack() as cleanup:
                return Message({"broken": broken}, [self._execute(message, cleanup)])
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
            module = self._device.create_shader_module(code=description["source"])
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

    def _execute(self, message: Message, cleanup: contextlib.ExitStack) -> bytes:
        device = self._device
        arenas = [
            *(
                device.create_buffer_with_data(data=blob or bytes(_LEAST_BYTES), usage=_USAGE)
                for blob in message.blobs
            ),
            device.create_buffer(size=max(_LEAST_BYTES, message.head["scratch"]), usage=_USAGE),
        ]
        for arena in arenas:
            cleanup.callback(arena.destroy)
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        for key, groups, workgroups in message.head["dispatches"]:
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
        return bytes(device.queue.read_buffer(arenas[1]))
