"""Inputs on the device: in the layout that the case asks for, with guard values all around and between."""

import ctypes
import operator
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from ciflow.core.dtypes import DType
from ciflow.kernels.backends.torch.poison import INPUT_VARIANTS, SLICEABLE, Margin, poison
from ciflow.kernels.numerics.blocks import block_bytes
from ciflow.kernels.numerics.calls import Layout
from ciflow.kernels.numerics.pytorch import TORCH_DTYPES
from ciflow.kernels.numerics.tensors import Tensor

_BEFORE, _AFTER = 512, 1024
"""Elements of guard. The first keeps an input aligned, and the second fits a block with no mask."""
_ODD_OFFSET = 997
_GAP = 3
_ALIGNMENT = 64
_VIEWS = (Layout.STRIDED, Layout.OFFSET, Layout.EXPANDED, Layout.GAPS)
_MOST_SNAPSHOT_BYTES = 1 << 18
"""A small buffer is compared with a copy, which is quicker than counting its poison."""

_BITS_DTYPES = {
    torch.bfloat16: torch.uint16,
    **dict.fromkeys([torch.bool, torch.float8_e4m3fn, torch.float8_e5m2], torch.uint8),
}
_BITS = {width: np.dtype(f"u{width}") for width in (1, 2, 4, 8)}


class GuardedTensor:
    """One input, inside a larger buffer. Unless its layout says so, it is no view and has no offset."""

    def __init__(
        self,
        tensor: Tensor,
        layout: Layout,
        device: torch.device,
        is_index: bool,
        position: int = 0,
        zeroed: Collection[Margin] = (),
    ) -> None:
        """The `zeroed` margins get zeros instead of poison. `changes` cannot be used then."""
        data = tensor.data.astype(np.int64) if is_index else tensor.data
        dtype = torch.int64 if is_index else TORCH_DTYPES.get(tensor.dtype, torch.uint8)
        shape, width, kind = tensor.shape, data.itemsize, device.type
        if tensor.dtype.block:
            shape, layout = stored_shape(tensor.dtype, shape), Layout.CONTIGUOUS
        self._geometry = strides, offset, extent = geometry_of(shape, layout)
        self._hidden = hidden = _BEFORE if offset == 0 and kind in SLICEABLE else 0
        self._values = np.ndarray(shape, _BITS[width], np.ascontiguousarray(data))
        self._poison = _poison_for(width, position)

        start = hidden + offset
        self._memory = memory = _aligned(start + extent + _AFTER, _BITS[width])
        memory.fill(self._poison)
        for margin in zeroed:
            spans = {
                Margin.BEFORE: (0, start),
                Margin.BETWEEN: (start, -_AFTER),
                Margin.AFTER: (-_AFTER, None),
            }
            memory[slice(*spans[margin])] = 0
        self._elements()[...] = self._values
        self._snapshot = memory.tobytes() if memory.nbytes <= _MOST_SNAPSHOT_BYTES else None
        self._on_device: torch.Tensor | None = None
        if kind == "cpu":
            self._visible = torch.frombuffer(memory, dtype=dtype, offset=hidden * width)
        else:
            self._on_device = self._visible = torch.frombuffer(memory, dtype=dtype).to(device)
            if hidden:
                storage = self._on_device.untyped_storage()[hidden * width :]
                self._visible = self._on_device.new_empty(0).set_(storage)
        self._address = self._visible.data_ptr()
        view = self._visible.as_strided(shape, strides, offset)
        self.tensor = view if layout in _VIEWS else view.detach()

    def _elements(self) -> np.ndarray:
        strides, offset, _ = self._geometry
        memory, width = self._memory, self._memory.itemsize
        start = (self._hidden + offset) * width
        return np.ndarray(self._values.shape, memory.dtype, memory, start, [step * width for step in strides])

    def _read_back(self, start: int, buffer: torch.Tensor) -> None:
        self._memory[start:] = buffer.cpu().view(torch.uint8).numpy().view(self._memory.dtype)

    def changes(self) -> tuple[bool, bool]:
        """Whether its own elements have changed, and whether the memory around them has."""
        if self._on_device is not None:
            self._read_back(0, self._on_device)
        if self._visible.data_ptr() != self._address:  # as after share_memory_()
            self._read_back(self._hidden, self._visible)
        memory = self._memory
        if self._snapshot is not None and memory.tobytes() == self._snapshot:
            return not self.is_whole(self.tensor), False
        own = self._elements()
        changed = bool(np.count_nonzero(own != self._values)) or not self.is_whole(self.tensor)
        distinct = own[:1] if own.strides[:1] == (0,) else own
        overrun = np.count_nonzero(memory != self._poison) > np.count_nonzero(distinct != self._poison)
        return changed, bool(overrun)

    def holds(self, other: torch.Tensor) -> bool:
        return other.untyped_storage().data_ptr() == self._visible.untyped_storage().data_ptr()

    def is_whole(self, other: torch.Tensor) -> bool:
        """Whether `other` is exactly the elements that this input was given as."""
        shape, (strides, offset, _) = self._values.shape, self._geometry
        if not self.holds(other) or other.shape != shape or other.storage_offset() != offset:
            return False
        if (found := other.stride()) == strides or not other.numel():
            return True
        return all(
            size == 1 or mine == theirs for size, mine, theirs in zip(shape, strides, found, strict=True)
        )


