"""The catalogue: the fixed test cases of every unit."""

import hashlib
import itertools
import os
import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ciflow.core.dtypes import FLOATS, DType
from ciflow.core.errors import BadInput
from ciflow.core.ids import CaseId, Unit
from ciflow.core.names import quoted, suggestion
from ciflow.core.ops import Op
from ciflow.core.own_ops import OwnOp, has_examples, if_own
from ciflow.core.rules import Tolerance
from ciflow.core.units import BOUND_CACHE, CATALOGUE, Depth, KnownOps, parse_unit
from ciflow.kernels.cases.case import Case, CaseSource
from ciflow.kernels.cases.combinations import ChoiceCombination, combinations, parse_combination, recipe_of
from ciflow.kernels.cases.probing import has_gradient_cases
from ciflow.kernels.cases.special_values import special_values
from ciflow.kernels.cases.variations import variations
from ciflow.kernels.inputs.recipe import Recipe
from ciflow.kernels.numerics.calls import Backward, Call, Layout, possible_layouts
from ciflow.kernels.numerics.expected import Expected
from ciflow.kernels.numerics.precision import Precision, Terms
from ciflow.kernels.numerics.tensors import Tensor
from ciflow.kernels.numerics.vacuity import VacuityTracker
from ciflow.kernels.ops import record_of
from ciflow.kernels.ops.record import FLOAT, OpRecord

if TYPE_CHECKING:
    from ciflow.kernels.cases.examples import Example

_ESTIMATED_ELEMENTS = {Depth.SMOKE: 1 << 12, Depth.FULL: 1 << 22}
_LEAST_OWN_ELEMENTS = 1 << 17
"""A derived bound may take seconds at any size. Counting it as large keeps batches short."""
_MOST_JOINED_ELEMENTS = 1 << 17
_GRADIENT_SUFFIX = "-grad-"


@dataclass(frozen=True, kw_only=True)
class CaseScope:
    """Which of a unit's cases run."""

    depth: Depth
    nonfinite: bool
    views: bool
    """Whether inputs can be non-contiguous, which they can only on torch."""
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
            and (recipe.gradient is not None or not recipe.upstream)
        )


EVERY_CASE = CaseScope(
    depth=Depth.FULL, nonfinite=True, views=True, mixed_dtypes=True, huge=True, gradients=True
)


