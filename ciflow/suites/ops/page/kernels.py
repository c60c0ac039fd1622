"""What the page of a WGSL kernel holds: its shaders, its buffers and its dispatches."""

import re
from collections.abc import Collection
from typing import Any

from ciflow.backends.host import Target
from ciflow.backends.webgpu.host import kernel_library
from ciflow.libraries.kernel import Access, Buffer, Kernel, Shader
from ciflow.spec.dtypes import DType
from ciflow.spec.errors import BadInput
from ciflow.spec.libraries import Shipped
from ciflow.spec.ops import OPS
from ciflow.suites.ops.page.literals import typed_array
from ciflow.truth.calls import Task
from ciflow.truth.tensors import Form, Tensor

_FUNCTION = re.compile(r"^(?://.*\n)*fn (\w+)\((?:.*\}\n|.*\n(?:.*\n)*?\}\n)\n*", re.MULTILINE)
"""As the built-in shaders lay one out, with its comment."""


def context(target: Target, task: Task, features: Collection[str]) -> dict[str, Any]:
    if not isinstance(kernel := kernel_library(target)(task, frozenset(features)), Kernel):
        raise BadInput(f"there is no kernel to put on a page: {kernel.reason}")
    in_place = OPS[task.call.op].in_place
    start = typed_array(task.call.inputs[0]) if in_place else None
    buffers = {"output": {"size": task.output.nbytes, "data": start}}
    names: dict[tuple[Buffer | int | bytes, bool], str] = {(Buffer.OUTPUT, True): "output"}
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
    is_ours = target.library == Shipped.BUILTIN
    sources = [_without_unused(shader.source) if is_ours else shader.source for shader in shaders]
    return {"buffers": buffers, "dispatches": dispatches, "shaders": sources, "features": list(features)}


def _buffer(content: Buffer | int | bytes, task: Task, kernel: Kernel) -> tuple[str, dict[str, Any]]:
    if isinstance(content, Buffer):
        return "scratch", {"size": kernel.scratch_bytes, "data": None}
    if isinstance(content, int):
        name, tensor = f"input{content}", task.call.inputs[content]
    else:
        words = content + bytes(-len(content) % 4)
        name, tensor = "params", Tensor.from_bytes(Form(DType.U32, (len(words) // 4,)), words)
    return name, {"size": tensor.nbytes, "data": typed_array(tensor)}


def _without_unused(source: str) -> str:
    """A built-in shader holds the functions of many ops, and a report needs those of one."""
    while True:
        before = source
        for function in _FUNCTION.finditer(before):
            if function[1] != "main" and len(re.findall(rf"\b{function[1]}\(", before)) == 1:
                source = source.replace(function[0], "")
        if source == before:
            return re.sub(r"\n{3,}", "\n\n", source).strip()
