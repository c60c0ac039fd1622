"""Ops whose every output is a sum of terms."""

import math

import torch

from ciflow.truth.bounds.problem import Bound, BoundInputs
from ciflow.truth.pytorch import call_pytorch


def _linear(problem: BoundInputs, terms: float | torch.Tensor) -> torch.Tensor:
    """Applied to the squares and the sizes of its operands, the op itself sums those of its terms."""
    squares = problem.again(*(x.square() for x in problem.inputs))
    sizes = problem.again(*(x.abs() for x in problem.inputs))
    return problem.summing(terms, problem.y, squares, sizes)


def _sum(problem: BoundInputs) -> torch.Tensor:
    return _linear(problem, problem.x.numel() / problem.y.numel())


def _average(problem: BoundInputs, terms: float) -> torch.Tensor:
    # `again` divides the squares by the number of terms once, where they need it twice.
    fewest = 1 if problem.op != "mean" else max(1.0, terms)
    squares = problem.again(problem.x.square()) / fewest
    return problem.summing(terms, problem.y, squares, problem.again(problem.x.abs()))


def _avg_pool(problem: BoundInputs) -> torch.Tensor:
    size = problem.attr("kernel_size")
    return _average(problem, size**2 if isinstance(size, int) else size[0] * size[-1])


def _adaptive_pool(problem: BoundInputs) -> torch.Tensor:
    spans = zip(problem.x.shape[-2:], problem.y.shape[-2:], strict=True)
    return _average(problem, math.prod(math.ceil(before / after) + 1 for before, after in spans))


def _cumsum(problem: BoundInputs) -> torch.Tensor:
    return _linear(problem, problem.again(torch.ones_like(problem.x)))


def _prod(problem: BoundInputs) -> torch.Tensor:
    """A rounding for each factor but 1 and -1. PyTorch's CPU kernel stores every partial product."""
    factors = call_pytorch("sum", [(problem.x.abs() != 1).double()], problem.call.attrs)
    return max(problem.eps, problem.stored_eps / 2) * factors * problem.y.abs()


def _product(problem: BoundInputs, terms: int) -> torch.Tensor:
    error = _linear(problem, terms + len(problem.inputs) - 2)
    if len(problem.inputs) == 3:  # the product may be stored before the bias is added
        error = error + problem.stored_eps * problem.again(*problem.inputs[:2]).abs()
    return error


def _convolution(problem: BoundInputs) -> torch.Tensor:
    return _product(problem, math.prod(problem.inputs[1].shape[1:]))


def _rope(problem: BoundInputs) -> torch.Tensor:
    """Two products a result, each of which may be stored before they are added."""
    x, cos, sin = problem.inputs
    zero = torch.zeros_like(cos)
    return problem.stored_eps * (problem.again(x, cos, zero).abs() + problem.again(x, zero, sin).abs())


BOUNDS: dict[str, Bound] = {
    "sum": _sum,
    "mean": lambda problem: _average(problem, problem.x.numel() / problem.y.numel()),
    "cumsum": _cumsum,
    "prod": _prod,
    "matmul": lambda problem: _product(problem, problem.x.shape[-1]),
    "linear": lambda problem: _product(problem, problem.x.shape[-1]),
    "conv1d": _convolution,
    "conv2d": _convolution,
    "avg_pool2d": _avg_pool,
    "adaptive_avg_pool2d": _adaptive_pool,
    "rope": _rope,
}
