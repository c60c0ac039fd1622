"""The errors that the WGSL specification allows its builtins. They hold on WebGPU backends only."""

import math

import torch

from ciflow.spec.dtypes import FLOATS, DType
from ciflow.truth.bounds.problem import Bound, BoundInputs


def _log(problem: BoundInputs) -> float:
    return 2.0**-7 if problem.in_halves else 2.0**-21


def _sine(problem: BoundInputs) -> float:
    return 2.0**-7 if problem.in_halves else 2.0**-11


def _tanh(problem: BoundInputs) -> float:
    return max(1e-5, 4 * problem.eps)


def _atan(problem: BoundInputs) -> torch.Tensor:
    return (5 if problem.in_halves else 4096) * problem.eps * problem.y.abs()


def _asin(problem: BoundInputs) -> torch.Tensor:
    return _atan(problem).clamp(min=3.91e-3 if problem.in_halves else 6.81e-5)


def _pow(problem: BoundInputs) -> torch.Tensor:
    """As exp2(exponent * log2(x))."""
    exponent = problem.inputs[1].abs()
    logarithm = problem.x.abs().log2().abs()
    return problem.y.abs() * exponent * (_log(problem) + 5 * problem.eps * logarithm)


def _through_tanh(problem: BoundInputs) -> torch.Tensor:
    """x times a tanh. The allowance stops growing where the tanh is 1 to any precision."""
    return _tanh(problem) * problem.x.abs().clamp(max=16)


_FLOORS: dict[str, Bound] = {
    **dict.fromkeys(["log", "log2", "log10", "asinh", "acosh", "atanh"], _log),
    **dict.fromkeys(["logsigmoid", "logaddexp", "logsumexp", "log_softmax"], _log),
    "softplus": lambda problem: _log(problem) / abs(problem.attr("beta")),
    "sin": _sine,
    "cos": _sine,
    "tan": lambda problem: _sine(problem) * (1 + problem.y.abs()) / problem.x.cos().abs(),
    "sinh": lambda problem: 3 * problem.eps * problem.x.cosh(),
    "tanh": _tanh,
    "tanhshrink": _tanh,
    "mish": _through_tanh,
    "gelu": lambda problem: _through_tanh(problem) / 2 if problem.attr("approximate") == "tanh" else 0.0,
    "atan": _atan,
    "atan2": _atan,
    "asin": _asin,
    "acos": _asin,
    "pow": _pow,
}

_EXPONENTIAL = {
    *("tanh", "tanhshrink", "sinh", "cosh", "sigmoid", "silu", "mish", "gelu", "softplus", "logsigmoid"),
    *("logaddexp", "logsumexp", "softmax", "log_softmax"),
}


def floor(problem: BoundInputs) -> torch.Tensor | float:
    return _FLOORS[problem.op](problem) if problem.op in _FLOORS else 0.0


def beyond_spec(problem: BoundInputs) -> torch.Tensor | None:
    """Where the obvious WGSL for this op would leave the range in which its builtins promise anything."""
    largest = FLOATS[DType.F16 if problem.in_halves else DType.F32].largest
    x = problem.x
    if problem.op in ("sin", "cos", "tan"):
        return x.abs() > math.pi
    if problem.op in ("pow", "atan2"):
        return x <= 0 if problem.op == "pow" else x * problem.inputs[1] == 0
    if problem.op in ("fmod", "remainder"):
        return (x / problem.inputs[1]).abs() * problem.eps > 1 / 8
    if problem.op in ("asinh", "acosh", "hypot"):
        return x.square() > largest
    if problem.op == "gelu":
        x = x + 0.044715 * x**3
    return x.abs() > math.log(largest) if problem.op in _EXPONENTIAL else None
