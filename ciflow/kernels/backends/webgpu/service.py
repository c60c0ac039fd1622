"""Running a batch on wgpu, in a worker.

It mirrors page/kernels.mjs and page/executor.mjs, on the same request.
"""

import contextlib
import itertools
import json
import logging
import re
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import wgpu

from ciflow.core.errors import CannotRun
from ciflow.core.platforms import Gpu
from ciflow.kernels.backends.host import Adapter
from ciflow.kernels.backends.identity import preferred
from ciflow.kernels.backends.webgpu.channel import GpuMessage
from ciflow.kernels.backends.webgpu.enumeration import identity_of, native_adapters
from ciflow.kernels.backends.webgpu.request import DeviceRequest

_USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_SRC
_LEAST_BYTES = 256


def serve(wanted: tuple[Gpu | None, DeviceRequest]) -> tuple[Adapter, Callable[[GpuMessage], GpuMessage]]:
    gpu, request = wanted
    if not (found := native_adapters()):
        help = "install the GPU's Vulkan driver; with no GPU, on Debian: apt-get install mesa-vulkan-drivers"
        raise CannotRun("wgpu found no GPU, and no software driver", help)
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
        self._pipelines: dict[str, tuple[Any, Any]] = {}
        self._compile_errors: dict[str, str] = {}

    def run(self, message: GpuMessage) -> GpuMessage:
        head = message.head
        if head.get("isQuiet"):
            logging.getLogger("wgpu").setLevel(logging.CRITICAL)
        compile_seconds = self._compile(head["pipelines"])
        errors = {key: self._compile_errors[key] for key in head["pipelines"] if key in self._compile_errors}
        dispatches = json.loads(head["dispatches"])
        try:
            with contextlib.ExitStack() as cleanup:
                arenas = self._upload(message, cleanup)
                if timing := head.get("timing"):
                    bound = self._bind_dispatches(arenas, dispatches)
                    return GpuMessage({"timed": self._time(bound, arenas, *timing)})
                seconds = [
                    self._submit_pass(self._bind_dispatches(arenas, dispatches[start:end]), arenas)
                    for start, end in itertools.pairwise([0, *head["passEnds"]])
                ]
                written = [bytes(self._device.queue.read_buffer(arena)) for arena in arenas[2:]]
        except wgpu.GPUError as error:
            is_lost = re.search(r"device (is|was|has been) lost", str(error), re.IGNORECASE)
            return GpuMessage({"lost" if is_lost else "error": str(error)})
        reply = {"compileErrors": errors, "compileSeconds": compile_seconds, "passSeconds": seconds}
        return GpuMessage(reply, written)

    def _compile(self, descriptions: Mapping[str, Any]) -> dict[str, float]:
        """Returns the seconds that each new pipeline took."""
        seconds = {}
        for key, description in descriptions.items():
            if key in self._pipelines or key in self._compile_errors:
                continue
            began = time.monotonic()
            try:
                self._pipelines[key] = self._create_pipeline(description)
            except wgpu.GPUError as error:
                self._compile_errors[key] = _compile_error(description["name"], error)
            seconds[key] = time.monotonic() - began
        return seconds

    def _create_pipeline(self, description: Mapping[str, Any]) -> tuple[Any, Any]:
        device, layouts = self._device, []
        for group in description["layout"]:
            entries = [
                {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": access}}
                for number, access in group
            ]
            layouts.append(device.create_bind_group_layout(entries=entries))
        module = device.create_shader_module(code=_for_naga(description["source"]))
        stage = {"module": module, "entry_point": description["entry"], "constants": description["constants"]}
        layout = device.create_pipeline_layout(bind_group_layouts=layouts)
        return device.create_compute_pipeline(layout=layout, compute=stage), layouts

    def _upload(self, message: GpuMessage, cleanup: contextlib.ExitStack) -> list[Any]:
        device, poison = self._device, message.head["poison"].to_bytes(4, "little")
        scratch, *sizes = (max(_LEAST_BYTES, size) for size in message.head["sizes"])
        arenas = [device.create_buffer(size=scratch, usage=_USAGE)]
        for blob, size in zip(message.blobs, sizes, strict=True):
            arenas.append(device.create_buffer_with_data(data=blob or poison * (size // 4), usage=_USAGE))
        for arena in arenas:
            cleanup.callback(arena.destroy)
        return arenas

    def _bind_dispatches(self, arenas: Sequence[Any], dispatches: Sequence[Any]) -> list[Any]:
        """The pipeline, bind groups and workgroups of each dispatch that compiled."""

        def bind_group(layout: Any, bindings: Sequence[Any]) -> Any:
            entries = [
                {"binding": number, "resource": {"buffer": arenas[arena], "offset": offset, "size": size}}
                for number, arena, offset, size in bindings
            ]
            return self._device.create_bind_group(layout=layout, entries=entries)

        bound = []
        for key, groups, workgroups in dispatches:
            if key in self._pipelines:
                pipeline, layouts = self._pipelines[key]
                bound.append((pipeline, list(map(bind_group, layouts, groups)), workgroups))
        return bound

    def _submit_pass(self, bound: Sequence[Any], arenas: Sequence[Any], timestamps: Any = None) -> float:
        """Returns the seconds until the device is done."""
        encoder = self._device.create_command_encoder()
        compute = encoder.begin_compute_pass(timestamp_writes=timestamps)
        for pipeline, groups, workgroups in bound:
            compute.set_pipeline(pipeline)
            for number, group in enumerate(groups):
                compute.set_bind_group(number, group)
            compute.dispatch_workgroups(*workgroups)
        compute.end()
        commands, began = encoder.finish(), time.perf_counter()
        self._device.queue.submit([commands])
        self._device.queue.read_buffer(arenas[-1], 0, 4)  # waits for the device
        return time.perf_counter() - began

    def _time(self, bound: list[Any], arenas: Sequence[Any], calls: int, samples: int) -> dict[str, Any]:
        device = self._device
        tick = _tick_seconds(device)
        if not tick:
            seconds = [self._submit_pass(bound * calls, arenas) for _ in range(samples)]
            return {"onDevice": False, "seconds": seconds}
        queries = device.create_query_set(type="timestamp", count=2 * samples)
        for n in range(samples):
            places = {"beginning_of_pass_write_index": 2 * n, "end_of_pass_write_index": 2 * n + 1}
            self._submit_pass(bound * calls, arenas, {"query_set": queries, **places})
        usage = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC
        resolved = device.create_buffer(size=16 * samples, usage=usage)
        encoder = device.create_command_encoder()
        encoder.resolve_query_set(queries, 0, 2 * samples, resolved, 0)
        device.queue.submit([encoder.finish()])
        stamps = struct.iter_unpack("<QQ", device.queue.read_buffer(resolved))
        return {"onDevice": True, "seconds": [(end - start) * tick for start, end in stamps]}


def _tick_seconds(device: Any) -> float | None:
    """wgpu's timestamps count the driver's own ticks, and only its later releases tell how long one is."""
    from wgpu.backends.wgpu_native import lib

    if "timestamp-query" not in device.features or not hasattr(lib, "wgpuQueueGetTimestampPeriod"):
        return None
    return float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal)) / 1e9
