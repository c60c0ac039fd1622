"""What the bounds of the catalogue's ops are made from. docs/tolerances.md explains the method."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ciflow.core.dtypes import FLOATS, DType, FloatFormat
from ciflow.core.units import Arithmetic
from ciflow.kernels.numerics.calls import Call
from ciflow.kernels.numerics.lazy import torch
from ciflow.kernels.numerics.matrix_units import OperandChange, Sums, matrix_unit_error
from ciflow.kernels.numerics.precision import Precision, Terms

INPUT_ROUNDINGS = 4
_STEP = 2.0**-30


@dataclass(frozen=True, kw_only=True)
class BoundInputs:
    call: Call
    function: Callable[..., torch.Tensor]
    inputs: Sequence[torch.Tensor]
    y: torch.Tensor
    """The true result."""
    dtype: DType
    """The dtype of the result."""
    precision: Precision
    terms: Terms

    @property
    def x(self) -> torch.Tensor:
        return self.inputs[0]

    @property
    def in_f16(self) -> bool:
        return self.call.dtype is DType.F16 and self.precision.arithmetic is Arithmetic.F16

    @property
    def arithmetic(self) -> FloatFormat:
        return FLOATS[DType.F16 if self.in_f16 else DType.F32]

    @property
    def eps(self) -> float:
        """The precision of the arithmetic. In f64 the oracle is as far off as the kernel."""
        return 2 * self.stored_eps if self.dtype is DType.F64 else self.arithmetic.eps

    @property
    def stored_eps(self) -> float:
        """The precision of the result, and of any intermediate that is stored like it."""
        return FLOATS[self.dtype].eps

    @property
    def smallest_normal(self) -> float:
        return FLOATS[self.dtype].smallest_normal

    def attr(self, name: str) -> Any:
        return self.call.attrs[name]

    def apply(self, *inputs: torch.Tensor) -> torch.Tensor:
        """The same op on other inputs."""
        return self.function(*inputs, **self.call.attrs)

    def summing(
        self, n: float | torch.Tensor, total: torch.Tensor, squares: torch.Tensor, magnitudes: torch.Tensor
    ) -> torch.Tensor:
        error = self.eps * summing_error(self.terms, n, total, squares, magnitudes)
        if self.in_f16 and self.terms.may_underflow:  # each term and each partial sum may be flushed
            return error + magnitudes.clamp(max=2 * n * self.smallest_normal)
        return error

    def adding(self, sums: Sums) -> torch.Tensor:
        """`summing`, for sums that a matrix unit may compute."""
        error = self.summing(sums.n, sums.total, sums.squares, sums.magnitudes)
        return error + matrix_unit_error(self.precision, self.terms, self.call.dtype, sums)

    def summing_along(self, terms: torch.Tensor, dims: Sequence[int]) -> torch.Tensor:
        """`summing` over dimensions, which are kept."""
        total, squares, magnitudes = (
            t.sum(list(dims), keepdim=True) for t in (terms, terms.square(), terms.abs())
        )
        return self.summing(terms.numel() / max(1, total.numel()), total, squares, magnitudes)


def summing_error(
    terms: Terms,
    n: float | torch.Tensor,
    total: torch.Tensor,
    squares: torch.Tensor,
    magnitudes: torch.Tensor,
) -> torch.Tensor:
    """In roundings, the error of adding n terms in any order, from their sum, squares and magnitudes.

    On random terms the errors mostly cancel, and grow as the root of n. On constant, sorted or peaked
    terms they can all fall the same way. A sum in plain order exceeds the first estimate about once in
    10^8 results, which is one night's fuzzing, and three times that estimate once in 10^20.
    """
    error: torch.Tensor = n**0.5 * (total.abs() + squares.sqrt())
    if terms is Terms.RANDOM:
        return error
    worst = torch.maximum(error, n * magnitudes / 2)
    return worst if terms.is_ordered else torch.minimum(3 * error, worst)


Error = Callable[[BoundInputs], "torch.Tensor | float"]
"""An op's error beyond the few roundings of its result that every op is allowed."""


def no_error(problem: BoundInputs) -> float:
    return 0.0


