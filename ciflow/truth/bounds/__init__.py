"""How far from the float64 result each element may be. docs/tolerances.md explains the method."""

import torch

from ciflow.spec.dtypes import BLOCKS, FLOATS, DType
from ciflow.spec.ops import OPS, Family
from ciflow.truth.bounds import elementwise, normalizing, quantizing, sums, wgsl
from ciflow.truth.bounds.problem import BoundInputs
from ciflow.truth.bounds.wgsl import beyond_spec
from ciflow.truth.calls import Call
from ciflow.truth.expected import Precision

__all__ = ["allowed_error", "beyond_spec", "is_exact"]

_SELECTING = {
    *("abs", "neg", "sign", "copysign", "floor", "ceil", "trunc", "maximum", "minimum"),
    *("relu", "relu6", "hardtanh", "hardshrink", "amax", "amin", "max_pool2d"),
}
_MOVING = (Family.SELECTION, Family.LAYOUT, Family.INDEXING)
_BOUNDS = sums.BOUNDS | normalizing.BOUNDS

_RESULT_ROUNDINGS = 8


def is_exact(call: Call, dtype: DType, precision: Precision) -> bool:
    """Whether the result involves no arithmetic on reals, so that only one answer is right."""
    op = OPS[OPS[call.op].base]
    if dtype not in FLOATS or call.dtype in BLOCKS:
        return dtype not in FLOATS and dtype not in BLOCKS
    if op.name == "cast":
        # WGSL lets a conversion to one of its own float types give either neighbour.
        return not precision.webgpu or dtype in (call.dtype, DType.BF16)
    if op.name == "round":
        return bool(call.attrs["decimals"] == 0)
    return op.name in _SELECTING or op.family in _MOVING


def allowed_error(problem: BoundInputs) -> torch.Tensor:
    if problem.op == "quantize":
        return quantizing.bound(problem)
    roundings = 0 if problem.op == "cast" else _RESULT_ROUNDINGS
    allowed = problem.y.abs().mul_(problem.stored_eps + roundings * problem.eps).add_(problem.smallest_normal)
    if allowed.numel():
        extras = [_BOUNDS[problem.op](problem)] if problem.op in _BOUNDS else []
        if OPS[problem.op].elementwise:
            extras.append(elementwise.bound(problem))
        if problem.precision.webgpu:
            extras.append(wgsl.floor(problem))
        for extra in extras:
            # A term that is not finite comes from an infinite operand or a pole, and must excuse nothing.
            allowed += torch.as_tensor(extra, dtype=torch.float64).nan_to_num(0, 0, 0)
    return allowed.nan_to_num_(0, 0, 0)
