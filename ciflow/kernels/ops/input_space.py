"""The part of an op's record that the fuzzer reads: which calls are valid, and how to sample one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ciflow.core.dtypes import USUAL_FLOATS, DType
from ciflow.core.ops import Op
from ciflow.kernels.inputs.choices import Choices
from ciflow.kernels.inputs.domains import Domain, RawInput, dtype_domain, fitted
from ciflow.kernels.inputs.shapes import CallSpec, ShapeSampler, ShapesAndAttrs
from ciflow.kernels.numerics.calls import Layout
from ciflow.kernels.numerics.tensors import Doubles, Shape, Tensor

_VIEWS = (
    Layout.TRANSPOSED,
    Layout.STRIDED,
    Layout.OFFSET,
    Layout.CHANNELS_LAST,
    Layout.EXPANDED,
    Layout.GAPS,
    Layout.PERMUTED,
)


@dataclass(frozen=True, kw_only=True)
class OpInputSpace(Op, ABC):
    max_budget: float = math.inf
    """The largest element budget of a sampled input."""
    fuzzes_nonfinite: bool = False
    """Whether PyTorch's own kernels for it agree with each other at an infinity or a NaN."""
    differentiable: bool = True
    lacks_gradient: Callable[[CallSpec], bool] = lambda spec: False
    """Tells the calls for which PyTorch has no backward pass."""

    @abstractmethod
    def draw(self, s: ShapeSampler) -> ShapesAndAttrs:
        """Samples a call, which must be valid whatever the choices are."""

    def domain(self, spec: CallSpec, position: int) -> Domain:
        return dtype_domain(spec.dtypes[position])

    def fit(self, spec: CallSpec, inputs: list[Tensor]) -> list[Tensor]:
        """Repairs inputs that are each in their domain, but together have no single right result."""
        return inputs

    @property
    def allows_same_tensor(self) -> bool:
        """Whether the fuzzer may pass one tensor as both inputs."""
        return False

    def may_expand(self, position: int) -> bool:
        """PyTorch refuses to write to an expanded tensor, and some ops' indices must differ."""
        return not (self.in_place and position == 0) and not self.is_index(position)

    def has_gradients(self, dtype: DType) -> bool:
        has_inputs = any(map(self.takes_gradient, range(len(self.operands))))
        return (
            self.differentiable and dtype in (*USUAL_FLOATS, DType.F64) and not self.in_place and has_inputs
        )

    def inputs_in_domain(self, spec: CallSpec, values: Sequence[Doubles]) -> list[Tensor]:
        """Tensors as near to the finite, flat `values` as the op allows. It overwrites `values`."""
        raw = [
            RawInput(flat, spec.shapes[n], spec.dtypes[n], self.domain(spec, n))
            for n, flat in enumerate(values)
        ]
        return self.fit(spec, fitted(raw))

    def call_spec(
        self, choices: Choices, dtype: DType, budget: int, longest: int = 0, rank: int | None = None
    ) -> CallSpec:
        """`ShapeSampler` explains the arguments."""
        budget = int(min(budget, self.max_budget))
        shapes, attrs = self.draw(ShapeSampler(choices, dtype, budget, longest or budget, rank))
        dtypes = [
            DType.BOOL
            if self.may_be_bool(n) and choices.chance("bool mask", 0.5)
            else self.operand_dtype(dtype, n)
            for n in range(len(shapes))
        ]
        twice = self.allows_same_tensor and choices.chance("twice", 0.1)
        layouts: tuple[Layout, ...] = ()
        if choices.chance("views", 0.4):
            layouts = tuple(self._layout(choices, n, shape, dtypes[n]) for n, shape in enumerate(shapes))
        if twice:
            shapes, layouts = [shapes[0]] * 2, layouts[:1] * 2
        return CallSpec(dtype, shapes, dtypes, {**self.attrs, **attrs}, layouts, twice)

    def _layout(self, choices: Choices, position: int, shape: Shape, dtype: DType) -> Layout:
        if dtype.block or not choices.chance(f"view {position}", 0.7):
            return Layout.CONTIGUOUS
        layout = choices.one_of(f"layout {position}", *_VIEWS)
        if layout is Layout.EXPANDED and not (shape and self.may_expand(position)):
            return Layout.CONTIGUOUS
        return layout
