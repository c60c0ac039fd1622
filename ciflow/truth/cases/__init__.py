"""The catalogue: every unit's cases. One module a family holds the inputs that show its faults."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ciflow.spec.dtypes import FLOATS, DType
from ciflow.spec.errors import BadInput
from ciflow.spec.names import quoted, suggestion
from ciflow.spec.ops import OPS, Family, Op
from ciflow.spec.units import Depth, parse_unit
from ciflow.truth.calls import Backward, Call, operand_dtype
from ciflow.truth.cases import binary, indexing, layout, linalg, norms, quantized, reduction, unary, windows
from ciflow.truth.cases.attention import transformer_recipes
from ciflow.truth.cases.backward import backward_recipes
from ciflow.truth.cases.elementwise import in_place_recipes
from ciflow.truth.cases.recipe import Recipe
from ciflow.truth.expected import Expected, Precision, Terms
from ciflow.truth.tensors import Tensor

_FAMILIES: dict[Family, Callable[[Op, DType], Iterable[Recipe]]] = {
    Family.UNARY: unary.recipes,
    Family.BINARY: binary.recipes,
    Family.COMPARISON: binary.recipes,
    Family.SELECTION: binary.selection_recipes,
    Family.REDUCTION: reduction.recipes,
    Family.NORMALIZATION: norms.recipes,
    Family.LINALG: linalg.recipes,
    Family.CONVOLUTION: windows.convolution_recipes,
    Family.POOLING: windows.pooling_recipes,
    Family.TRANSFORMER: transformer_recipes,
    Family.LAYOUT: layout.recipes,
    Family.INDEXING: indexing.recipes,
    Family.QUANTIZATION: quantized.recipes,
}


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Which of a unit's cases run."""

    depth: Depth
    nonfinite: bool
    views: bool
    gradients: bool = False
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
    op: str
    dtype: DType
    recipe: Recipe
    seed: int = 0

    @property
    def name(self) -> str:
        """What rules select: the same under every seed."""
        return f"{self.op}/{self.dtype}/{self.recipe.name}"

    @property
    def id(self) -> str:
        return f"{self.name}@{self.seed}" if self.seed else self.name

    def call(self) -> Call:
        op, recipe = OPS[self.op], self.recipe
        rng = np.random.RandomState(np.frombuffer(hashlib.sha256(self.id.encode()).digest()[:16], "<u4"))
        inputs = [_input(op, self.dtype, position, draw(rng)) for position, draw in enumerate(recipe.draws)]
        call = Call(
            op=op.name,
            dtype=self.dtype,
            attrs={**op.attrs, **recipe.attrs},
            inputs=(inputs[0], inputs[0]) if recipe.twice else tuple(inputs),
            layouts=recipe.layouts,
            twice=recipe.twice,
        )
        if recipe.gradient is None:
            return call
        from ciflow.truth.oracle import result_shape

        upstream = _input(op, self.dtype, recipe.gradient, rng.standard_normal(result_shape(call)))
        return replace(call, backward=Backward(recipe.gradient, upstream))

    def expected(self, call: Call, precision: Precision) -> Expected:
        from ciflow.truth.oracle import expect  # listing cases and drawing them need no torch

        return expect(call, precision, Terms.ORDERED if self.recipe.ordered else Terms.RANDOM)


def cases_of(unit: str, scope: Scope) -> list[CatalogueCase]:
    op, dtype = parse_unit(unit)
    return [
        CatalogueCase(op, dtype, recipe, scope.seed)
        for recipe in _recipes(op, dtype)
        if scope.includes(recipe)
    ]


def find_case(case_id: str) -> CatalogueCase:
    op, dtype = parse_unit(case_id)
    match = re.fullmatch(r"[^/]*/[^/]*/?(.*?)(?:@([0-9]{1,20}))?", case_id.strip().lower(), re.DOTALL)
    assert match
    recipes = {recipe.name: recipe for recipe in _recipes(op, dtype)}
    if match[1] not in recipes:
        help = suggestion(match[1], recipes) or f"its cases are: {', '.join(recipes)}"
        raise BadInput(f"{op}/{dtype} has no case {quoted(match[1])}", help)
    return CatalogueCase(op, dtype, recipes[match[1]], int(match[2] or 0))


def _recipes(name: str, dtype: DType) -> Iterable[Recipe]:
    op = OPS[name]
    base = OPS[op.base]
    recipes = list(_FAMILIES[base.family](base, dtype))
    if op.in_place:
        return in_place_recipes(base, dtype, recipes)
    return [*recipes, *backward_recipes(op, dtype, recipes)]


def _input(op: Op, dtype: DType, position: int, drawn: ArrayLike) -> Tensor:
    values = np.asarray(drawn)
    is_mask = op.operand(position) == "attn_mask" and values.dtype == np.bool_
    stored = DType.BOOL if is_mask else operand_dtype(op, dtype, position)
    if stored in FLOATS:
        # A GPU may read a subnormal as zero, and is no worse for it.
        values = np.where(np.abs(values) < FLOATS[stored].smallest_normal, np.copysign(0, values), values)
    return Tensor.of(values, stored)