def conditioning(problem: BoundInputs) -> torch.Tensor:
    """The sum of |x * df/dx| over the operands. It takes the smaller one-sided slope, to ignore jumps."""
    total = torch.zeros_like(problem.y)
    for position, x in enumerate(problem.inputs):
        before, after = problem.inputs[:position], problem.inputs[position + 1 :]
        up, down = (
            (problem.apply(*before, x * (1 + step), *after) - problem.y).abs_() for step in (_STEP, -_STEP)
        )
        total += torch.minimum(up, down, out=up).nan_to_num_(0, 0, 0)
    return total.mul_(INPUT_ROUNDINGS * problem.eps / _STEP)


def cancelling(problem: BoundInputs) -> torch.Tensor:
    """The usual formula subtracts terms as large as x, however small the result."""
    return INPUT_ROUNDINGS * problem.eps * problem.x.abs()


def conditioning_and(error: Error) -> Error:
    return lambda problem: conditioning(problem) + error(problem)


def sums_of(
    function: Callable[..., torch.Tensor],
    operands: Sequence[torch.Tensor],
    n: float | torch.Tensor,
    total: torch.Tensor,
) -> Sums:
    """Applied to the squares and the magnitudes of its operands, a sum or a product adds up its terms'."""

    def again(change: OperandChange) -> torch.Tensor:
        return function(*map(change, operands))

    return Sums(n, total, again(torch.square), again(torch.abs), again, is_product=len(operands) > 1)


def sum_error(problem: BoundInputs, terms: float | torch.Tensor) -> torch.Tensor:
    return problem.adding(sums_of(problem.apply, problem.inputs, terms, problem.y))


def mean_error(problem: BoundInputs, terms: float, fewest: float = 1) -> torch.Tensor:
    """`apply` divides by the number of terms once: the squares need that twice, and a count not at all."""
    sums = sums_of(problem.apply, problem.inputs, terms, problem.y)
    counting = sums._replace(squares=sums.squares / fewest, again=lambda change: sums.again(change) * terms)
    return problem.adding(counting)


def product_error(problem: BoundInputs, terms: int) -> torch.Tensor:
    error = problem.adding(sums_of(problem.apply, problem.inputs, terms + len(problem.inputs) - 2, problem.y))
    if len(problem.inputs) == 3:  # the product may be stored before the bias is added
        error = error + problem.stored_eps * problem.apply(*problem.inputs[:2]).abs()
    return error


def dims_of(problem: BoundInputs) -> list[int]:
    dim = problem.attr("dim")
    if dim is None:
        return list(range(problem.x.ndim))
    return [dim] if isinstance(dim, int) else list(dim)


def exponentials(
    problem: BoundInputs, x: torch.Tensor, dims: Sequence[int], error: torch.Tensor | float = 0.0
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The softmax of x, which is off by `error`; the relative error of each exponential and their sum."""
    below = x - x.amax(list(dims), keepdim=True)
    shares = below.exp() / below.exp().sum(list(dims), keepdim=True)
    each = (4 * problem.eps * below.abs() + error).nan_to_num(0, 0, 0)
    # A share below half a rounding of the total may be absorbed whole, and all such errors fall one way.
    lost = torch.where(shares < problem.eps / 2, shares, shares * each)
    total = problem.summing_along(shares, dims) + lost.sum(list(dims), keepdim=True)
    return shares, each, total


def stored_logarithm(problem: BoundInputs, shares: torch.Tensor) -> torch.Tensor:
    """PyTorch stores the sum of the exponentials, and then its logarithm, in the tensor's dtype."""
    return problem.stored_eps * (1 - shares.amax(dims_of(problem), keepdim=True).log())


def moments(
    problem: BoundInputs, x: torch.Tensor, dims: Sequence[int], centred: bool = True
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The deviations from the mean, the error of the mean, and the error of their mean square."""
    n = math.prod(x.shape[dim] for dim in dims) if x.ndim else 1
    deviations = x - x.mean(list(dims), keepdim=True) if centred else x
    of_mean = problem.summing_along(x, dims) / n if centred else x.new_zeros(())
    # A running mean, as in Welford's method, passes its error on in first order.
    carried = 2 * of_mean * deviations.abs().mean(list(dims), keepdim=True) + of_mean.square()
    return deviations, of_mean, problem.summing_along(deviations.square(), dims) / n + carried
