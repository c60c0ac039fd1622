"""The errors of the fast functions that GPU kernels use in place of exact ones, such as `__logf`.

The figures are from NVIDIA's PTX ISA and from the Metal Shading Language Specification. Fast exponentials,
divisions and roots need none: every bound allows their errors. docs/tolerances.md explains the choices.

    documented            NVIDIA                                              Apple
    exp                   2 + 1.173 * |x| ULP                                 3 + 2 * |x| ULP
    division, roots       2 ULP                                               2.5 ULP
    log, from 0.5 to 2    2^-21.41                                            2^-21
    sin, cos              2^-20.5, and 2^-14.7 beyond 2 pi                    2^-13
    tanh                  2^-11 of the result, or 2^-20 if built from exp     2^-20

AMD publishes only measured errors. Triton 3.9 needs no allowance on NVIDIA: its exp, division, sigmoid and
roots compile to `ex2.approx`, `div.full` and the like, and its log and sin are the accurate ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ciflow.core.dtypes import FLOATS, DType
from ciflow.core.platforms import Gpu
from ciflow.kernels.numerics.bounds import BoundInputs
from ciflow.kernels.numerics.lazy import torch
from ciflow.kernels.numerics.precision import Precision

_EPS = FLOATS[DType.F32].eps
_MARGIN = 5
"""A derived bound leaves a sum of n errors only sqrt(n) times their limit. Roundings stay far below theirs,
and these errors need not."""
_LOST_BESIDE_ONE = 17.0
"""Below minus this, 1 + exp(x) is 1 in f32, and its logarithm is 0."""


@dataclass(frozen=True, kw_only=True)
class FastFunctions:
    """The absolute errors on one kind of GPU, rounded up a little."""

    log: float = 2.0**-20.5
    """It includes the rounding of 1 + x, since no GPU has a fast log1p."""
    sine: float = 2.0**-20
    far_sine: float = 2.0**-14.5
    """Beyond 2 pi."""
    tanh: float = 2.0**-20
    """As 2 * sigmoid(2 * x) - 1, or (exp(2 * x) - 1) / (exp(2 * x) + 1)."""
    relative_tanh: float = 0.0
    """This one is relative, for a GPU that has an instruction for tanh."""
    hyperbolic: float = 0.0
    """For sinh and the inverse hyperbolic functions, where the compiler builds them from exp and log."""

    def of_sine(self, x: torch.Tensor) -> torch.Tensor:
        return torch.full_like(x, self.sine).masked_fill_(x.abs() > 2 * math.pi, self.far_sine)

    def of_tanh(self, y: torch.Tensor) -> torch.Tensor:
        return self.tanh + self.relative_tanh * y.abs()

    def of_power(self, y: torch.Tensor, exponent: torch.Tensor) -> torch.Tensor:
        """As exp2(exponent * log2(x))."""
        return y.abs() * (self.log * exponent.abs() + 3 * _EPS * y.abs().log().abs()).nan_to_num(0, 0, 0)


_USUAL = FastFunctions()
_BY_GPU = {
    Gpu.NVIDIA: replace(_USUAL, relative_tanh=2.0**-11),
    Gpu.APPLE: replace(_USUAL, sine=2.0**-12.9, far_sine=2.0**-12.9, hyperbolic=2.0**-20),
}


def allowed_functions(precision: Precision, is_f64: bool) -> FastFunctions | None:
    """WGSL has limits of its own, and no GPU has fast functions for f64."""
    if precision.gpu is Gpu.SOFTWARE or precision.webgpu or is_f64:
        return None
    return _BY_GPU.get(precision.gpu, _USUAL)


def step_error(
    fast: FastFunctions, name: str, previous: str, operands: Sequence[torch.Tensor], y: torch.Tensor
) -> torch.Tensor | float:
    """For a derived bound: what a step may add to its usual error. `previous` is the function before it."""
    return _MARGIN * _step_limit(fast, name, previous, operands, y)


def _step_limit(
    fast: FastFunctions, name: str, previous: str, operands: Sequence[torch.Tensor], y: torch.Tensor
) -> torch.Tensor | float:
    match name:
        case "log" | "log2" | "log10":
            return fast.log
        case "log1p" if previous == "exp":  # a softplus: there is no fast log1p, so kernels add the 1
            return fast.log
        case "sin" | "cos" if operands:
            return _far_out(fast, operands[0])
        case "tan" if operands:
            return _of_tan(_far_out(fast, operands[0]), operands[0], y)
        case "tanh":
            return fast.of_tanh(y)
        case "pow" if len(operands) == 2:
            return fast.of_power(y, operands[1])
        case "sinh" | "asinh" | "acosh" | "atanh":
            return fast.hyperbolic
    return 0.0


def _far_out(fast: FastFunctions, x: torch.Tensor) -> torch.Tensor:
    """The angle is rounded as it is converted to turns."""
    return torch.maximum(fast.of_sine(x), (_EPS * x.abs()).clamp(max=2))


def _of_tan(sine_error: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return sine_error * (1 + y.abs()) / torch.maximum(x.cos().abs() - sine_error, sine_error)


# The rest are the catalogue's, for an op's `fast_error`.


def log(fast: FastFunctions, problem: BoundInputs) -> float:
    return fast.log


def log_of_exponentials(fast: FastFunctions, problem: BoundInputs) -> float:
    """The relative error of the exponentials is an absolute one of their sum's logarithm."""
    return 2 * fast.log


def sine(fast: FastFunctions, problem: BoundInputs) -> torch.Tensor:
    return fast.of_sine(problem.x)


def tan(fast: FastFunctions, problem: BoundInputs) -> torch.Tensor:
    return _of_tan(fast.of_sine(problem.x), problem.x, problem.y)


def tanh(fast: FastFunctions, problem: BoundInputs) -> torch.Tensor:
    return fast.of_tanh(problem.x.tanh())


def power(fast: FastFunctions, problem: BoundInputs) -> torch.Tensor:
    return fast.of_power(problem.y, problem.inputs[1])


def hyperbolic(fast: FastFunctions, problem: BoundInputs) -> float:
    return fast.hyperbolic


def through_tanh(fast: FastFunctions, problem: BoundInputs, gate: torch.Tensor) -> torch.Tensor:
    """x times `gate`, a tanh. Its absolute error stops counting where the formula gives exactly 0 or 1."""
    size = problem.x.abs()
    return (fast.tanh + fast.log) * size.clamp(max=_LOST_BESIDE_ONE) + fast.relative_tanh * size * gate.abs()
