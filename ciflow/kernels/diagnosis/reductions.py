"""The usual mistakes in a loop over a dimension: terms that are left out, and a 16-bit accumulator."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ciflow.core.diagnosis.causes import CauseKind, LikelyCause
from ciflow.core.dtypes import FLOATS, DType
from ciflow.kernels.diagnosis.evidence import Evidence
from ciflow.kernels.diagnosis.reruns import Change, Reference, Reruns
from ciflow.kernels.numerics.tensors import Doubles, Tensor

_TILES = [1 << power for power in range(1, 13)]
_ACCUMULATED_TILES = (1, 16, 32, 64)
_MOST_DIMENSIONS = 16
_TF32_BITS = np.uint32(0xFFFFE000)
_SHORT = 40
"""Along a dimension as short as this, every length of tail is tried."""


class _Dimension(NamedTuple):
    length: int
    axes: Mapping[str, int]
    """Which axis it is in each operand that has it."""

    def __str__(self) -> str:
        name, axis = next(iter(self.axes.items()))
        return f"dimension {axis} of `{name}`"

    def cut(self, reference: Reference, start: int, stop: int) -> Change:
        operands = {
            name: reference.operands[name].take(np.arange(start, stop), axis)
            for name, axis in self.axes.items()
        }
        attrs: dict[str, Any] = {}
        if "normalized_shape" in reference.attrs:
            attrs["normalized_shape"] = next(iter(operands.values())).shape[
                -np.size(reference.attrs["normalized_shape"]) :
            ]
        return Change(operands, attrs)

    def masked(self, reference: Reference, start: int, stop: int) -> Change:
        """With zeros for the other terms, so that a mean still divides by them all."""
        name, axis = next(iter(self.axes.items()))
        x = reference.operands[name].copy()
        along = np.moveaxis(x, axis, 0)
        along[:start], along[stop:] = 0, 0
        return Change({name: x})


def explaining(evidence: Evidence, reruns: Reruns) -> Iterator[LikelyCause]:
    dimensions = itertools.islice(_dimensions(reruns.reference), _MOST_DIMENSIONS)
    reduced = [
        one for one in dimensions if reruns.reference.can_resize and _is_reduced(one, evidence, reruns)
    ]
    for dimension in reduced:
        yield from _dropped_terms(dimension, evidence, reruns)
    if reruns.reference.may_multiply_matrices and any(len(one.axes) > 1 for one in reduced):
        yield from _truncated_operands(evidence, reruns)
    for dimension in reduced:
        yield from _narrow_accumulators(dimension, evidence, reruns)


def _dimensions(reference: Reference) -> Iterator[_Dimension]:
    """Axes of equal length may be one dimension, though a bias may have that length by chance."""
    lengths = dict.fromkeys(n for x in reference.operands.values() for n in reversed(x.shape) if n > 1)
    for length in lengths:
        having = {name: x.shape for name, x in reference.operands.items() if length in x.shape}
        for names in dict.fromkeys([tuple(having), tuple(having)[:2]]):
            choices = ([axis for axis, n in enumerate(having[name]) if n == length][::-1] for name in names)
            for axes in itertools.product(*choices):
                yield _Dimension(length, dict(zip(names, axes, strict=True)))


def _is_reduced(dimension: _Dimension, evidence: Evidence, reruns: Reruns) -> bool:
    """Whether the result lacks the dimension, or its elements depend on others along it, as in softmax."""
    half = reruns.result(dimension.cut(reruns.reference, 0, dimension.length // 2))
    if half is None or half.ndim != evidence.got.ndim:
        return False
    part = tuple(map(slice, half.shape))
    right = evidence.expected[part]
    return right.shape == half.shape and (
        half.shape == evidence.got.shape
        or not np.allclose(half, right, 0, 2 * evidence.allowed[part], equal_nan=True)
    )


def _dropped_terms(dimension: _Dimension, evidence: Evidence, reruns: Reruns) -> Iterator[LikelyCause]:
    length = dimension.length
    tiles = [tile for tile in _TILES if tile < length]
    stops = [length - 1, *((length - 1) // tile * tile for tile in tiles), *tiles, 1]
    spans = [*((0, stop) for stop in stops), (1, length), (length - 1, length)]
    spans += [(0, stop) for stop in range(1, length) if length <= _SHORT]
    for start, stop in dict.fromkeys(spans):
        for change in (dimension.cut, dimension.masked):
            prediction = reruns.result(change(reruns.reference, start, stop)) if reruns.calls_left else None
            # A few leading elements may fit for another reason, as at the edge of a convolution.
            if prediction is None or 4 * prediction.size <= evidence.got.size:
                continue
            if evidence.is_explained_by(prediction):
                kind = CauseKind.HEAD_DROPPED if start else CauseKind.TAIL_DROPPED
                yield LikelyCause(kind, str(dimension), (stop - start, length))


def _truncated_operands(evidence: Evidence, reruns: Reruns) -> Iterator[LikelyCause]:
    """TF32 often truncates, which on positive values would pass for a constant factor."""
    if evidence.dtype is DType.F32:
        bits = {name: x.astype(np.float32).view(np.uint32) for name, x in reruns.reference.operands.items()}
        operands = {name: np.array((x & _TF32_BITS).view(np.float32), np.float64) for name, x in bits.items()}
        prediction = reruns.result(Change(operands))
        if prediction is not None and evidence.is_explained_by(prediction):
            yield LikelyCause(CauseKind.TF32)


def _narrow_accumulators(dimension: _Dimension, evidence: Evidence, reruns: Reruns) -> Iterator[LikelyCause]:
    """The reference gives the sum of each tile, and the tiles are added in order."""
    is_near = np.linalg.norm(evidence.got - evidence.expected) < np.linalg.norm(evidence.expected)
    if evidence.dtype not in FLOATS or not is_near:
        return
    narrow = [evidence.dtype] if evidence.dtype in (DType.F16, DType.BF16) else [DType.F16, DType.BF16]
    nothing = reruns.result(dimension.masked(reruns.reference, 0, 0))  # a bias, if there is one
    for tile in _ACCUMULATED_TILES:
        starts = range(0, dimension.length, tile)
        if nothing is None or not 4 <= len(starts) <= reruns.calls_left:
            continue
        totals = dict.fromkeys(narrow, np.zeros_like(nothing))
        for start in starts:
            term = reruns.result(dimension.masked(reruns.reference, start, start + tile))
            if term is None:
                return
            totals = {dtype: _rounded(total, dtype) + term - nothing for dtype, total in totals.items()}
        for dtype, total in totals.items():
            ends = (np.asarray(end + nothing) for end in (_rounded(total, dtype), total))
            if any(map(evidence.is_mostly_explained_by, ends)):
                yield LikelyCause(CauseKind.NARROW_ACCUMULATOR, dtype)


def _rounded(values: Doubles, dtype: DType) -> Doubles:
    return Tensor.of(values, dtype).values()
