"""The values on which a right kernel must agree with the oracle, and moving any values there.

Outside, right kernels differ: a result or a partial result overflows or underflows, an operand is subnormal,
or one rounding decides on which side of a jump a quotient falls.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ciflow.core.dtypes import FLOATS, INTEGERS, DType
from ciflow.core.read_only import read_only
from ciflow.kernels.inputs.shapes import CallSpec
from ciflow.kernels.numerics.tensors import Doubles, Shape, Tensor

# Squares and products of such numbers stay far inside f32, and so do their sums.
_SAFE_MIN, _SAFE_MAX = 2.0**-30, 2.0**40
_BLOCK_MAX = 1000.0
_MOST_JOINED = 1 << 13
"""For an input with more elements, a copy costs more than joining it with others saves."""


@read_only()
class Domain:
    low: float
    high: float
    least: float = 1.0
    """The smallest magnitude other than 0."""
    zero: bool = True
    """Whether it includes 0."""

    def fit(self, values: Doubles) -> Doubles:
        """Moves the values that lie outside into the domain. It overwrites `values`."""
        if self.low > -self.high / 2**20:  # a one-sided domain: mirrored, so that its end is not crowded
            np.maximum(values, 2 * self.low - values, out=values)
        np.minimum(np.maximum(values, self.low, out=values), self.high, out=values)
        if self.zero:
            values *= np.abs(values) >= self.least
            return values
        return np.copysign(np.maximum(np.abs(values), self.least), values)


@read_only(eq=False)
class RawInput:
    values: Doubles
    """Flat and finite, but not yet in the domain."""
    shape: Shape
    dtype: DType
    domain: Domain


def fitted(inputs: Sequence[RawInput]) -> list[Tensor]:
    """Each input as a tensor in its domain. Small ones are moved and rounded as one. It overwrites them."""
    tensors: dict[RawInput, Tensor] = {}
    alike: dict[tuple[Domain, DType], list[RawInput]] = defaultdict(list)
    for raw in inputs:
        if raw.dtype.block or raw.values.size > _MOST_JOINED:
            tensors[raw] = Tensor.of(raw.domain.fit(raw.values).reshape(raw.shape), raw.dtype)
        else:
            alike[raw.domain, raw.dtype].append(raw)
    for (domain, dtype), members in alike.items():
        data, end = Tensor.of(domain.fit(np.concatenate([raw.values for raw in members])), dtype).data, 0
        for raw in members:
            start, end = end, end + raw.values.size
            tensors[raw] = Tensor(dtype, raw.shape, data[start:end])
    return [tensors[raw] for raw in inputs]


def symmetric(most: float, least: float, zero: bool = True) -> Domain:
    return Domain(-most, most, least, zero)


@cache
def dtype_domain(dtype: DType) -> Domain:
    """All that the dtype holds, but for subnormals and the one integer that has no negative."""
    if dtype in FLOATS:
        return symmetric(FLOATS[dtype].largest, FLOATS[dtype].smallest_normal)
    if dtype.block:
        return symmetric(_BLOCK_MAX, 2.0**-14)
    if dtype is DType.BOOL:
        return Domain(0, 1)
    most = min(INTEGERS[dtype][-1], 2**53 - 1)  # inputs are drawn in float64
    return Domain(0 if dtype.is_unsigned else -most, most)


def safe_domain(spec: CallSpec, position: int, largest: Callable[[float], float] = float) -> Domain:
    """Values on which arithmetic cannot overflow. `largest` maps the result's limit to this input's."""
    dtype = spec.dtype if spec.dtype.block else spec.dtypes[position]
    if dtype not in FLOATS:
        return dtype_domain(dtype)
    most, least = min(dtype_domain(dtype).high, _SAFE_MAX) / 4, max(dtype_domain(dtype).least, _SAFE_MIN)
    return symmetric(max(least, largest(most)), least)


def factor_domain(spec: CallSpec, position: int, terms: int) -> Domain:
    """For a sum of so many products, and a bias."""
    return safe_domain(spec, position, lambda most: math.sqrt(most / (terms + 1)))


def zero_near_jumps(x: Tensor, steps: Doubles, exact: int = 64) -> Tensor:
    """Sets x to 0 where `steps` is nearly a whole number. Exact whole numbers up to `exact` are kept."""
    size, gap = np.abs(steps), np.abs(steps - np.round(steps))
    doubtful = np.asarray((gap <= 4 * FLOATS[x.dtype].eps * size) & ((gap > 0) | (size > exact)))
    extra = doubtful.ndim - len(x.shape)
    spread = [extra + axis for axis, length in enumerate(x.shape) if length == 1]
    doubtful = np.asarray(doubtful.any((*range(extra), *spread))).reshape(x.shape)
    return Tensor.of(np.where(doubtful, 0, x.values()), x.dtype)
