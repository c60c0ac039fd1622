"""`builtin` on WebGPU: a WGSL kernel for every op. They aim to be right, not fast.

One thread writes one 32-bit word of the result, so packed types need no atomics. All arithmetic is in f32.
"""

from collections.abc import Callable

from ciflow.libraries.builtin import folds, moves, products
from ciflow.libraries.builtin.program import Program, assemble
from ciflow.libraries.kernel import Kernel
from ciflow.numerics.calls import NotComputed, Task
from ciflow.spec.ops import OPS, Family

_PROGRAMS: dict[Family | None, Callable[[Task], Program]] = {
    **dict.fromkeys([Family.UNARY, Family.BINARY, Family.COMPARISON, Family.SELECTION], moves.elementwise),
    Family.INPLACE: moves.elementwise,
    Family.LAYOUT: moves.layout,
    Family.INDEXING: moves.indexing,
    Family.QUANTIZATION: moves.quantization,
    Family.REDUCTION: folds.reduction,
    Family.NORMALIZATION: folds.normalization,
    Family.LINALG: products.matmul,
    Family.CONVOLUTION: products.convolution,
    Family.POOLING: products.pooling,
    Family.TRANSFORMER: products.transformer,
}


def kernel_for(task: Task, features: frozenset[str]) -> Kernel | NotComputed:
    return assemble(_PROGRAMS[OPS[task.call.op].family](task), task, "shader-f16" in features)
