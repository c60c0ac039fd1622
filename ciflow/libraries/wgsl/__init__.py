"""A user's WGSL files as a library. backends/webgpu/listing.py reads the .toml file that lists them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ciflow.libraries.kernel import Binding, Buffer, Content, Dispatch, Kernel, LaterOutput, Shader
from ciflow.libraries.wgsl.declarations import Variable
from ciflow.libraries.wgsl.layout import Type, whole
from ciflow.numerics.calls import NotComputed, Task
from ciflow.spec.dtypes import DType
from ciflow.spec.expressions import Expression, evaluated, names_in, output_names
from ciflow.spec.results import Status

_UNIFORM_ALIGNMENT = 16


@dataclass(frozen=True, kw_only=True)
class Listed:
    """One [[kernel]] table, checked against its shader."""

    name: str
    """What messages call the table."""
    ops: frozenset[str]
    dtypes: frozenset[DType]
    shader: Shader
    needs_f16: bool
    when: Expression | None
    buffers: Sequence[tuple[Variable, str]]
    """Each with the name of its tensor."""
    uniforms: Sequence[tuple[Variable, Type, Any]]
    constants: Mapping[str, Any]
    workgroups: Sequence[Any]

    def kernel(self, task: Task, features: frozenset[str]) -> Kernel | str:
        """Or why this table is not for the task."""
        names = names_in(task.call.signature, task.call.attrs, task.call.inputs, task.outputs)
        if self.when and not self.when.evaluate(names):
            return f"{self.name} is only for: {self.when.text}"
        if lacking := [tensor for _, tensor in self.buffers if names.get(tensor) is None]:
            return f"{self.name} binds {lacking[0]}, which the call does not have"
        if self.needs_f16 and "shader-f16" not in features:
            return "the adapter lacks shader-f16"
        outputs, contents = output_names(task.call.signature), list[tuple[Variable, Content]]()
        for variable, tensor in self.buffers:
            position = names[tensor].position
            output = LaterOutput(position) if position else Buffer.OUTPUT
            contents.append((variable, output if tensor in outputs else position))
        for variable, kind, value in self.uniforms:
            data = kind.packed(evaluated(value, names), variable.name)
            contents.append((variable, data + bytes(-len(data) % _UNIFORM_ALIGNMENT)))
        counts = [whole(count, "workgroups", range(2**32)) for count in evaluated(self.workgroups, names)]
        x, y, z = (*counts, 1, 1)[:3]
        constants = tuple((name, float(value)) for name, value in evaluated(self.constants, names).items())
        dispatch = Dispatch(
            shader=replace(self.shader, constants=constants) if constants else self.shader,
            bindings=tuple(Binding(one.binding, one.access, content, one.group) for one, content in contents),
            workgroups=(x, y, z),
        )
        return Kernel(dispatches=(dispatch,), storage="shader-f16" if self.needs_f16 else None)


@dataclass(frozen=True)
class KernelList:
    name: str
    entries: Sequence[Listed]

    def kernel_for(self, task: Task, features: frozenset[str]) -> Kernel | NotComputed:
        """The first table that fits."""
        call, reasons = task.call, []
        for entry in self.entries:
            if call.op not in entry.ops or call.dtype not in entry.dtypes:
                continue
            try:
                found = entry.kernel(task, features)
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                return NotComputed(Status.ERROR, f"{entry.name}: {error}")
            if isinstance(found, Kernel):
                return found
            reasons.append(found)
        has_op = any(call.op in entry.ops for entry in self.entries)
        lack = f"{call.op}/{call.dtype}" if has_op else "this op"
        return NotComputed(
            Status.SKIP, "; ".join(dict.fromkeys(reasons)) or f"{self.name} has no kernel for {lack}"
        )
