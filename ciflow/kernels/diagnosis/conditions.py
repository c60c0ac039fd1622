"""Finding what separates the calls of an op that fail from those that pass."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ciflow.core.diagnosis.conditions import FailureCondition, Feature, Quantity, Relation, Trait
from ciflow.core.diagnosis.elements import log_chance
from ciflow.core.dtypes import DType
from ciflow.core.rules import attr_text
from ciflow.kernels.numerics.calls import Call, Layout
from ciflow.kernels.numerics.tensors import Numbers

Features = Mapping[Feature, bool | int | float | str]

_MULTIPLES = [1 << power for power in range(1, 11)]
_LENGTHS = (Quantity.REDUCED, Quantity.SIZE, Quantity.ELEMENTS)
_REALS = (Quantity.LARGEST, Quantity.SMALLEST, Quantity.MEAN)
_HARD_VALUES = (Quantity.ZERO, Quantity.NEGATIVE, Quantity.NONFINITE)
_SAMPLE = 1 << 16
_CHANCE = math.log(1e-3)
_MOST_EXCEPTIONS = 0.05
"""The passes, for each failure, that may meet a condition that was fitted to the cases."""
_LEAST_SET_APART = 6
"""The passes that each of two traits must rule out, and the other does not."""


def features_of(call: Call) -> Features:
    """Of two that separate the cases equally well, the earlier is named."""
    op, inputs = call.signature, dict(zip(call.operand_names, call.inputs, strict=True))
    found: dict[Feature, bool | int | float | str] = {Feature(Quantity.GRADIENT): call.backward is not None}
    found[Feature(Quantity.MIXED)] = call.mixed
    for name, value in call.attrs.items():
        items = value if isinstance(value, list) else [value]
        is_default = name in op.attrs and all(item == op.attrs[name] for item in items)
        found[Feature(Quantity.ATTRIBUTE, name)] = attr_text(op.attrs[name] if is_default else value)
    for name in (name.removesuffix("?") for name in op.operands if name.endswith("?")):
        found[Feature(Quantity.GIVEN, name)] = name in inputs
    layouts = dict(zip(inputs, call.layouts, strict=False))
    for name, x in inputs.items():
        is_contiguous = x.size < 2 or layouts.get(name, Layout.CONTIGUOUS).keeps_order
        found[Feature(Quantity.CONTIGUOUS, name)] = is_contiguous
        if op.elementwise and len(inputs) > 1:
            found[Feature(Quantity.BROADCAST, name)] = x.size < call.elements
    if len(inputs) > 1:
        found[Feature(Quantity.CONTIGUOUS)] = all(
            found[Feature(Quantity.CONTIGUOUS, name)] for name in inputs
        )
    if "dim" in call.attrs and call.inputs[0].shape:
        shape, dim = call.inputs[0].shape, call.attrs["dim"]
        dims = range(len(shape)) if dim is None else dim if isinstance(dim, list) else [dim]
        if all(type(one) is int for one in dims):
            found[Feature(Quantity.REDUCED)] = math.prod(shape[one % len(shape)] for one in dims)
    for name, x in inputs.items():
        found[Feature(Quantity.ELEMENTS, name)] = x.size
        for axis in (-1, -2, 0)[: len(x.shape)]:
            found[Feature(Quantity.SIZE, name, axis)] = x.shape[axis]
        found[Feature(Quantity.RANK, name)] = len(x.shape)
        if name == "index":
            found[Feature(Quantity.REPEATS, name)] = len(np.unique(x.data)) < x.size
    for name, x in inputs.items():
        if x.dtype is not DType.BOOL:
            found |= {Feature(quantity, name): value for quantity, value in _of_values(x.numbers()).items()}
    return found


def _of_values(values: Numbers) -> dict[Quantity, bool | float]:
    is_finite = np.isfinite(values)
    finite = values[is_finite]
    magnitudes = np.abs(finite, dtype=np.float64)
    with np.errstate(all="ignore"):
        sample = finite[:_SAMPLE].astype(np.float64)
        mean = abs(sample.mean()) / sample.std() if len(sample) > 2 else 0
    return {
        Quantity.NONFINITE: not is_finite.all(),
        Quantity.NEGATIVE: bool((values < 0).any()),
        Quantity.ZERO: not finite.all(),
        Quantity.LARGEST: float(magnitudes.max(initial=0)),
        Quantity.SMALLEST: float(magnitudes.min(where=magnitudes > 0, initial=np.finfo(np.float64).max)),
        Quantity.MEAN: float(np.nan_to_num(mean, posinf=0)),
    }


def condition_of(
    op: str, failing: Sequence[Features], passing: Sequence[Features]
) -> FailureCondition | None:
    """One trait or two that every failure has, if few passes have them and chance would not explain that."""
    having: dict[frozenset[int], Trait] = {}
    for trait in _shared_traits(failing, passing):
        having.setdefault(frozenset(n for n, case in enumerate(passing) if _holds(trait, case)), trait)
    total = len(failing) + len(passing)
    best, best_chance = None, _CHANCE
    for count in (1, 2):
        for group in itertools.combinations(having, count):
            exceptions = len(frozenset.intersection(*group))
            traits = tuple(having[one] for one in group)
            chance = log_chance(len(failing), len(failing) + exceptions, total)
            chance += sum(_log_tries(trait, len(failing[0]), total) for trait in traits)
            is_plain = count == 1 and traits[0].relation in (Relation.IS, Relation.IS_NOT)
            is_close = exceptions <= len(failing) * (1 if is_plain else _MOST_EXCEPTIONS)
            are_needed = count == 1 or min(map(len, group)) - exceptions >= _LEAST_SET_APART
            if chance < best_chance and is_close and are_needed:
                counts = {"failing": len(failing), "passing": len(passing) - exceptions}
                best = FailureCondition(op=op, traits=traits, exceptions=exceptions, **counts)
                best_chance = chance
    return best


def _log_tries(trait: Trait, features: int, cases: int) -> float:
    """A threshold is fitted to the cases, so it must explain more than a plain fact."""
    is_threshold = trait.relation in (Relation.AT_LEAST, Relation.AT_MOST)
    thresholds = 0 if not is_threshold else 2 if trait.feature.quantity in _REALS else 1
    return math.log(features) + thresholds * math.log(cases)


def _shared_traits(failing: Sequence[Features], passing: Sequence[Features]) -> Iterator[Trait]:
    for feature in failing[0]:
        values = {case.get(feature) for case in failing}
        numbers = [value for value in values if isinstance(value, int | float)]
        # That an input has no zeros only sets apart the cases with whole numbers, which are easier.
        is_absence = feature.quantity in _HARD_VALUES and values == {False}
        if len(values) == 1 and feature.quantity not in _REALS and not is_absence:
            yield Trait(feature, Relation.IS, failing[0][feature])
        if feature.quantity is Quantity.ATTRIBUTE:
            others = Counter(
                case[feature] for case in passing if feature in case and case[feature] not in values
            )
            yield from (Trait(feature, Relation.IS_NOT, value) for value, _ in others.most_common(1))
        if feature.quantity in (*_LENGTHS, *_REALS, Quantity.RANK) and len(numbers) == len(values):
            if feature.quantity in _LENGTHS:
                multiples = (n for n in _MULTIPLES if all(number % n for number in numbers))
                yield from (Trait(feature, Relation.NO_MULTIPLE, n) for n in itertools.islice(multiples, 1))
            yield Trait(feature, Relation.AT_LEAST, min(numbers))
            yield Trait(feature, Relation.AT_MOST, max(numbers))


def _holds(trait: Trait, case: Features) -> bool:
    """A case that lacks the feature is not ruled out, or a size would stand in for the rank."""
    if trait.feature not in case:
        return True
    value, limit = case[trait.feature], trait.value
    if trait.relation in (Relation.IS, Relation.IS_NOT):
        return (value == limit) == (trait.relation is Relation.IS)
    if isinstance(value, str) or isinstance(limit, str):
        return False
    if trait.relation is Relation.NO_MULTIPLE:
        return value % limit != 0
    return value >= limit if trait.relation is Relation.AT_LEAST else value <= limit
