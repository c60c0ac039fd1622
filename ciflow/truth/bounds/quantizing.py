"""`quantize` has no single right answer, so its blocks are decoded and held against the input."""

import torch

from ciflow.spec.dtypes import DType
from ciflow.truth.bounds.problem import BoundInputs

_HALF_ROUNDING = 2.0**-11
_SMALLEST_HALF = 2.0**-24


def bound(problem: BoundInputs) -> torch.Tensor:
    if problem.dtype is DType.Q8_0:
        groups = problem.x.reshape(-1, 32)
        step = groups.abs().amax(-1, keepdim=True) / 127
        # Half a step, and the rounding of the step itself to f16, which each level multiplies.
        allowed = step / 2 + 2 * _HALF_ROUNDING * groups.abs() + 127 * _SMALLEST_HALF
    else:
        groups = problem.x.reshape(-1, 8, 32)
        offset = (-groups.amin(-1, keepdim=True)).clamp(min=0)
        span = groups.amax(-1, keepdim=True) + offset
        # A whole step, since good quantizers clip to lower the mean error, and a unit of each 6-bit number.
        units = (span.amax(-2, keepdim=True) + offset.amax(-2, keepdim=True)) / 63
        allowed = span / 15 + units + 16 * 63 * _SMALLEST_HALF
    return allowed.expand(groups.shape).reshape(problem.x.shape)
