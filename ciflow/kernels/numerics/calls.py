"""What the code under test is asked, and what comes back."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from typing import Any

from ciflow.core.dtypes import DType
from ciflow.core.ids import Unit
from ciflow.core.ops import OPS, Family, Op
from ciflow.core.own_ops import OwnOp
from ciflow.core.read_only import read_only
from ciflow.core.results import Status
from ciflow.kernels.numerics.tensors import Tensor, TensorSpec

_shape_of = attrgetter("shape")


class Layout(StrEnum):
    """How a torch device holds an input. On WebGPU every input is contiguous."""

    CONTIGUOUS = "contiguous"
    TRANSPOSED = "transposed"
    STRIDED = "strided"
    OFFSET = "offset"
    CHANNELS_LAST = "channels-last"
    EXPANDED = "expanded"
    """The first dimension has stride 0, so its rows must be equal."""
    GAPS = "gaps"
    """Dense rows that lie apart, as in x[:, :k]."""
    PERMUTED = "permuted"
    """The two dimensions before the last change places, as attention's heads and tokens do."""
    SWAPPED = "swapped"
    """The first two dimensions change places, as in x.transpose(0, 1)."""
    REVERSED = "reversed"
    """Column-major: all dimensions in reverse order."""
    DETACHED = "detached"
    """Contiguous, with an odd storage offset, and yet not a view, as x[3:].detach()."""

    @property
    def keeps_order(self) -> bool:
        """Whether the elements follow one another in memory, in row-major order."""
        return self in (Layout.CONTIGUOUS, Layout.OFFSET, Layout.DETACHED)


def possible_layouts(layouts: Sequence[Layout], inputs: Sequence[Tensor]) -> tuple[Layout, ...]:
    """An input can only be expanded if its rows are equal. Otherwise it is contiguous."""
    return tuple(
        Layout.CONTIGUOUS if layout is Layout.EXPANDED and not x.has_equal_rows() else layout
        for layout, x in zip(layouts, inputs, strict=False)
    )


@dataclass(frozen=True)
class Backward:
    """Asks for the gradient of one input, given the upstream gradients."""

    position: int
    upstream: tuple[Tensor, ...]
    may_overwrite: bool = False
    """Whether it may reuse the memory of the inputs and of `upstream`."""
    layout: Layout = Layout.CONTIGUOUS
    """The layout of `upstream`."""
    is_generated: bool = False
    """The inputs are fuzzed or generated, so they may have any values."""


@read_only(kw_only=True)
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
    mixed: bool = False
    """The inputs differ in dtype, or an attribute does, and PyTorch's promotion gives the result's."""
    repeated: tuple[int, ...] = ()
    """The inputs whose rows the device repeats, to over 2^31 elements."""
    own: OwnOp | None = None
    """The op, if it is the user's."""

    @property
    def signature(self) -> Op:
        return self.own or OPS[self.op]

    @property
    def operand_names(self) -> list[str]:
        """One for each input. Those that would be the same, as for `cat`, are numbered."""
        names = [
            self.signature.operand(n) if self.signature.operands else "input" for n in range(len(self.inputs))
        ]
        return [f"{name}[{n}]" if names.count(name) > 1 else name for n, name in enumerate(names)]

    @property
    def may_multiply_matrices(self) -> bool:
        family = self.signature.family
        return family in (None, Family.LINALG, Family.CONVOLUTION, Family.TRANSFORMER)

    @property
    def elements(self) -> int:
        """The size of the largest input."""
        return max(map(math.prod, map(_shape_of, self.inputs)))

    def describe(self) -> str:
        """As in `add(transposed f32[3, 4], f32[4], alpha=1)`."""
        inputs = [
            str(x) if layout in (None, Layout.CONTIGUOUS) else f"{layout} {x}"
            for x, layout in itertools.zip_longest(self.inputs, self.layouts)
        ]
        attrs = [f"{key}={value!r}" for key, value in self.attrs.items()]
        return f"{self.op}({', '.join(inputs + attrs)})"


@read_only(kw_only=True)
class ExampleCall(Call):
    """A call that the user wrote out. `inputs` has its tensors in order, and `attrs` its plain values."""

    saved: bytes
    """The arguments as they were written, for the reference and for an adapter on torch."""
    only_for_torch: str | None
    """An argument that `inputs` and `attrs` cannot hold."""


@read_only()
class Task:
    """A call, with the dtype and shape of each result for those who must allocate it."""

    call: Call
    outputs: tuple[TensorSpec, ...]

    @property
    def output(self) -> TensorSpec:
        return self.outputs[0]

    @property
    def unit(self) -> Unit:
        return Unit.of(self.call.op, self.call.dtype)

    @property
    def is_empty(self) -> bool:
        return not self.output.size

    @property
    def elements(self) -> int:
        return self.call.elements + self.output.size


@read_only(kw_only=True)
class Computed:
    outputs: tuple[Tensor, ...]
    faults: tuple[str, ...] = ()
    """What it did wrong with memory or types, whatever its numbers are."""
    storage: str | None = None
    """How a WGSL kernel held f16: "shader-f16" or "packed"."""
    seconds: float | None = None
    """How long the device took, where that is known."""


@dataclass(frozen=True)
class NotComputed:
    status: Status
    reason: str
    tag: str | None = None
    """One of the tags in core/results.py."""
    traceback: str | None = None


Outcome = Computed | NotComputed


class OffDevice(Exception):
    """The work was not done by the device or the compiler under test."""
