"""Elementwise ops: the result may be that of inputs a few roundings away."""

import torch

from ciflow.truth.bounds.problem import Bound, BoundInputs

_INPUT_ROUNDINGS = 4
_STEP = 2.0**-30


def bound(problem: BoundInputs) -> torch.Tensor:
    own = _INSTEAD.get(problem.op, _conditioning)(problem)
    own = torch.as_tensor(own, dtype=torch.float64)
    return own.nan_to_num(0, 0, 0) + _BESIDES[problem.op](problem) if problem.op in _BESIDES else own


def _conditioning(problem: BoundInputs) -> torch.Tensor:
    """The sum of |x * df/dx| over the operands. The gentler side counts, so that a jump excuses nothing."""
    total = torch.zeros_like(problem.y)
    for position, x in enumerate(problem.inputs):
        before, after = problem.inputs[:position], problem.inputs[position + 1 :]
        up, down = (
            (problem.again(*before, x * (1 + step), *after) - problem.y).abs_() for step in (_STEP, -_STEP)
        )
        total += torch.minimum(up, down, out=up).nan_to_num_(0, 0, 0)
    return total.mul_(_INPUT_ROUNDINGS * problem.eps / _STEP)


def _wave(problem: BoundInputs, slope: torch.Tensor) -> torch.Tensor:
    """Far out, a few roundings of x are a good part of a period: the slope alone no longer tells."""
    shift = _cancelling(problem)
    return (slope.abs() * shift + shift.square() / 2).clamp(max=1 + problem.y.abs())


def _cancelling(problem: BoundInputs) -> torch.Tensor:
    """The usual formula subtracts terms as large as x, however small the result."""
    return _INPUT_ROUNDINGS * problem.eps * problem.x.abs()


def _near(problem: BoundInputs, reach: float) -> torch.Tensor:
    return _cancelling(problem) * (problem.x.abs() <= reach)


def _exp_minus_one(problem: BoundInputs) -> torch.Tensor:
    """The negative side is commonly exp(x) - 1, whose error is that of a number near 1."""
    alpha = 1.76 if problem.op == "selu" else abs(problem.attr("alpha"))
    return torch.where(problem.x < 0, _INPUT_ROUNDINGS * problem.eps * alpha, 0.0)


def _gated(problem: BoundInputs) -> torch.Tensor:
    """x times a gate that may underflow a little before the product does."""
    return problem.x.abs().clamp(max=128) * (2.0**-14 if problem.in_halves else 2.0**-126)


def _scaled_term(problem: BoundInputs) -> torch.Tensor | float:
    """PyTorch rounds alpha, and may round alpha * other, to the tensor's dtype."""
    alpha = problem.attr("alpha")
    return 0.0 if abs(alpha) == 1 else problem.stored_eps * (alpha * problem.inputs[1]).abs()


def _remainder(problem: BoundInputs) -> torch.Tensor:
    # As a - b * round(a / b), but never so far that the quotient could be off by one.
    divisor = problem.inputs[1].abs()
    return torch.minimum(2 * _cancelling(problem) + problem.eps * divisor, divisor / 4)


_INSTEAD: dict[str, Bound] = {
    # 1 + erf(x) cancels on the left. Far out the result is 0, which a growing allowance would hide.
    "gelu": lambda problem: _near(problem, 16),
    "hardswish": lambda problem: _near(problem, 4),
    "hardsigmoid": lambda problem: _near(problem, 4),
    # PyTorch stores tanh(x) before it subtracts.
    "tanhshrink": lambda problem: _cancelling(problem) + problem.stored_eps * problem.x.tanh().abs(),
    "sin": lambda problem: _wave(problem, problem.x.cos()),
    "cos": lambda problem: _wave(problem, problem.x.sin()),
    "remainder": _remainder,
    "fmod": _remainder,
    **dict.fromkeys(["frac", "round", "floor_divide"], lambda problem: 0.0),
}

_BESIDES: dict[str, Bound] = {
    # The polynomial that PyTorch's vectorized kernels and most GPU libraries use has an absolute error.
    "erf": lambda problem: 2 * _INPUT_ROUNDINGS * problem.eps,
    "logaddexp": lambda problem: (
        _INPUT_ROUNDINGS * problem.eps * (problem.y - torch.maximum(*problem.inputs))
    ),
    **dict.fromkeys(["add", "sub"], _scaled_term),
    **dict.fromkeys(["elu", "celu", "selu"], _exp_minus_one),
    **dict.fromkeys(["silu", "mish"], _gated),
}
