"""The catalogue: every unit's cases."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ciflow.inputs.recipe import Recipe
from ciflow.numerics.calls import Backward, Call
from ciflow.numerics.expected import Expected
from ciflow.numerics.precision import Precision, Terms
from ciflow.numerics.tensors import Tensor
from ciflow.ops import record_of
from ciflow.spec.dtypes import FLOATS, DType
from ciflow.spec.errors import BadInput
from ciflow.spec.names import quoted, suggestion
from ciflow.spec.ops import Op
from ciflow.spec.own_ops import if_own
from ciflow.spec.units import CATALOGUE, Depth, KnownOps, parse_unit


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Which of a unit's cases run."""

    depth: Depth
    nonfinite: bool
    views: bool
    gradients: bool = False
    backward_reuses_buffers: bool = False
    seed: int = 0

    def includes(self, recipe: Recipe) -> bool:
        return (
            (recipe.depth is Depth.SMOKE or self.depth is Depth.FULL)
            and (self.nonfinite or not recipe.nonfinite)
            and (self.views or not recipe.layouts)
            and (self.gradients or recipe.gradient is None)
        )


@dataclass(frozen=True)
class CatalogueCase:
    signature: Op
    dtype: DType
    recipe: Recipe
    seed: int = 0
    backward_reuses_buffers: bool = False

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

    def call(self) -> Call:
        with self._blaming_listed():
            return self._call()

    def expected(self, call: Call, precision: Precision) -> Expected:
        from ciflow.cases.oracle import expect  # listing cases and drawing them need no torch

        with self._blaming_listed():
            return expect(call, precision, Terms.ORDERED if self.recipe.ordered else Terms.RANDOM)

    def _call(self) -> Call:
        op, recipe = self.signature, self.recipe
        rng = np.random.RandomState(np.frombuffer(hashlib.sha256(self.id.encode()).digest()[:16], "<u4"))
        inputs = recipe.adjust([_input(op, self.dtype, n, draw(rng)) for n, draw in enumerate(recipe.draws)])
        call = Call(
            op=op.name,
            dtype=self.dtype,
            attrs={**op.attrs, **recipe.attrs},
            inputs=(inputs[0], inputs[0]) if recipe.twice else tuple(inputs),
            layouts=recipe.layouts,
            twice=recipe.twice,
            own=if_own(op),
        )
        if recipe.gradient is None:
            return call
        from ciflow.cases.oracle import result_specs

        upstream = tuple(_stored(rng.standard_normal(y.shape), y.dtype) for y in result_specs(call))
        return replace(call, backward=Backward(recipe.gradient, upstream, self.backward_reuses_buffers))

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
            raise BadInput(f"the [[case]] {self.name} is no valid call: {error}") from error


def cases_of(unit: str, scope: Scope, known: KnownOps = CATALOGUE) -> list[CatalogueCase]:
    op, dtype = parse_unit(unit, known)
    return [
        CatalogueCase(known[op], dtype, recipe, scope.seed, scope.backward_reuses_buffers)
        for recipe in record_of(known[op]).all_recipes(dtype).values()
        if scope.includes(recipe)
    ]


def find_case(case_id: str, known: KnownOps = CATALOGUE) -> CatalogueCase:
    op, dtype = parse_unit(case_id, known)
    match = re.fullmatch(r"[^/]*/[^/]*/?(.*?)(?:@([0-9]{1,20}))?", case_id.strip().lower(), re.DOTALL)
    assert match
    recipes = record_of(known[op]).all_recipes(dtype)
    if match[1] not in recipes:
        help = suggestion(match[1], recipes) or f"its cases are: {', '.join(recipes)}"
        raise BadInput(f"{op}/{dtype} has no case {quoted(match[1])}", help)
    return CatalogueCase(known[op], dtype, recipes[match[1]], int(match[2] or 0))


def _input(op: Op, dtype: DType, position: int, drawn: ArrayLike) -> Tensor:
    values = np.asarray(drawn)
    is_mask = op.may_be_bool(position) and values.dtype == np.bool_
    return _stored(values, DType.BOOL if is_mask else op.operand_dtype(dtype, position))


def _stored(drawn: ArrayLike, dtype: DType) -> Tensor:
    values = np.asarray(drawn)
    if dtype in FLOATS:
        # A GPU may read a subnormal as zero, and is no worse for it.
        values = np.where(np.abs(values) < FLOATS[dtype].smallest_normal, np.copysign(0, values), values)
    return Tensor.of(values, dtype)
