"""The values on which a right kernel must agree with the oracle, and moving any values there.

Outside, right kernels differ: a result or a partial result overflows or underflows, an operand is subnormal,
or one rounding decides on which side of a jump a quotient falls.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ciflow.spec.dtypes import BLOCKS, FLOATS, INTEGERS, DType
from ciflow.spec.ops import OPS, Family
from ciflow.spec.own_ops import OwnOp
from ciflow.truth.cases import unary
from ciflow.truth.fuzz.shapes import CallSpec
from ciflow.truth.tensors import Doubles, Tensor

_ROUNDING_DIVISIONS = ("remainder", "fmod", "floor_divide")
_SELECTING = ("amax", "amin", "argmax", "argmin", "max_pool2d", "maximum", "minimum", "copysign")
_MOVING = (Family.COMPARISON, Family.SELECTION, Family.LAYOUT, Family.INDEXING)

# Squares and products of such numbers stay far inside f32, and so do their sums.
_MODEST_LEAST, _MODEST_MOST = 2.0**-30, 2.0**40
_BLOCK_MOST = 1000.0


@dataclass(frozen=True, slots=True)
class Domain:
    low: float
    high: float
    least: float = 1.0
    """The smallest size but 0."""
    zero: bool = True

    def fit(self, values: Doubles) -> Doubles:
        """What is inside stays as it is. `values` is overwritten."""
        if self.low > -self.high / 2**20:  # a one-sided domain: mirrored, so that its end is not crowded
            np.maximum(values, 2 * self.low - values, out=values)
        np.minimum(np.maximum(values, self.low, out=values), self.high, out=values)
        if self.zero:
            values *= np.abs(values) >= self.least
            return values
        return np.copysign(np.maximum(np.abs(values), self.least), values)


def _sized(most: float, least: float, zero: bool = True) -> Domain:
    return Domain(-most, most, least, zero)


def domains_of(spec: CallSpec) -> Sequence[Domain]:
    op = spec.op
    if isinstance(op, OwnOp):
        sizes = op.sizes_of(spec.shapes)
        return [_own(one.ends(sizes), dtype) for one, dtype in zip(op.inputs, spec.dtypes, strict=True)]
    if op.elementwise:
        rounds = bool(spec.attrs.get("rounding_mode") or spec.attrs.get("decimals"))
        return _elementwise(op.base, spec.dtype, rounds)
    return [_other(spec, position) for position in range(len(spec.shapes))]


def _own(ends: tuple[float, float] | None, dtype: DType) -> Domain:
    """With no range, sizes at which a few products and sums are still finite."""
    most = 2.0**6 if dtype is DType.F16 else 2.0**10
    low, high = ends or (-most, most)
    return Domain(low, high, min(2.0**-14, max(-low, high)) if dtype in FLOATS else 1)


@cache
def _whole(dtype: DType) -> Domain:
    """All that the dtype holds, but for subnormals and the one integer that has no negative."""
    if dtype in FLOATS:
        return _sized(FLOATS[dtype].largest, FLOATS[dtype].smallest_normal)
    if dtype in BLOCKS:
        return _sized(_BLOCK_MOST, 2.0**-14)
    return _sized(2**31 - 1, 1) if dtype is DType.I32 else Domain(0, 2**32 - 1 if dtype is DType.U32 else 1)


@cache
def _elementwise(name: str, dtype: DType, rounds: bool) -> Sequence[Domain]:
    op, whole = OPS[name], _whole(dtype)
    if dtype in FLOATS and op.family not in _MOVING and name not in _SELECTING:
        return _float_unary(name, dtype, rounds) if op.family is Family.UNARY else _float_binary(name, dtype)
    if name == "exp":
        return [_sized(60, whole.least)]
    if name == "div":  # a narrow span, in which no element is quantized to 0
        return [whole, Domain(1, 4)]
    if name in _ROUNDING_DIVISIONS:
        return [whole, Domain(whole.low, whole.high, zero=False)]
    if name.endswith("shift"):
        return [whole, Domain(0, 31)]
    if name == "square" and dtype in INTEGERS:
        return [_sized(46_340, 1)]
    return [_whole(DType.BOOL) if operand in ("condition", "mask") else whole for operand in op.operands]


def _float_unary(name: str, dtype: DType, rounds: bool) -> Sequence[Domain]:
    least, known = FLOATS[dtype].smallest_normal, unary.domain_of(name, dtype)
    if rounds:
        return [_sized(256, least)]
    return [Domain(known.low, known.high, least, zero=known.low <= 0 and not known.pole_at_zero)]


def _float_binary(name: str, dtype: DType) -> Sequence[Domain]:
    edges = FLOATS[dtype]
    if name in ("add", "sub", "logaddexp"):
        return [_sized(edges.largest / 8, edges.smallest_normal)] * 2
    root = 2.0 ** (math.log2(edges.largest) // 2 - 1)
    return [_sized(root, 1 / root), _sized(root, 1 / root, zero=name not in ("div", *_ROUNDING_DIVISIONS))]


def _other(spec: CallSpec, position: int) -> Domain:
    op, dtype = spec.op, spec.dtypes[position]
    whole = _whole(dtype)
    if op.operand(position) == "index":
        rows = spec.shapes[1][0] if op.name == "embedding" else spec.shapes[0][spec.attrs["dim"]]
        return Domain(0, rows - 1)
    if op.name == "cast":
        return _castable(dtype, DType(spec.attrs["dtype"]))
    if op.family in _MOVING or op.name in _SELECTING or dtype is DType.BOOL:
        return whole
    if spec.dtype in BLOCKS:
        return _whole(spec.dtype)
    terms = _terms(spec)
    if dtype in INTEGERS:
        return Domain(math.ceil(whole.low / terms), whole.high // terms)
    most, least = min(whole.high, _MODEST_MOST) / 4, max(whole.least, _MODEST_LEAST)
    if op.name == "prod":  # a rounding may double a factor's logarithm
        reach = 2.0 ** (0.4 * math.log2(whole.high) / terms)
        return _sized(reach, 1 / reach, zero=False)
    return _sized(max(least, _largest(spec, position, most, terms)), least)


def _terms(spec: CallSpec) -> int:
    """How many numbers may meet in one result."""
    op, shapes, dim = spec.op, spec.shapes, spec.attrs.get("dim")
    if op.family is Family.LINALG:
        return shapes[0][-1] + 1
    if op.family is Family.CONVOLUTION:
        return math.prod(shapes[1][1:]) + 1
    if op.name == "avg_pool2d":
        return int(np.resize(spec.attrs["kernel_size"], 2).prod())
    if dim is None:
        return math.prod(shapes[0])
    return math.prod(shapes[0][axis] for axis in (dim if isinstance(dim, list) else [dim]))


def _largest(spec: CallSpec, position: int, most: float, terms: int) -> float:
    op = spec.op
    if op.family in (Family.LINALG, Family.CONVOLUTION):
        return math.sqrt(most / terms)
    if op.name in ("sum", "cumsum", "avg_pool2d"):
        return most / terms
    if op.name in ("var", "std"):
        return math.sqrt(most) / 2
    if op.name.endswith("_norm"):
        return 16 if position else min(most, 2.0**20)
    if op.name == "rope":
        return 1 if position else most
    if op.family is Family.TRANSFORMER:  # scores whose rounding error is still small in an exponent
        return (4, 4, most, 64)[position]
    return most


def _castable(source: DType, target: DType) -> Domain:
    given, wanted = _whole(source), _whole(target)
    if target is DType.BOOL or source in (target, DType.BOOL):
        return given
    # The margin is for the value's own rounding to the source dtype.
    margin = 0.98 if source in FLOATS or target in FLOATS else 1
    low, high = max(given.low, math.ceil(wanted.low * margin)), min(given.high, int(wanted.high * margin))
    return Domain(
        float(low), float(high), max(given.least, wanted.least) if target in FLOATS else given.least
    )


def inputs_within(spec: CallSpec, domains: Sequence[Domain], values: Sequence[Doubles]) -> list[Tensor]:
    """Tensors as near to the finite, flat `values` as the op allows. Those are overwritten."""
    inputs = [
        Tensor.of(domain.fit(flat).reshape(shape), dtype)
        for domain, flat, shape, dtype in zip(domains, values, spec.shapes, spec.dtypes, strict=True)
    ]
    name, attrs = spec.op.base, spec.attrs
    if spec.op.family is None:
        pass
    elif name == "index_copy":
        inputs[1] = _distinct(inputs[1], int(domains[1].high) + 1)
    elif spec.dtype not in FLOATS:
        pass
    elif name == "pow":
        return _finite_power(*inputs)
    elif name in _ROUNDING_DIVISIONS or attrs.get("rounding_mode"):
        inputs[0] = _clear_of_jumps(inputs[0], inputs[0].values() / inputs[1].values())
    elif attrs.get("decimals"):
        inputs[0] = _clear_of_jumps(inputs[0], inputs[0].values() * 10.0 ** attrs["decimals"] + 0.5, exact=0)
    elif name == "tan":
        inputs[0] = _clear_of_poles(inputs[0])
    elif len(inputs) == 4 and inputs[3].dtype is DType.BOOL:  # every query sees a key
        mask = inputs[3].values()
        mask[..., 0] += ~mask.any(-1)
        inputs[3] = Tensor.of(mask, DType.BOOL)
    return inputs


def _distinct(index: Tensor, length: int) -> Tensor:
    picks = dict.fromkeys(index.data.tolist())
    return Tensor.of(
        list(picks | dict.fromkeys(range(min(length, 2 * index.size))))[: index.size], index.dtype
    )


def _finite_power(base: Tensor, exponent: Tensor) -> list[Tensor]:
    x, y = base.values(), exponent.values()
    if (y != np.round(y)).any():
        x = np.abs(x)
    if (y < 0).any():
        x = np.where(x == 0, 1, x)
    logarithm = np.abs(np.log2(np.abs(x[x != 0]))).max(initial=2.0**-7)
    most = 2.0 ** math.floor(math.log2(0.85 * math.log2(FLOATS[base.dtype].largest) / logarithm))
    return [Tensor.of(x, base.dtype), Tensor.of(np.clip(y, -most, most), base.dtype)]


def _clear_of_poles(x: Tensor) -> Tensor:
    """WGSL's cosine may be off by 2^-11, which next to a pole of tan decides its sign."""
    values = x.values()
    return Tensor.of(np.where(np.abs(values % math.pi - math.pi / 2) < 2.0**-8, 0, values), x.dtype)


def _clear_of_jumps(x: Tensor, steps: Doubles, exact: int = 64) -> Tensor:
    """With 0 where `steps` is next to a whole number; right on one up to `exact` is fine."""
    size, gap = np.abs(steps), np.abs(steps - np.round(steps))
    doubtful = np.asarray((gap <= 4 * FLOATS[x.dtype].eps * size) & ((gap > 0) | (size > exact)))
    extra = doubtful.ndim - len(x.shape)
    spread = [extra + axis for axis, side in enumerate(x.shape) if side == 1]
    doubtful = np.asarray(doubtful.any((*range(extra), *spread))).reshape(x.shape)
    return Tensor.of(np.where(doubtful, 0, x.values()), x.dtype)
