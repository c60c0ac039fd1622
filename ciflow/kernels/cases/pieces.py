"""Splitting a large call along a dimension whose slices are independent, such as the rows of a softmax.

An answer and its bound take dozens of float64 arrays, so those of a large call are never held whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ciflow.core.dtypes import INTEGERS
from ciflow.core.ops import Family
from ciflow.kernels.numerics.calls import Call
from ciflow.kernels.numerics.pytorch import TORCH_DTYPES, as_results, gradients_of
from ciflow.kernels.numerics.tensors import Shape, Tensor

_PIECE_ELEMENTS = 1 << 17
_VECTOR = 64
"""Long pieces are a multiple of this, so that PyTorch takes each element as it does in the whole."""


@dataclass(frozen=True)
class CallSplit:
    call: Call
    axis: int
    """The axis of `shape` along which the call is split."""
    shape: Shape
    """The shape of the largest input."""
    only_first: bool = False
    """Whether the other inputs stay whole, even if one has a dimension of the same length."""

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    def spans(self) -> list[slice]:
        step = max(1, _PIECE_ELEMENTS * self.length // self.call.elements)
        if step > _VECTOR:
            step -= step % _VECTOR
        return [slice(start, min(start + step, self.length)) for start in range(0, self.length, step)]

    def piece(self, span: slice) -> Call:
        backward = self.call.backward
        if backward:
            backward = replace(backward, upstream=tuple(self._part(x, span) for x in backward.upstream))
        inputs = tuple(
            x if n and self.only_first else self._part(x, span) for n, x in enumerate(self.call.inputs)
        )
        return replace(self.call, inputs=inputs, backward=backward)

    def axis_of(self, shape: Shape) -> int | None:
        """Where another tensor has this dimension: counted from the last, as in broadcasting, or not."""
        for axis in (self.axis + len(shape) - len(self.shape), self.axis):
            if 0 <= axis < len(shape) and shape[axis] == self.length:
                return axis
        return None

    def _part(self, x: Tensor, span: slice) -> Tensor:
        axis = self.axis_of(x.shape)
        return x if axis is None else x.part(axis, span)


def find_split(call: Call, function: Callable[..., Any]) -> tuple[CallSplit, list[Shape]] | None:
    """A split whose pieces give what the whole call gives, and the shapes of the whole call's results."""
    if call.mixed or (call.own and call.own.examples):
        return None
    if any(x.dtype.block for x in call.inputs) or call.dtype.block:
        return None
    if call.signature.family is Family.CONVOLUTION:
        return _by_batch(call, function)
    shape = max(call.inputs, key=lambda x: x.size).shape
    splits = [CallSplit(call, axis, shape) for axis in np.argsort(shape)[::-1].tolist() if shape[axis] > 1]
    if call.signature.elementwise and not call.backward:
        return splits[0], [np.broadcast_shapes(*(x.shape for x in call.inputs))]
    whole = cache(partial(_results, call, function))
    for split in splits:
        try:
            shapes = _shapes_if_independent(split, function, whole)
        except Exception:  # a piece may be no valid call, and the oracle reports what is wrong with the whole
            continue
        if shapes:
            return split, shapes
    return None


def _by_batch(call: Call, function: Callable[..., Any]) -> tuple[CallSplit, list[Shape]] | None:
    """No other split is tried, since oneDNN corrupts the heap on some odd shapes. float64 does not use it."""
    x, weight, *_ = call.inputs
    has_batch = len(x.shape) == len(weight.shape) and x.shape[0] > 1
    if not has_batch or x.size < weight.size or (call.backward and call.backward.position):
        return None
    split = CallSplit(call, 0, x.shape, only_first=True)
    if call.backward:
        return split, [x.shape]
    first = function(*(torch.from_numpy(one.values()) for one in split.piece(slice(1)).inputs), **call.attrs)
    return split, [(x.shape[0], *first.shape[1:])]


def _shapes_if_independent(
    split: CallSplit, function: Callable[..., Any], whole: Callable[[], Sequence[torch.Tensor]]
) -> list[Shape] | None:
    """Every piece must give exactly the numbers that the whole call gives."""
    spans = split.spans()
    first = _results(split.piece(spans[0]), function)
    if not all(spans[0].stop in y.shape for y in first):
        return None
    for span in spans:
        parts = _results(split.piece(span), function) if span.start else first
        for y, part in zip(whole(), parts, strict=True):
            axis = split.axis_of(tuple(y.shape))
            if axis is None or not _are_equal(y.narrow(axis, span.start, span.stop - span.start), part):
                return None
    return [tuple(y.shape) for y in whole()]


def _are_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all() or ((a == b) | (a.isnan() & b.isnan())).all())


def _results(call: Call, function: Callable[..., Any]) -> Sequence[torch.Tensor]:
    """In the call's own dtypes, which take less memory than the oracle's."""
    if call.own:  # it may write to its inputs
        from ciflow.kernels.numerics.derived import reference_results  # it loads more of torch

        return reference_results(function, call)
    inputs = [_as_torch(x) for x in call.inputs]
    leaves = [inputs[call.backward.position].requires_grad_()] if call.backward else []
    results = as_results(function(*inputs, **call.attrs))
    if call.backward:
        return gradients_of(results, leaves, [_as_torch(x) for x in call.backward.upstream])
    return results


def _as_torch(x: Tensor) -> torch.Tensor:
    return torch.tensor(x.numbers(), dtype=torch.int64 if x.dtype in INTEGERS else TORCH_DTYPES[x.dtype])
