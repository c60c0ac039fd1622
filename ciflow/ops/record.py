"""All that ciflow knows of an op, in one record. Each family fills in what its ops share."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.random import RandomState
from numpy.typing import ArrayLike

from ciflow.inputs.choices import Choices
from ciflow.inputs.domains import Domain, whole
from ciflow.inputs.recipe import (
    Recipe,
    integers,
    typical,
)
from ciflow.inputs.shapes import CallSpec, Drawing, Parts
from ciflow.numerics.bounds import BoundInputs, Error, no_error
from ciflow.numerics.calls import Call, Layout
from ciflow.numerics.lazy import torch
from ciflow.numerics.precision import Precision
from ciflow.numerics.tensors import Doubles, Shape, Tensor
from ciflow.spec.dtypes import FLOATS, INTEGERS, DType
from ciflow.spec.ops import ListedCase, Op
from ciflow.spec.units import Depth

FLOAT = tuple(FLOATS)
INTEGER = tuple(INTEGERS)
SIGNED = (*FLOAT, DType.I32)
NUMBER = FLOAT + INTEGER
BITS = (*INTEGER, DType.BOOL)
PLAIN = FLOAT + BITS

_VIEWS = (Layout.TRANSPOSED, Layout.STRIDED, Layout.OFFSET, Layout.CHANNELS_LAST, Layout.EXPANDED)

# Extreme magnitudes test the forward formula; PyTorch's own backward formulas make no promise there.
_EXTREME = re.compile(r"\b(tiny|small|large|huge|wide|narrow|offset|spread|apart|negative|scores)\b")
_PATTERNS = re.compile(r"\b(sweep|signs|ties|zeros)\b")


@dataclass(frozen=True, kw_only=True)
class OpRecord(Op, ABC):
    """One entry may name several ops that are alike in all else: "log log2"."""

    function: Callable[..., Any] | None = None
    """The op in plain PyTorch. By default, that of its name in `torch` or `torch.nn.functional`."""
    error: Error | None = None
    """None for a bound that is derived from `function`, which then ignores the next five fields."""
    exact: bool = False
    """It does no arithmetic on reals, so only one answer is right."""
    wgsl_error: Error = no_error
    beyond_spec: Callable[[BoundInputs], torch.Tensor] | None = None
    """Where the obvious WGSL for it would leave the range in which the builtins promise anything."""
    converts: bool = False
    """The true result is its input, which is then rounded once."""
    centres: bool = False
    """It takes off a mean."""
    differentiable: bool = True
    no_backward: tuple[str, ...] = ()
    """The cases whose gradient is all rounding error."""
    fuzzes_nonfinite: bool = False
    """Whether PyTorch's own kernels for it agree with each other at an infinity or a NaN."""
    has_in_place: bool = False
    most_room: float = math.inf
    """The most elements that a fuzzed input aims at."""

    @abstractmethod
    def recipes(self, dtype: DType) -> Iterable[Recipe]:
        """Its cases in the catalogue."""

    @abstractmethod
    def draw(self, d: Drawing) -> Parts:
        """A call for the fuzzer, which must be valid whatever the choices are."""

    def domain(self, spec: CallSpec, position: int) -> Domain:
        return whole(spec.dtypes[position])

    def fit(self, spec: CallSpec, inputs: list[Tensor]) -> list[Tensor]:
        """Mends inputs that are each in their domain, and together no fair call."""
        return inputs

    def is_exact(self, call: Call, precision: Precision) -> bool:
        return self.exact

    def pytorch(self) -> Callable[..., Any]:
        """Out of place, even for an in-place op."""
        return self.function or getattr(torch, self.base, None) or getattr(torch.nn.functional, self.base)

    def splits_by_column(self, call: Call) -> bool:
        """Whether each place of the last dimension is a problem of its own, given inputs of one shape."""
        return self.elementwise

    @property
    def takes_itself(self) -> bool:
        """Whether the fuzzer may give it one tensor twice."""
        return False

    def for_backward(self, case: Recipe) -> Recipe | None:
        is_plain = not _EXTREME.search(case.name) and (not case.ordered or _PATTERNS.search(case.name))
        is_fit = (is_plain or case.layouts) and case.depth is Depth.SMOKE and not case.nonfinite
        return case if is_fit and case.name not in self.no_backward else None

    def all_recipes(self, dtype: DType) -> dict[str, Recipe]:
        """By name, and a later one hides an earlier. So a release can add cases beside any [[case]]."""
        listed = filter(None, (self.listed(case, dtype) for case in self.cases))
        found = {case.name: case for case in (*self.recipes(dtype), *listed)}
        if self.differentiable and dtype in FLOATS and not self.in_place:
            for case in filter(None, map(self.for_backward, list(found.values()))):
                for position in filter(self.takes_gradient, range(len(case.draws))):
                    name = f"{case.name}-grad-{position}"
                    found[name] = replace(case, name=name, gradient=position)
        return found

    def listed(self, case: ListedCase, dtype: DType) -> Recipe | None:
        """With ordinary values. In a block format, it exists only if its rows fill whole blocks."""
        dtypes = [self.operand_dtype(dtype, position) for position in range(len(case.shapes))]
        stored = zip(dtypes if self.weights else [dtype], case.shapes, strict=True)
        if any((shape or (1,))[-1] % one.block_size for one, shape in stored):
            return None
        spec = CallSpec(dtype, case.shapes, dtypes, case.attrs, (), False)

        def draw(n: int, rng: RandomState) -> ArrayLike:
            if self.is_index(n):
                return integers(case.shapes[n], 0, int(self.domain(spec, n).high))(rng)
            return typical(dtypes[n])(case.shapes[n])(rng)

        return Recipe(
            name=case.name,
            draws=[partial(draw, position) for position in range(len(dtypes))],
            attrs=case.attrs,
            adjust=lambda inputs: self.inputs_within(spec, [x.values().reshape(-1) for x in inputs]),
        )

    def inputs_within(self, spec: CallSpec, values: Sequence[Doubles]) -> list[Tensor]:
        """Tensors as near to the finite, flat `values` as the op allows. Those are overwritten."""
        inputs = [
            Tensor.of(self.domain(spec, n).fit(flat).reshape(spec.shapes[n]), spec.dtypes[n])
            for n, flat in enumerate(values)
        ]
        return self.fit(spec, inputs)

    def call_spec(self, c: Choices, dtype: DType, room: int, longest: int | None = None) -> CallSpec:
        room = int(min(room, self.most_room))
        shapes, attrs = self.draw(Drawing(c, dtype, room, longest or room))
        dtypes = [
            DType.BOOL if self.may_be_bool(n) and c.chance("bool mask", 0.5) else self.operand_dtype(dtype, n)
            for n in range(len(shapes))
        ]
        twice = self.takes_itself and c.chance("twice", 0.1)
        layouts: tuple[Layout, ...] = ()
        if c.chance("views", 0.4):
            layouts = tuple(self._layout(c, n, shape, dtypes[n]) for n, shape in enumerate(shapes))
        if twice:
            shapes, layouts = [shapes[0]] * 2, layouts[:1] * 2
        return CallSpec(dtype, shapes, dtypes, {**self.attrs, **attrs}, layouts, twice)

    def _layout(self, c: Choices, position: int, shape: Shape, dtype: DType) -> Layout:
        if dtype.block or not c.chance(f"view {position}", 0.7):
            return Layout.CONTIGUOUS
        layout = c.one_of(f"layout {position}", *_VIEWS)
        # PyTorch refuses to write to an expanded tensor, and some ops' indices must differ.
        repeats = bool(shape) and not (self.in_place and position == 0) and not self.is_index(position)
        return Layout.CONTIGUOUS if layout is Layout.EXPANDED and not repeats else layout
