"""Inputs on the device: in the layout that the case asks for, with guard values all around and between."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ciflow.numerics.blocks import block_bytes
from ciflow.numerics.calls import Layout
from ciflow.numerics.pytorch import TORCH_DTYPES
from ciflow.numerics.tensors import Tensor
from ciflow.spec.dtypes import DType

_GUARD = 64
"""Elements on each side. A multiple of every vector width, so that a contiguous input stays aligned."""
_ODD_OFFSET = 997
_GAP = 3

# A NaN in every float type of 16 bits or more, so that a stray read shows in the result; for bool, true.
_POISON = {1: 1, 2: 0x7FA5, 4: 0x7FA57FA5, 8: 0x7FF57FA57FA57FA5}
_CARRIERS = {
    torch.bfloat16: torch.uint16,
    **dict.fromkeys([torch.bool, torch.float8_e4m3fn, torch.float8_e5m2], torch.uint8),
}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class GuardedTensor:
    """One input, as a view into a larger buffer."""

    def __init__(self, tensor: Tensor, layout: Layout, device: torch.device, is_index: bool) -> None:
        data = tensor.data.astype(np.int64) if is_index else tensor.data
        dtype = torch.int64 if is_index else TORCH_DTYPES.get(tensor.dtype, torch.uint8)
        shape = stored_shape(tensor.dtype, tensor.shape)
        strides, offset = _arrangement(shape, Layout.CONTIGUOUS if tensor.dtype.block else layout)
        extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        bits = np.empty(offset + max(0, extent) + _GUARD, _numpy_bits(data.itemsize))
        bits.fill(_POISON[data.itemsize])
        self._geometry = (shape, strides, offset)
        self._own(bits)[...] = data.view(bits.dtype).reshape(shape)
        self._before = bits
        self._buffer = torch.from_numpy(bits.copy()).view(dtype)
        if device.type != "cpu":
            self._buffer = self._buffer.to(device)
        self.tensor = self._buffer.as_strided(shape, strides, offset)

    def _own(self, bits: np.ndarray) -> np.ndarray:
        shape, strides, offset = self._geometry
        width = bits.itemsize
        return np.ndarray(shape, bits.dtype, bits, offset * width, [step * width for step in strides])

    def changes(self) -> tuple[bool, bool]:
        """Whether its own elements have changed, and whether the memory around them has."""
        after = self._buffer.cpu().view(_BITS[self._before.itemsize]).numpy()
        moved = not self.is_whole(self.tensor)
        if not np.count_nonzero(differs := after != self._before):
            return moved, False
        own = bool(self._own(differs).any()) or moved
        self._own(differs)[...] = False
        return own, bool(differs.any())

    def holds(self, other: torch.Tensor) -> bool:
        return other.untyped_storage().data_ptr() == self._buffer.untyped_storage().data_ptr()

    def is_whole(self, other: torch.Tensor) -> bool:
        """Whether `other` is exactly the elements that this input was given as."""
        shape, strides, offset = self._geometry
        if not self.holds(other) or other.shape != shape or other.storage_offset() != offset:
            return False
        steps = zip(shape, strides, other.stride(), strict=True)
        return other.numel() == 0 or all(size == 1 or mine == theirs for size, mine, theirs in steps)


def stored_shape(dtype: DType, shape: Sequence[int]) -> tuple[int, ...]:
    """Blocks are uint8, with each row's bytes as the last dimension."""
    if block := dtype.block:
        return (*shape[:-1], shape[-1] // block.elements * block_bytes(block))
    return tuple(shape)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """A flat copy in main memory; bf16 and fp8 as their bits, and bool as bytes."""
    if carrier := _CARRIERS.get(tensor.dtype):
        tensor = tensor.detach().cpu().resolve_neg().view(carrier)
    return tensor.numpy(force=True).flatten()


def _numpy_bits(itemsize: int) -> str:
    return "u1" if itemsize == 1 else f"i{itemsize}"


def _arrangement(shape: tuple[int, ...], layout: Layout) -> tuple[list[int], int]:
    order = list(range(len(shape)))
    if layout is Layout.TRANSPOSED:
        order[-2:] = order[-2:][::-1]
    elif layout is Layout.CHANNELS_LAST and len(shape) > 2:
        order.append(order.pop(1))
    elif layout is Layout.PERMUTED:
        order[-3:-1] = order[-3:-1][::-1]
    strides, step = [0] * len(shape), 2 if layout is Layout.STRIDED else 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(1, shape[axis]) + _GAP * (layout is Layout.GAPS and step == 1)
    if layout is Layout.EXPANDED and shape:
        strides[0] = 0
    return strides, _ODD_OFFSET if layout is Layout.OFFSET else _GUARD


class AdapterMonitor(TorchFunctionMode):
    """Around a user's adapter, it notes an input that leaves the device, and poisons fresh memory.

    What `torch.empty` returns may hold an earlier result, which would hide an element that is never written.
    """

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._on_device = [x for x in inputs if not x.is_cpu and x.numel() > 1]
        self.left_device = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.compiler.is_compiling():
            return result
        name = getattr(func, "__name__", "")
        if name.removeprefix("new_") in ("empty", "empty_like", "empty_strided"):
            result.detach().fill_(torch.nan if result.is_floating_point() else 0x5A)
        elif name in ("cpu", "to", "tolist") and getattr(result, "is_cpu", True):
            self.left_device |= any(args[0].untyped_storage() is x.untyped_storage() for x in self._on_device)
        return result
