"""What a GPU's matrix units, such as tensor cores, add to the error of a sum.

docs/benchmarks.md has the sources, and benchmarks/matrix_units copies the arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ciflow.core.dtypes import FLOATS, DType
from ciflow.core.platforms import Gpu
from ciflow.core.units import MatmulPrecision
from ciflow.kernels.numerics.lazy import torch
from ciflow.kernels.numerics.precision import Precision, Terms

OperandChange = Callable[["torch.Tensor"], "torch.Tensor"]

OPERAND_EPS = {MatmulPrecision.HIGH: 2.0**-10, MatmulPrecision.MEDIUM: FLOATS[DType.BF16].eps}

_HALVES = (DType.F16, DType.BF16)
_BYTES = (DType.F8_E4M3, DType.F8_E5M2)
_FP8_SUM_EPS = 2.0**-13
"""Ada and Hopper keep 13 fraction bits of a sum of fp8 products."""
_LONGEST_PLAIN_SUM = 1 << 15
"""A longer sum with no second operand is split among a GPU's cores."""
_TRANSFORM_ROUNDINGS = 32


class Sums(NamedTuple):
    """For each element of a result, what is known of the terms that add up to it."""

    n: float | torch.Tensor
    total: torch.Tensor
    squares: torch.Tensor
    magnitudes: torch.Tensor
    again: Callable[[OperandChange], torch.Tensor]
    """The same sums, with a function applied to each operand first."""
    is_product: bool
    convolved_axes: int = 0
    """For a convolution, how many of the last dimensions its window moves along."""


def matrix_unit_error(precision: Precision, terms: Terms, dtype: DType, sums: Sums) -> torch.Tensor | float:
    """What the GPU and a declared `matmul_precision` add to the error of sums whose operands have `dtype`."""
    if dtype is DType.F64 or not sums.total.numel():
        return 0.0
    if not sums.is_product:
        return _of_plain_sum(terms, dtype, sums) if precision.is_hardware and dtype in _HALVES else 0.0
    error = torch.zeros_like(sums.total)
    if precision.is_hardware:
        keeps_13_bits = dtype in _BYTES and precision.gpu is Gpu.NVIDIA
        error += (_FP8_SUM_EPS if keeps_13_bits else FLOATS[DType.F32].eps) * _cut_off(terms, dtype, sums)
    if precision.is_hardware and sums.convolved_axes:
        error += _transformed(sums)
    if precision.gpu is Gpu.AMD and dtype is DType.F16:
        error += _flushed(sums)
    if precision.matmul_precision in OPERAND_EPS and dtype not in _HALVES + _BYTES:
        error += OPERAND_EPS[precision.matmul_precision] * _rounded_operands(terms, sums)
    return error


def tf32_pass_error(precision: Precision, terms: Terms, sums: Sums) -> torch.Tensor | float:
    """On a GPU, PyTorch's fused attention multiplies f32 in three passes of TF32. Each adds this error."""
    return FLOATS[DType.F32].eps * _cut_off(terms, DType.F32, sums) if precision.is_hardware else 0.0


def _cut_off(terms: Terms, dtype: DType, sums: Sums) -> torch.Tensor:
    """In roundings of the accumulator. Each step cuts off its products, and then their sum, toward zero.

    So these errors grow with n, and not with its root. The factors are those of the worst generation.
    """
    worst = sums.magnitudes * (sums.n / 2)
    if terms.is_ordered:
        return worst
    is_narrow = dtype in _HALVES + _BYTES
    total, wander = sums.total.abs(), 1.5 * sums.squares.sqrt()
    # An A100 loses a quarter of a rounding in each step, which takes 8 halves or 4 TF32 values.
    of_steps = (sums.n / (32 if is_narrow else 16) + sums.n**0.5) * (total + wander)
    # A V100 loses half a rounding of each product, and an A100 a quarter. Opposite signs cancel that.
    of_products = sums.again(torch.sign).abs() / (2 if is_narrow else 4) * (total / 2 + wander)
    error: torch.Tensor = of_steps + of_products
    return error if terms is Terms.RANDOM else 1.5 * error


def _of_plain_sum(terms: Terms, dtype: DType, sums: Sums) -> torch.Tensor:
    """A matrix unit adds up values as a product with ones, which it can do if they are halves already."""
    half = torch.float16 if dtype is DType.F16 else torch.bfloat16
    are_halves = sums.again(lambda x: (x.to(half) != x).to(x.dtype)) == 0
    share = (_LONGEST_PLAIN_SUM / torch.as_tensor(sums.n)).clamp(max=1)
    return FLOATS[DType.F32].eps * _cut_off(terms, dtype, sums) * share * are_halves


def _transformed(sums: Sums) -> torch.Tensor:
    """Winograd's method and the FFT mix a tile, so that an element gets the errors of its largest terms."""
    axes = list(range(-sums.convolved_axes, 0))

    def largest(x: torch.Tensor) -> torch.Tensor:
        is_bias = x.ndim <= len(axes)
        return x if is_bias or not x.numel() else x.nan_to_num(0, 0, 0).amax(axes, keepdim=True).expand_as(x)

    sizes = sums.again(lambda x: largest(x.square())).sqrt() + sums.total.abs()
    return _TRANSFORM_ROUNDINGS * FLOATS[DType.F32].eps * largest(sizes)


def _flushed(sums: Sums) -> torch.Tensor:
    """An MI200 reads a subnormal f16 operand as 0."""
    least = FLOATS[DType.F16].smallest_normal
    return (sums.magnitudes - sums.again(lambda x: x.abs() * (x.abs() >= least))).abs()


def _rounded_operands(terms: Terms, sums: Sums) -> torch.Tensor:
    """In roundings of an operand. Both may be cut off, as in Triton's `tl.dot`, which shrinks each term."""
    if terms.is_ordered:
        return 2 * sums.magnitudes
    return 2 * torch.minimum(sums.total.abs() + 1.25 * sums.squares.sqrt(), sums.magnitudes)