@dataclass(kw_only=True, eq=False)
class CatalogueCase(Case):
    catalogue: "_UnitCatalogue"
    origin: Recipe | ChoiceCombination
    """Combinations are many, so their recipes are built only when they run."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A recipe holds functions, which cannot be pickled, so a worker builds it again."""
        if isinstance(self.origin, ChoiceCombination):
            return self.catalogue.combination_case, (self.origin,)
        return _unpickled, (self.catalogue, self.id)

    @property
    def signature(self) -> Op:
        return self.catalogue.signature

    @property
    def recipe(self) -> Recipe:
        return self.origin if isinstance(self.origin, Recipe) else _combination_recipe(self, self.origin)

    @property
    def terms(self) -> Terms:
        recipe = self.recipe
        if recipe.is_generated:
            return Terms.FUZZED_ORDERED if recipe.ordered else Terms.FUZZED
        return Terms.ORDERED if recipe.ordered else Terms.RANDOM

    @property
    def can_join(self) -> bool:
        op, recipe = self.signature, self.recipe
        is_special = self.is_gradient or recipe.mixed or recipe.repeated or recipe.signs_zeros or op.cases
        return op.elementwise and not is_special and self.elements < _MOST_JOINED_ELEMENTS

    def call(self) -> Call:
        with self._reporting_invalid_call():
            return self._generate()

    def expected(self, call: Call, precision: Precision) -> Expected:
        with self._reporting_invalid_call():
            if os.environ.get(BOUND_CACHE):
                from ciflow.kernels.cases.bound_cache import cached_expect  # it loads torch

                expected = cached_expect(call, precision, self.terms)
            else:
                expected = super().expected(call, precision)
        if self.recipe.subnormal and call.own:
            flushed = (_tensor(x.numbers(), x.dtype) if x.dtype in FLOAT else x for x in call.inputs)
            return expected.widened_to(super().expected(replace(call, inputs=tuple(flushed)), precision))
        return replace(expected, signs_zeros=True) if self.recipe.signs_zeros else expected

    def _generate(self) -> Call:
        op, recipe = self.signature, self.recipe
        rng = _generator(threading.get_ident())
        rng.seed(np.frombuffer(hashlib.sha256(self.id.encode()).digest()[:16], "<u4"))
        inputs = recipe.adjust([self._input(n, np.asarray(draw(rng))) for n, draw in enumerate(recipe.draws)])
        if recipe.twice:
            inputs = [inputs[0], inputs[0]]
        call = Call(
            op=op.name,
            dtype=self.dtype,
            attrs={**op.attrs, **recipe.attrs},
            inputs=tuple(inputs),
            layouts=possible_layouts(recipe.layouts, inputs),
            twice=recipe.twice,
            mixed=recipe.mixed,
            repeated=recipe.repeated,
            own=if_own(op),
        )
        if recipe.gradient is None:
            return call
        layout, upstream = recipe.upstream or Layout.CONTIGUOUS, []
        for y in self.output_specs(call):
            # The gradient that a sum passes back is one number, expanded.
            values = np.full(y.shape, 1.5) if layout is Layout.EXPANDED else rng.standard_normal(y.shape)
            upstream.append(_tensor(values, y.dtype))
        may_overwrite = self.catalogue.scope.backward_reuses_buffers
        backward = Backward(recipe.gradient, tuple(upstream), may_overwrite, layout, recipe.is_generated)
        return replace(call, backward=backward)

    def _input(self, position: int, values: NDArray[Any]) -> Tensor:
        op, recipe = self.signature, self.recipe
        if op.may_be_bool(position) and values.dtype == np.bool_:
            return _tensor(values, DType.BOOL)
        dtype = recipe.dtypes[position] if recipe.dtypes else op.operand_dtype(self.dtype, position)
        return Tensor.of(values, dtype) if recipe.subnormal else _tensor(values, dtype)

    @contextmanager
    def _reporting_invalid_call(self) -> Iterator[None]:
        """Only PyTorch knows whether the shapes and attributes of a [[case]] go together."""
        try:
            yield
        except (RuntimeError, LookupError, TypeError, ValueError) as error:
            if isinstance(error, BadInput) or self.source is not CaseSource.MATRIX_FILE:
                raise
            message = f"the [[case]] {self.id.without_seed} is not a valid call: {error}"
            raise BadInput(message, "correct its `shapes` or `attrs` in the matrix file") from error


@dataclass(kw_only=True, eq=False)
class _ExampleCase(CatalogueCase):
    example: "Example"

    def call(self) -> Call:
        return self.example.call_for(self.recipe.gradient, self.catalogue.scope.backward_reuses_buffers)


