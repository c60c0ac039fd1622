"""The catalogue: every unit's cases."""

import hashlib
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ciflow.cases.variations import variations
from ciflow.inputs.recipe import Recipe
from ciflow.numerics.calls import Backward, Call, Layout
from ciflow.numerics.expected import Expected
from ciflow.numerics.precision import Precision, Terms
from ciflow.numerics.tensors import Tensor
from ciflow.ops import record_of
from ciflow.ops.record import FLOAT, OpRecord
from ciflow.spec.dtypes import FLOATS, DType
from ciflow.spec.errors import BadInput
from ciflow.spec.names import quoted, suggestion
from ciflow.spec.ops import Op
from ciflow.spec.own_ops import if_own
from ciflow.spec.units import CATALOGUE, Depth, KnownOps, parse_unit

_GUESSED_ELEMENTS = {Depth.SMOKE: 1 << 12, Depth.FULL: 1 << 22}


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Which of a unit's cases run."""

    depth: Depth
    nonfinite: bool
    views: bool
    """Whether the backend is torch."""
    mixed_dtypes: bool = False
    huge: bool = False
    gradients: bool = False
    backward_reuses_buffers: bool = False
    seed: int = 0

    def includes(self, recipe: Recipe) -> bool:
        return (
            (self.huge if recipe.repeated else recipe.depth is Depth.SMOKE or self.depth is Depth.FULL)
            and (self.nonfinite or not recipe.nonfinite)
            and (self.views or not (recipe.layouts or recipe.torch_only))
            and (self.mixed_dtypes or not recipe.mixed)
            and (self.gradients or recipe.gradient is None)
        )


@lru_cache
def _generator(thread: int) -> np.random.RandomState:
    """To make one takes ten times as long as to seed it."""
    return np.random.RandomState()


@dataclass(frozen=True)
class CatalogueCase:
    signature: Op
    dtype: DType
    recipe: Recipe
    seed: int = 0
    backward_reuses_buffers: bool = False
    after: "CatalogueCase | None" = None

    @classmethod
    def of(cls, op: Op, dtype: DType, recipe: Recipe, seed: int, reuses: bool = False) -> "CatalogueCase":
        after = cls(op, dtype, recipe.after, seed, reuses) if recipe.after else None
        return cls(op, dtype, recipe, seed, reuses, after)

    @property
    def op(self) -> str:
        return self.signature.name

    @property
    def name(self) -> str:
        """What rules select: the same under every seed."""
        return f"{self.op}/{self.dtype}/{self.recipe.name}"

    @property
    def id(self) -> str:
        return f"{self.name}@{self.seed}" if self.seed else self.name

    @property
    def elements(self) -> int:
        """A guess, where only drawing would tell."""
        recipe = self.recipe
        return _GUESSED_ELEMENTS[recipe.depth] if recipe.elements is None else recipe.elements

    def call(self) -> Call:
        with self._blaming_listed():
            return self._call()

    def expected(self, call: Call, precision: Precision) -> Expected:
        from ciflow.cases.oracle import expect  # listing cases and drawing them need no torch

        recipe = self.recipe
        terms = Terms.ORDERED if recipe.ordered else Terms.FUZZED if recipe.is_varied else Terms.RANDOM
        with self._blaming_listed():
            expected = expect(call, precision, terms)
        return replace(expected, signs_zeros=True) if recipe.signs_zeros else expected

    def _call(self) -> Call:
        op, recipe = self.signature, self.recipe
        rng = _generator(threading.get_ident())
        rng.seed(np.frombuffer(hashlib.sha256(self.id.encode()).digest()[:16], "<u4"))
        inputs = recipe.adjust([self._input(n, np.asarray(draw(rng))) for n, draw in enumerate(recipe.draws)])
        call = Call(
            op=op.name,
            dtype=self.dtype,
            attrs={**op.attrs, **recipe.attrs},
            inputs=(inputs[0], inputs[0]) if recipe.twice else tuple(inputs),
            layouts=recipe.layouts,
            twice=recipe.twice,
            mixed=recipe.mixed,
            repeated=recipe.repeated,
            own=if_own(op),
        )
        if recipe.gradient is None:
            return call
        from ciflow.cases.oracle import result_specs

        layout, upstream = recipe.upstream or Layout.CONTIGUOUS, []
        for y in result_specs(call):  # that of a sum is expanded from one number
            values = np.full(y.shape, 1.5) if layout is Layout.EXPANDED else rng.standard_normal(y.shape)
            upstream.append(_stored(values, y.dtype))
        backward = Backward(
            recipe.gradient, tuple(upstream), self.backward_reuses_buffers, layout, recipe.is_varied
        )
        return replace(call, backward=backward)

    def _input(self, position: int, values: NDArray[Any]) -> Tensor:
        op, given = self.signature, self.recipe.dtypes
        if op.may_be_bool(position) and values.dtype == np.bool_:
            return _stored(values, DType.BOOL)
        return _stored(values, given[position] if given else op.operand_dtype(self.dtype, position))

    @contextmanager
    def _blaming_listed(self) -> Iterator[None]:
        """Only PyTorch knows whether the shapes and attributes of a [[case]] go together."""
        try:
            yield
        except (RuntimeError, LookupError, TypeError, ValueError) as error:
            listed = [
                case for case in self.signature.cases if f"{self.recipe.name}-".startswith(f"{case.name}-")
            ]
            if isinstance(error, BadInput) or not listed:
                raise
            raise BadInput(f"the [[case]] {self.name} is not a valid call: {error}") from error


