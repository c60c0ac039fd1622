"""A batch of kernels laid out in three buffers, so that it takes one upload, one submit and one readback.

WebGPU does not let a dispatch both read and write one buffer, hence one for what is only read, one for what
is written, and one for scratch memory. Every region is followed by poison inside its binding: a read past the
end spoils the result, and a write past the end is seen, where robust access would have clamped both.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ciflow.backends.webgpu.channel import Message
from ciflow.libraries.kernel import Access, Binding, Buffer, Content, Kernel, LaterOutput, Shader
from ciflow.numerics.calls import Computed, NotComputed, Outcome, Task
from ciflow.numerics.tensors import Tensor
from ciflow.spec.dtypes import USUAL_FLOATS
from ciflow.spec.results import Status

# Repeated, each is a NaN in f32, f16 and bf16, a large integer, and no bool. They differ, and the output's is
# negative, so that a stray write shows even where it only copies poison, or takes its absolute value.
_OUTPUT_POISON = b"\xa5\xff"
_INPUT_POISON = b"\xb6\x7f"
_POISON_FOUND = (
    (_OUTPUT_POISON, "were never written"),
    (_INPUT_POISON, "came from past the end of an input"),
)
_ALIGNMENT = 256
_GUARD_BYTES = 256
_WIDEST_ELEMENT = 16

_READ_ONLY, _WRITTEN, _SCRATCH = range(3)


def _rounded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class _Region(NamedTuple):
    arena: int
    offset: int
    size: int
    guarded: int
    """The size with the guard that follows."""
    poison: bytes

    def filling(self, start: int) -> bytes:
        """What lies from `start` to the end of the guard, until something writes there."""
        filling = self.poison * ((self.guarded - start + 1) // 2)
        return filling[1:] if start % 2 else filling

    @property
    def padded(self) -> int:
        return _rounded(self.size, 4)


@dataclass
class Placement:
    """Where one task's buffers are."""

    task: Task
    kernel: Kernel
    outputs: list[_Region]
    shaders: set[str] = field(default_factory=set)
    writable_inputs: dict[int, _Region] = field(default_factory=dict)


