"""What the page of a WGSL kernel holds: its shaders, its buffers and its dispatches."""

from collections.abc import Collection
from typing import Any

from ciflow.backends.host import Target
from ciflow.backends.webgpu.host import kernel_library
from ciflow.libraries.kernel import Access, Buffer, Content, Kernel, LaterOutput, Shader
from ciflow.numerics.calls import Task
from ciflow.numerics.tensors import Tensor, TensorSpec
from ciflow.spec.dtypes import DType
from ciflow.spec.errors import BadInput
from ciflow.suites.ops.repro_page.literals import typed_array


def context(target: Target, task: Task, features: Collection[str]) -> dict[str, Any]:
    if not isinstance(kernel := kernel_library(target)(task, frozenset(features)), Kernel):
        raise BadInput(f"there is no kernel to put on a page: {kernel.reason}")
    in_place = task.call.signature.in_place
    start = typed_array(task.call.inputs[0]) if in_place else None
    outputs = ["output", *(f"output{number}" for number in range(1, len(task.outputs)))]
    buffers = {name: {"size": y.nbytes, "data": start} for name, y in zip(outputs, task.outputs, strict=True)}
    names: dict[tuple[Content, bool], str] = {
        (LaterOutput(number) if number else Buffer.OUTPUT, True): name for number, name in enumerate(outputs)
    }
    names |= {(0, True): "output"} if in_place else {}
    shaders: dict[Shader, int] = {}
    dispatches = []
    for dispatch in kernel.dispatches:
        bindings = []
        for binding in dispatch.bindings:
            key = (content := binding.content, binding.access is Access.WRITE)
            if key not in names:
                name, buffer = _buffer(content, task, kernel)
                names[key] = name = f"{name}_{len(buffers)}" if name in buffers else name
                buffers[name] = buffer
            bindings.append([binding.group, binding.number, binding.access.value, names[key]])
        shader = dispatch.shader
        dispatches.append(
            {
                "shader": f"shader{shaders.setdefault(shader, len(shaders))}",
                "entryPoint": shader.entry,
                "constants": dict(shader.constants),
                "workgroups": dispatch.workgroups,
                "guarded": not shader.measures_buffers,
                "bindings": bindings,
            }
        )
    sources = [shader.source.strip() for shader in shaders]
    return {"buffers": buffers, "dispatches": dispatches, "shaders": sources, "features": list(features)}


def _buffer(content: Content, task: Task, kernel: Kernel) -> tuple[str, dict[str, Any]]:
    if isinstance(content, Buffer):
        return "scratch", {"size": kernel.scratch_bytes, "data": None}
    if isinstance(content, int):
        name, tensor = f"input{content}", task.call.inputs[content]
    else:
        assert isinstance(content, bytes)  # every result has its buffer already
        words = content + bytes(-len(content) % 4)
        name, tensor = "params", Tensor.from_bytes(TensorSpec(DType.U32, (len(words) // 4,)), words)
    return name, {"size": tensor.nbytes, "data": typed_array(tensor)}