@cache
def _poison_for(width: int, position: int) -> np.generic:
    """One byte has no NaN that all its types share, and a bool must be 0 or 1."""
    element: np.generic = np.frombuffer(
        poison(width, position % len(INPUT_VARIANTS)) or b"\x01", _BITS[width]
    )[0]
    return element


def _aligned(count: int, dtype: np.dtype[Any]) -> np.ndarray:
    """As torch.empty would place it. That, and then its `numpy`, would take several times as long."""
    raw = np.empty(count * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(count, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % _ALIGNMENT)


def stored_shape(dtype: DType, shape: Sequence[int]) -> tuple[int, ...]:
    """Blocks are uint8, with each row's bytes as the last dimension."""
    if block := dtype.block:
        return (*shape[:-1], shape[-1] // block.elements * block_bytes(block))
    return tuple(shape)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Flat and in main memory, with no needless copy; bf16 and fp8 as their bits, and bool as bytes."""
    if bits_dtype := _BITS_DTYPES.get(tensor.dtype):
        tensor = tensor.detach().cpu().resolve_neg().view(bits_dtype)
    return tensor.numpy(force=True).ravel()


def geometry_of(shape: tuple[int, ...], layout: Layout) -> tuple[tuple[int, ...], int, int]:
    """The strides, the offset, and the distance from the first element to past the last."""
    order, step, gap, offset = _arrangement(layout, len(shape))
    strides = [0] * len(shape)
    for axis in order:
        strides[axis] = step
        step *= (shape[axis] or 1) + gap
        gap = 0
    extent = 1 + sum(map(operator.mul, shape, strides)) - sum(strides)
    return tuple(strides), offset, max(0, extent)


@cache
def _arrangement(layout: Layout, rank: int) -> tuple[list[int], int, int, int]:
    """The axes that have a stride, innermost first; that stride; the gap after each row; and the offset."""
    order = list(range(rank))
    if layout is Layout.TRANSPOSED:
        order[-2:] = order[-2:][::-1]
    elif layout is Layout.CHANNELS_LAST and rank > 2:
        order.append(order.pop(1))
    elif layout is Layout.PERMUTED:
        order[-3:-1] = order[-3:-1][::-1]
    elif layout is Layout.SWAPPED:
        order[:2] = order[:2][::-1]
    elif layout is Layout.REVERSED:
        order.reverse()
    elif layout is Layout.EXPANDED:
        del order[:1]
    offset = _BEFORE if layout in _VIEWS else 0
    if layout in (Layout.OFFSET, Layout.DETACHED):
        offset = _ODD_OFFSET
    return order[::-1], 2 if layout is Layout.STRIDED else 1, _GAP if layout is Layout.GAPS else 0, offset
