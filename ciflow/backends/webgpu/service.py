"""The worker's side of the wgpu backend. page/kernels.mjs does the same in a browser."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import wgpu

from ciflow.backends.host import Adapter
from ciflow.backends.identity import gpu_named
from ciflow.backends.webgpu.channel import Message
from ciflow.spec.errors import CannotRun
from ciflow.spec.platforms import Gpu

_USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_SRC
_LEAST_BYTES = 256


def serve(gpu: Gpu | None) -> tuple[Adapter, Callable[[Message], Message]]:
    # OpenGL lacks too much of WebGPU to stand in for it.
    found = [
        adapter for adapter in wgpu.gpu.enumerate_adapters_sync() if adapter.info["backend_type"] != "OpenGL"
    ]
    if not found:
        help = "install the GPU's Vulkan driver; with no GPU, on Debian: apt-get install mesa-vulkan-drivers"
        raise CannotRun("wgpu found no adapter", help)
    chosen = min(found, key=lambda one: (_identity(one).gpu is not gpu, _identity(one).gpu is Gpu.SOFTWARE))
    device = chosen.request_device_sync(required_features=list(_identity(chosen).features))
    return _identity(chosen), _Executor(device).run


def _identity(adapter: Any) -> Adapter:
    info = adapter.info
    return Adapter(
        name=f"{info['device']} on {info['backend_type']}",
        gpu=gpu_named(f"{info['vendor']} {info['device']}", fallback=info["adapter_type"] == "CPU"),
        features=tuple({"shader-f16"} & set(adapter.features)),
        versions={"wgpu": wgpu.__version__, "driver": info["description"]},
    )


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
            return Message({"error": str(error)})

    def _compile(self, description: Mapping[str, Any]) -> tuple[Any, Any] | str:
        entries = [
            {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": access}}
            for number, access in description["layout"]
        ]
        try:
            module = self._device.create_shader_module(code=description["source"])
            layout = self._device.create_bind_group_layout(entries=entries)
            pipeline = self._device.create_compute_pipeline(
                layout=self._device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": module, "entry_point": description["entry"]},
            )
        except wgpu.GPUError as error:
            return f"{description['name']}: {error}"
        return pipeline, layout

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
        for key, bindings, workgroups in message.head["dispatches"]:
            if isinstance(compiled := self._pipelines[key], str):
                continue
            entries = [
                {"binding": number, "resource": {"buffer": arenas[arena], "offset": offset, "size": size}}
                for number, arena, offset, size in bindings
            ]
            compute.set_pipeline(compiled[0])
            compute.set_bind_group(0, device.create_bind_group(layout=compiled[1], entries=entries))
            compute.dispatch_workgroups(*workgroups)
        compute.end()
        device.queue.submit([encoder.finish()])
        return bytes(device.queue.read_buffer(arenas[1]))