@dataclass(frozen=True)
class _UnitCatalogue:
    """Builds the cases of one unit."""

    signature: Op = field(hash=False)
    dtype: DType
    scope: CaseScope

    @classmethod
    def of(cls, unit: str, scope: CaseScope, known: KnownOps) -> "_UnitCatalogue":
        name, dtype = parse_unit(unit, known)
        return cls(known[name], dtype, scope)

    def named_cases(self) -> list[CatalogueCase]:
        if isinstance(self.signature, OwnOp) and self.signature.examples:
            return list(self._example_cases(self.signature))
        op, scope = record_of(self.signature), self.scope
        recipes = _generated_recipes(op, self.dtype, Depth.FULL if scope.huge else scope.depth, scope.views)
        cases = {name: self._case(recipe, CaseSource.CATALOGUE) for name, recipe in recipes.items()}
        # A [[case]] hides any other of its name, so that a release can add cases beside it.
        for recipe in filter(None, (op.listed_recipe(one, self.dtype) for one in op.cases)):
            cases[recipe.name] = self._case(recipe, CaseSource.MATRIX_FILE)
        every = [*cases.values(), *self.gradient_cases(cases.values())]
        return [case for case in every if scope.includes(case.recipe)]

    def _example_cases(self, op: OwnOp) -> Iterator[CatalogueCase]:
        from ciflow.kernels.cases.examples import examples_of  # it loads torch

        for example in examples_of(op, self.dtype, self.scope.seed):
            recipes = [example.recipe]
            for position in example.differentiable if self.scope.gradients else ():
                name = f"{example.recipe.name}{_GRADIENT_SUFFIX}{position}"
                recipes.append(replace(example.recipe, name=name, gradient=position))
            for recipe in recipes:
                yield _ExampleCase(**vars(self._case(recipe, CaseSource.CATALOGUE)), example=example)

    def combination_case(self, combination: ChoiceCombination) -> CatalogueCase:
        return CatalogueCase(
            id=self._id(combination.name),
            op=self.signature.name,
            dtype=self.dtype,
            source=CaseSource.COMBINATION,
            elements=self._weighed(combination.elements),
            covers=combination.covers,
            catalogue=self,
            origin=combination,
        )

    def gradient_cases(self, forward_cases: Iterable[CatalogueCase]) -> Iterator[CatalogueCase]:
        op = record_of(self.signature)
        if not (self.scope.gradients and has_gradient_cases(op, self.dtype)):
            return
        for case in forward_cases:
            recipe = op.for_backward(case.recipe)
            if recipe is None:
                continue
            after = recipe.after
            if after and op.takes_gradient(0):
                after = replace(after, gradient=0)
            for position in filter(op.takes_gradient, range(len(recipe.draws))):
                name = f"{recipe.name}{_GRADIENT_SUFFIX}{position}"
                yield self._case(replace(recipe, name=name, gradient=position, after=after), case.source)

    def _case(self, recipe: Recipe, source: CaseSource, *, with_after: bool = True) -> CatalogueCase:
        elements = _ESTIMATED_ELEMENTS[recipe.depth] if recipe.elements is None else recipe.elements
        return CatalogueCase(
            id=self._id(recipe.name),
            op=self.signature.name,
            dtype=self.dtype,
            source=source,
            elements=self._weighed(elements),
            is_gradient=recipe.gradient is not None,
            after=self._case(recipe.after, source, with_after=False) if recipe.after and with_after else None,
            catalogue=self,
            origin=recipe,
        )

    def _weighed(self, elements: int) -> int:
        return max(elements, _LEAST_OWN_ELEMENTS) if self.signature.is_own else elements

    def _id(self, name: str) -> CaseId:
        return CaseId.of(Unit.of(self.signature.name, self.dtype), name, self.scope.seed)


def cases_of(unit: str, scope: CaseScope, known: KnownOps = CATALOGUE) -> list[CatalogueCase]:
    """In the order in which they run."""
    catalogue = _UnitCatalogue.of(unit, scope, known)
    if has_examples(catalogue.signature):
        return catalogue.named_cases()
    op = record_of(catalogue.signature)
    hidden = {case.name for case in op.cases}
    combined = [
        catalogue.combination_case(one)
        for one in combinations(op, catalogue.dtype, scope.depth, scope.views)
        if one.name not in hidden
    ]
    return [*catalogue.named_cases(), *catalogue.gradient_cases(combined), *combined]


def named_cases(unit: str, scope: CaseScope, known: KnownOps = CATALOGUE) -> list[CatalogueCase]:
    """All of a unit's cases but the combinations."""
    return _UnitCatalogue.of(unit, scope, known).named_cases()


