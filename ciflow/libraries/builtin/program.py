"""From a template and its parameters to a kernel."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from ciflow.libraries.builtin.views import View
from ciflow.libraries.kernel import MOST_WORKGROUPS, Access, Binding, Buffer, Dispatch, Kernel, Shader
from ciflow.spec.dtypes import BLOCKS, DType
from ciflow.spec.ops import OPS
from ciflow.truth.calls import Task

_THREADS = 64
_WRITING = -1

Params = Mapping[str, int | float | View | list[int]]
"""An int is an i32 and a float an f32. A view or a list goes into `p.table`; the parameter is its place."""


@dataclass(frozen=True, kw_only=True)
class Program:
    template: str
    params: Params
    stages: Sequence[int] = ()
    """The threads of each dispatch of `prepare`, which fill the scratch buffer before `compute` runs."""
    scratch_bytes: int = 0
    variant: str = ""
    """Chooses among a template's branches, beside the op."""
    by_input: Sequence[Params] = field(default_factory=tuple)
    """If given, each input has a dispatch that sees it alone, with these further parameters."""


def assemble(program: Program, task: Task, has_f16: bool) -> Kernel:
    call, output = task.call, task.output
    halves = DType.F16 in (output.dtype, *(tensor.dtype for tensor in call.inputs))
    native = halves and has_f16
    count = output.nbytes if output.dtype in BLOCKS else output.size
    words = count if native and output.dtype is DType.F16 else -(-output.nbytes // 4)
    # In place, the first input is the output: WebGPU refuses one buffer under two writable bindings.
    aliased = (2 if call.twice else 1) * OPS[call.op].in_place

    def dispatch(stage: int, threads: int, inputs: Sequence[int], more: Params) -> Dispatch:
        params = {"stage": stage, "threads": threads, "count": count, **program.params, **more}
        shader = _shader(
            template=program.template,
            op=OPS[call.op].base,
            variant=program.variant,
            inputs=tuple(call.inputs[position].dtype for position in inputs),
            aliased=aliased,
            output=output.dtype,
            native=native,
            params=tuple(
                (name, "f32" if isinstance(value, float) else "i32") for name, value in params.items()
            ),
        )
        bindings = (
            Binding(0, Access.READ, _encoded(params)),
            Binding(1, Access.WRITE, Buffer.OUTPUT),
            *([Binding(2, Access.WRITE, Buffer.SCRATCH)] if program.stages else []),
            *(
                Binding(3 + slot, Access.READ, position)
                for slot, position in list(enumerate(inputs))[aliased:]
            ),
        )
        groups = -(-threads // _THREADS)
        rows = max(1, -(-groups // MOST_WORKGROUPS))
        return Dispatch(shader=shader, bindings=bindings, workgroups=(-(-groups // rows), rows, 1))

    everything = range(len(call.inputs))
    dispatches = [dispatch(stage, threads, everything, {}) for stage, threads in enumerate(program.stages)]
    dispatches += [
        dispatch(_WRITING, words, [position], more) for position, more in enumerate(program.by_input)
    ]
    if not program.by_input:
        dispatches.append(dispatch(_WRITING, words, everything, {}))
    return Kernel(
        dispatches=tuple(dispatches) if count else (),
        scratch_bytes=program.scratch_bytes,
        storage=("shader-f16" if native else "packed") if halves else None,
    )


def _encoded(params: Params) -> bytes:
    fields, table = [], [0]
    for value in params.values():
        if isinstance(value, View | list):
            fields.append(struct.pack("<i", len(table)))
            table += value.table() if isinstance(value, View) else value
        else:
            fields.append(
                struct.pack("<f", value) if isinstance(value, float) else struct.pack("<I", value % 2**32)
            )
    return b"".join(fields) + struct.pack(f"<{len(table)}i", *table)


@cache
def _templates() -> Environment:
    loader = PackageLoader("ciflow.libraries.builtin", "wgsl")
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


@cache
def _shader(template: str, **context: object) -> Shader:
    source = _templates().get_template(f"{template}.wgsl").render(context)
    return Shader(f"builtin {context['op']}", source, "main")