def cases_of(unit: str, scope: Scope, known: KnownOps = CATALOGUE) -> list[CatalogueCase]:
    op, dtype = parse_unit(unit, known)
    return [
        CatalogueCase.of(known[op], dtype, recipe, scope.seed, scope.backward_reuses_buffers)
        for recipe in _recipes(
            record_of(known[op]), dtype, Depth.FULL if scope.huge else scope.depth
        ).values()
        if scope.includes(recipe)
    ]


def find_case(case_id: str, known: KnownOps = CATALOGUE) -> CatalogueCase:
    op, dtype = parse_unit(case_id, known)
    match = re.fullmatch(r"[^/]*/[^/]*/?(.*?)(?:@([0-9]{1,20}))?", case_id.strip().lower(), re.DOTALL)
    assert match
    recipes = _recipes(record_of(known[op]), dtype, Depth.FULL)
    if match[1] not in recipes:
        help = suggestion(match[1], recipes) or f"its cases are: {', '.join(recipes)}"
        raise BadInput(f"{op}/{dtype} has no case {quoted(match[1])}", help)
    return CatalogueCase.of(known[op], dtype, recipes[match[1]], int(match[2] or 0))


def _recipes(op: OpRecord, dtype: DType, depth: Depth) -> dict[str, Recipe]:
    """By name. A [[case]] hides any other, so that a release can add cases beside it."""
    found = {case.name: case for case in op.recipes(dtype)}
    smoke = [case for case in found.values() if case.depth is Depth.SMOKE]
    everywhere = sum(not (case.nonfinite or case.layouts or case.torch_only) for case in smoke)
    # Together with those that only torch runs, the variations make smoke half as large again.
    added = sum(case.torch_only for case in smoke)
    for case in variations(op, dtype, depth, everywhere // 2, (len(smoke) - added) // 2 - added):
        found.setdefault(case.name, case)
    found |= {case.name: case for case in filter(None, (op.listed(one, dtype) for one in op.cases))}
    if op.has_gradients(dtype):
        for case in filter(None, map(op.for_backward, list(found.values()))):
            for position in filter(op.takes_gradient, range(len(case.draws))):
                name = f"{case.name}-grad-{position}"
                after = case.after and replace(case.after, gradient=0 if op.takes_gradient(0) else None)
                found[name] = replace(case, name=name, gradient=position, after=after)
    return {name: case for name, case in found.items() if case.gradient is not None or not case.upstream}


def _stored(drawn: ArrayLike, dtype: DType) -> Tensor:
    values = np.asarray(drawn)
    # A GPU may read a subnormal as zero, and is no worse for it. Those of fp8 are in everyday use.
    if dtype in FLOAT and (is_tiny := np.abs(values) < FLOATS[dtype].smallest_normal).any():
        values = np.where(is_tiny, np.copysign(0, values), values)
    return Tensor.of(values, dtype)
