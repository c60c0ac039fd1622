"""What a bound is computed from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ciflow.spec.dtypes import FLOATS, DType
from ciflow.spec.ops import OPS
from ciflow.spec.units import Arithmetic
from ciflow.truth.calls import Call
from ciflow.truth.expected import Precision, Terms
from ciflow.truth.pytorch import call_pytorch


@dataclass(frozen=True, kw_only=True)
class BoundInputs:
    call: Call
    inputs: Sequence[torch.Tensor]
    y: torch.Tensor
    """The true result."""
    dtype: DType
    """The dtype of the result."""
    precision: Precision
    terms: Terms

    @property
    def op(self) -> str:
        return OPS[self.call.op].base

    @property
    def x(self) -> torch.Tensor:
        return self.inputs[0]

    @property
    def in_halves(self) -> bool:
        return self.call.dtype is DType.F16 and self.precision.arithmetic is Arithmetic.F16

    @property
    def eps(self) -> float:
        """The precision of the arithmetic."""
        return FLOATS[DType.F16 if self.in_halves else DType.F32].eps

    @property
    def stored_eps(self) -> float:
        """The precision of the result, and of any intermediate that is stored like it."""
        return FLOATS[self.dtype].eps

    @property
    def smallest_normal(self) -> float:
        return FLOATS[self.dtype].smallest_normal

    def attr(self, name: str) -> Any:
        return self.call.attrs[name]

    def again(self, *inputs: torch.Tensor) -> torch.Tensor:
        """The same op on other inputs."""
        return call_pytorch(self.op, inputs, self.call.attrs)

    def summing(
        self, n: float | torch.Tensor, total: torch.Tensor, squares: torch.Tensor, sizes: torch.Tensor
    ) -> torch.Tensor:
        return self.eps * summing_error(self.terms, n, total, squares, sizes)

    def summing_along(self, terms: torch.Tensor, dims: Sequence[int]) -> torch.Tensor:
        """`summing` over dimensions, which are kept."""
        total, squares, sizes = (
            t.sum(list(dims), keepdim=True) for t in (terms, terms.square(), terms.abs())
        )
        return self.summing(terms.numel() / max(1, total.numel()), total, squares, sizes)


def summing_error(
    terms: Terms, n: float | torch.Tensor, total: torch.Tensor, squares: torch.Tensor, sizes: torch.Tensor
) -> torch.Tensor:
    """In roundings, the error of adding n terms in any order, from their sum, squares and sizes.

    On random terms the errors mostly cancel, and grow as the root of n. On constant, sorted or peaked
    terms they can all fall the same way. A sum in plain order exceeds the first estimate about once in
    10^8 results, which is one night's fuzzing, and three times that estimate once in 10^20.
    """
    error: torch.Tensor = n**0.5 * (total.abs() + squares.sqrt())
    if terms is Terms.RANDOM:
        return error
    worst = torch.maximum(error, n * sizes / 2)
    return worst if terms is Terms.ORDERED else torch.minimum(3 * error, worst)


Bound = Callable[[BoundInputs], torch.Tensor | float]
"""An op's error beyond the few roundings of its result that every op is allowed."""
