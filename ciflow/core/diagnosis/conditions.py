"""What separates the cases of an op that fail from those that pass."""

from dataclasses import dataclass
from enum import StrEnum


class Quantity(StrEnum):
    """Something that can be measured on a call. All but the last four are of one operand."""

    SIZE = "size"
    ELEMENTS = "elements"
    RANK = "rank"
    LARGEST = "largest"
    SMALLEST = "smallest"
    MEAN = "mean"
    GIVEN = "given"
    CONTIGUOUS = "contiguous"
    BROADCAST = "broadcast"
    NEGATIVE = "negative"
    ZERO = "zero"
    NONFINITE = "nonfinite"
    REPEATS = "repeats"
    ATTRIBUTE = "attribute"
    REDUCED = "reduced"
    GRADIENT = "gradient"
    MIXED = "mixed"


class Relation(StrEnum):
    IS = "is"
    IS_NOT = "is not"
    AT_LEAST = "is at least"
    AT_MOST = "is at most"
    NO_MULTIPLE = "is not a multiple of"


_SUBJECTS = {
    Quantity.SIZE: "the {axis} size of {name}",
    Quantity.ELEMENTS: "the number of elements of {name}",
    Quantity.RANK: "the rank of {name}",
    Quantity.LARGEST: "the largest magnitude in {name}",
    Quantity.SMALLEST: "the smallest nonzero magnitude in {name}",
    Quantity.MEAN: "the ratio of mean to deviation in {name}",
    Quantity.ATTRIBUTE: "{name}",
    Quantity.REDUCED: "the length that it works along",
}
_FACTS = {
    Quantity.GIVEN: ("{name} is given", "{name} is not given"),
    Quantity.CONTIGUOUS: ("{name} is contiguous", "{name} is not contiguous"),
    Quantity.BROADCAST: ("{name} is broadcast", "{name} is not broadcast"),
    Quantity.NEGATIVE: ("{name} has negative values", "{name} has no negative values"),
    Quantity.ZERO: ("{name} has zeros", "{name} has no zeros"),
    Quantity.NONFINITE: ("{name} has a NaN or an infinity", "{name} is finite"),
    Quantity.REPEATS: ("{name} has an index twice", "{name} has no index twice"),
    Quantity.MIXED: ("dtypes are mixed", "dtypes are not mixed"),
    Quantity.GRADIENT: ("a gradient is checked", "the forward pass is checked"),
}
_AXES = {-1: "last", -2: "second to last", 0: "first", 1: "second"}


@dataclass(frozen=True)
class Feature:
    quantity: Quantity
    name: str = ""
    """Of the operand or the attribute."""
    axis: int = -1


@dataclass(frozen=True)
class Trait:
    feature: Feature
    relation: Relation
    value: bool | int | float | str

    def __str__(self) -> str:
        feature, value = self.feature, self.value
        words = {
            "name": f"`{feature.name}`" if feature.name else "an input",
            "axis": _AXES.get(feature.axis, feature.axis),
        }
        if feature.quantity in _FACTS:
            holds, fails = _FACTS[feature.quantity]
            return (holds if bool(value) == (self.relation is Relation.IS) else fails).format(**words)
        if not isinstance(value, str | bool):
            value = f"{value:,}" if isinstance(value, int) else f"{value:.3g}"
        return f"{_SUBJECTS[feature.quantity].format(**words)} {self.relation} {value}"


@dataclass(frozen=True, kw_only=True)
class FailureCondition:
    """Of one shard's planned cases of an op, in the dtypes in which any failed."""

    op: str
    traits: tuple[Trait, ...]
    """Every failing case has all of them."""
    failing: int
    passing: int
    """The cases that lack one of the traits."""
    exceptions: int = 0
    """The cases that have them all, and pass."""

    def __str__(self) -> str:
        traits = " and ".join(map(str, self.traits))
        if self.exceptions:
            such = f"{self.failing:,} of {self.failing + self.exceptions:,} such cases"
            return f"fails only when {traits} ({such}, and none of {self.passing:,} others)"
        such = f"all {self.failing:,} such cases"
        return f"fails exactly when {traits} ({such}, and none of {self.passing:,} others)"