def find_case(
    text: str, known: KnownOps = CATALOGUE, *, backward_reuses_buffers: bool = False
) -> CatalogueCase:
    """From an id as a user typed it."""
    typed = CaseId(text.strip().lower())
    forward_name, gradient_suffix, _ = typed.name.partition(_GRADIENT_SUFFIX)
    scope = replace(
        EVERY_CASE,
        gradients=bool(gradient_suffix),
        backward_reuses_buffers=backward_reuses_buffers,
        seed=typed.seed,
    )
    catalogue = _UnitCatalogue.of(text, scope, known)
    op, combination = record_of(catalogue.signature), None
    if not has_examples(op) and all(case.name != forward_name for case in op.cases):
        combination = parse_combination(op, catalogue.dtype, forward_name)
    if combination:
        forward = catalogue.combination_case(combination)
        candidates = [forward, *catalogue.gradient_cases([forward])]
    else:
        candidates = catalogue.named_cases()
    by_name = {case.recipe.name: case for case in candidates}
    if typed.name not in by_name:
        help = suggestion(typed.name, by_name) or f"its cases are: {', '.join(by_name)}"
        raise BadInput(f"{Unit.of(op.name, catalogue.dtype)} has no case {quoted(typed.name)}", help)
    return by_name[typed.name]


def vacuous_checks(cases: Iterable[Case], precision: Precision, rule: Tolerance | None) -> list[str]:
    """The ways in which the checks of a unit's cases would accept a wrong result."""
    vacuity = VacuityTracker()
    for case in cases:
        call = case.call()
        vacuity.observe(call, case.expected(call, precision).with_tolerance(rule), must_compare=True)
        if rule is None and not vacuity.may_be_vacuous(case.op, case.dtype):
            break
    return list(vacuity.problems())


def _unpickled(catalogue: _UnitCatalogue, case_id: CaseId) -> CatalogueCase:
    named = _named_cases_by_id(catalogue)
    if case_id in named:
        return named[case_id]
    return _combination_gradients_by_id(catalogue)[case_id]


@lru_cache(1)
def _named_cases_by_id(catalogue: _UnitCatalogue) -> dict[CaseId, CatalogueCase]:
    """A unit may span several batches, and a worker lists it once."""
    return {case.id: case for case in catalogue.named_cases()}


@lru_cache(1)
def _combination_gradients_by_id(catalogue: _UnitCatalogue) -> dict[CaseId, CatalogueCase]:
    pairs = combinations(record_of(catalogue.signature), catalogue.dtype, Depth.SMOKE, catalogue.scope.views)
    return {case.id: case for case in catalogue.gradient_cases(map(catalogue.combination_case, pairs))}


@lru_cache(1024)  # enough for a batch
def _combination_recipe(case: CatalogueCase, combination: ChoiceCombination) -> Recipe:
    return recipe_of(record_of(case.signature), case.dtype, combination)


def _generated_recipes(op: OpRecord, dtype: DType, depth: Depth, on_torch: bool) -> dict[str, Recipe]:
    found: dict[str, Recipe] = {}
    for recipe in itertools.chain(
        op.recipes(dtype), variations(op, dtype, depth), special_values(op, dtype, on_torch)
    ):
        if recipe.name in found:
            recipe = replace(recipe, name=_unused_name(recipe.name, found))
        found[recipe.name] = recipe
    return found


def _unused_name(name: str, taken: Container[str]) -> str:
    """No case is dropped for its name: an op with a `large` of its own also gets `large-2`."""
    return next(f"{name}-{number}" for number in itertools.count(2) if f"{name}-{number}" not in taken)


@lru_cache
def _generator(thread: int) -> np.random.RandomState:
    """Creating one takes ten times as long as seeding it."""
    return np.random.RandomState()


def _tensor(numbers: ArrayLike, dtype: DType) -> Tensor:
    """Subnormals become zero, since a GPU may read them so. Those of fp8 are in everyday use, and stay."""
    values = np.asarray(numbers)
    if dtype in FLOAT and values.dtype.kind == "f":
        least = FLOATS[dtype].smallest_normal
        is_subnormal = (values < least) & (values > -least) & (values != 0)
        if is_subnormal.any():
            values = values.copy()
            values[is_subnormal] *= 0
    return Tensor.of(values, dtype)