class Arenas:
    def __init__(self) -> None:
        self._parts: tuple[list[bytes], list[bytes]] = ([], [])
        self._sizes = [0, 0, 0]
        self._pipelines: dict[str, dict[str, Any]] = {}
        self._signatures: dict[object, tuple[str, int]] = {}
        self._dispatches: list[list[Any]] = []

    def add(self, task: Task, kernel: Kernel) -> Placement:
        in_place = task.call.signature.in_place
        start = task.call.inputs[0].data.tobytes() if in_place else b""
        outputs = [self._put(_WRITTEN, start, spec.nbytes, _OUTPUT_POISON) for spec in task.outputs]
        placement = Placement(task, kernel, outputs)
        regions: dict[tuple[Content, bool], _Region] = {(Buffer.OUTPUT, True): outputs[0]}
        if in_place:
            regions[0, True] = outputs[0]
        for dispatch in kernel.dispatches:
            pipeline, group_count = self._pipeline(dispatch.shader, dispatch.bindings)
            groups: list[list[Any]] = [[] for _ in range(group_count)]
            for binding in dispatch.bindings:
                key = (binding.content, binding.access is Access.WRITE)
                if (region := regions.get(key)) is None:
                    region = regions[key] = self._region(binding, placement)
                # A shader that asks how long its buffer is must be told the truth, and goes without a guard.
                size = (
                    (region.padded or _WIDEST_ELEMENT) if dispatch.shader.measures_buffers else region.guarded
                )
                groups[binding.group].append((binding.number, region.arena, region.offset, size))
            placement.shaders.add(pipeline)
            self._dispatches.append([pipeline, groups, dispatch.workgroups])
        return placement

    def message(self) -> Message:
        head = {
            "pipelines": self._pipelines,
            "dispatches": self._dispatches,
            "scratch": self._sizes[_SCRATCH],
        }
        return Message(head, [b"".join(parts) for parts in self._parts])

    def _region(self, binding: Binding, placement: Placement) -> _Region:
        content = binding.content
        if isinstance(content, LaterOutput):
            return placement.outputs[content.number]
        if isinstance(content, Buffer):
            return self._put(_SCRATCH, b"", placement.kernel.scratch_bytes)
        data = content if isinstance(content, bytes) else placement.task.call.inputs[content].data.tobytes()
        region = self._put(_WRITTEN if binding.access is Access.WRITE else _READ_ONLY, data, len(data))
        if region.arena == _WRITTEN and isinstance(content, int):
            placement.writable_inputs[content] = region
        return region

    def _put(self, arena: int, data: bytes, size: int, poison: bytes = _INPUT_POISON) -> _Region:
        region = _Region(arena, self._sizes[arena], size, _rounded(size + _GUARD_BYTES, _ALIGNMENT), poison)
        self._sizes[arena] += region.guarded
        if arena != _SCRATCH:
            self._parts[arena].extend([data, region.filling(len(data))])
        return region

    def _pipeline(self, shader: Shader, bindings: tuple[Binding, ...]) -> tuple[str, int]:
        """Its key, and how many bind groups it has."""
        signature = (shader.id, *[(binding.group, binding.number, binding.access) for binding in bindings])
        if known := self._signatures.get(signature):
            return known
        layout = [
            [[binding.number, binding.access.value] for binding in bindings if binding.group == group]
            for group in range(max(binding.group for binding in bindings) + 1)
        ]
        key = f"{shader.id}{layout}"
        self._pipelines[key] = {
            "name": shader.name,
            "source": shader.source,
            "entry": shader.entry,
            "constants": dict(shader.constants),
            "layout": layout,
        }
        return self._signatures.setdefault(signature, (key, len(layout)))


def outcome_of(placement: Placement, written: memoryview, broken: Mapping[str, str]) -> Outcome:
    """`broken` holds the errors of the pipelines that did not compile."""
    if broken and (errors := sorted(placement.shaders & broken.keys())):
        return NotComputed(Status.ERROR, broken[errors[0]])
    outputs = tuple(
        Tensor.from_bytes(spec, written[region.offset : region.offset + region.size])
        for spec, region in zip(placement.task.outputs, placement.outputs, strict=True)
    )
    faults = tuple(_faults(placement, written, outputs))
    return Computed(outputs=outputs, faults=faults, storage=placement.kernel.storage)


def _faults(placement: Placement, written: memoryview, outputs: Sequence[Tensor]) -> Iterator[str]:
    if any(_overran(region, written) for region in placement.outputs):
        yield "wrote past the end of its output"
    for position, region in placement.writable_inputs.items():
        if _overran(region, written):
            yield f"wrote past the end of input {position}"
        before = placement.task.call.inputs[position].data.tobytes()
        if bytes(written[region.offset : region.offset + region.size]) != before:
            yield f"changed input {position}"
    for number, output in enumerate(outputs):
        subject = f"result {number}: " if len(outputs) > 1 else ""
        yield from (subject + fault for fault in _poisoned(output))


def _poisoned(output: Tensor) -> Iterator[str]:
    if output.dtype in USUAL_FLOATS:
        width, data = output.data.itemsize, output.data.tobytes()
        for poison, fault in _POISON_FOUND:
            if (word := poison * (width // 2)) in data and (
                found := np.flatnonzero(output.data.view(f"<u{width}") == int.from_bytes(word, "little"))
            ).size:
                yield f"{found.size:,} of {output.size:,} elements, from flat index {found[0]}, {fault}"


def _overran(region: _Region, written: memoryview) -> bool:
    end = region.padded
    return bytes(written[region.offset + end : region.offset + region.guarded]) != region.filling(end)
