"""What the code under test is asked, and what comes back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

from ciflow.spec.dtypes import BLOCKS, DTYPES, DType
from ciflow.spec.ops import OPS, Family, Op
from ciflow.spec.results import Status
from ciflow.truth.tensors import Tensor, TensorSpec


class Layout(StrEnum):
    """How a torch device holds an input. On WebGPU every input is contiguous."""

    CONTIGUOUS = "contiguous"
    TRANSPOSED = "transposed"
    STRIDED = "strided"
    OFFSET = "offset"
    CHANNELS_LAST = "channels-last"
    EXPANDED = "expanded"
    """The first dimension has stride 0, so its rows must be equal."""


@dataclass(frozen=True)
class Backward:
    """Asks for the gradient of one input, given that of the result."""

    position: int
    upstream: Tensor


@dataclass(frozen=True, kw_only=True)
class Call:
    op: str
    dtype: DType
    attrs: Mapping[str, Any]
    inputs: tuple[Tensor, ...]
    layouts: tuple[Layout, ...] = ()
    """One for each input, or none where all are contiguous."""
    twice: bool = False
    """The first two inputs are one tensor, as in x.add_(x)."""
    backward: Backward | None = None

    @cached_property
    def elements(self) -> int:
        return max([math.prod(tensor.shape) for tensor in self.inputs])


@dataclass(frozen=True)
class Task:
    """A call, with the form of its result for those who must allocate it."""

    call: Call
    output: TensorSpec


@dataclass(frozen=True, kw_only=True)
class Computed:
    outputs: tuple[Tensor, ...]
    faults: tuple[str, ...] = ()
    """What it did wrong with memory or types, whatever its numbers are."""
    storage: str | None = None
    """How a WGSL kernel held f16: "shader-f16" or "packed"."""


@dataclass(frozen=True)
class NotComputed:
    status: Status
    reason: str
    tag: str | None = None
    """One of those in spec/results.py."""
    traceback: str | None = None


Outcome = Computed | NotComputed


class OffDevice(Exception):
    """The work was not done by the device or the compiler under test."""


def is_weight(op: Op, position: int) -> bool:
    """Whether this operand arrives as blocks in a quantized case."""
    if op.family is Family.LINALG or op.name == "embedding":
        return position == (0 if op.name == "matmul" else 1)
    return op.name != "quantize"


def operand_dtype(op: Op, dtype: DType, position: int) -> DType:
    """The dtype of an input in a case of `dtype`. An attention mask may also be bool."""
    name = op.operand(position)
    if name == "index":
        return DType.I32
    if name in ("condition", "mask"):
        return DType.BOOL
    return DType.F32 if dtype in BLOCKS and not is_weight(op, position) else dtype


def result_dtype(call: Call) -> DType:
    """PyTorch's int64 results, such as indices, count as i32."""
    if OPS[call.op].family is Family.COMPARISON:
        return DType.BOOL
    if call.op in ("argmax", "argmin"):
        return DType.I32
    if call.op == "cast":
        return DTYPES.parse(call.attrs["dtype"])
    return DType.F32 if call.dtype in BLOCKS and call.op != "quantize" else call.dtype
