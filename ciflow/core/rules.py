"""Tolerance, skip and xfail rules: what each one matches, and which one wins."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ciflow.core.ids import CaseId
from ciflow.core.names import is_selected

if TYPE_CHECKING:  # a plan has rules, and should not wait for the format of results to load
    from ciflow.core.results import CaseResult

Facts = Mapping[str, str | None]
"""The properties of a job, a unit or a case, by selector name. None means that it has no such property."""

MODEL_FACTS = ("model", "tier")
"""The properties that only the cases of models have."""

ATTR, MATRIX = "attrs.", "matrix."
"""The prefixes of the selectors for a call's attribute, and for a value of a job's matrix."""


def attr_text(value: Any) -> str:
    """One spelling for each value: 1, 1.0 and [1] are the same."""
    if isinstance(value, list | tuple):
        return attr_text(value[0]) if len(value) == 1 else f"[{', '.join(map(attr_text, value))}]"
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value).lower()


def case_facts(case: str, op: str | None, dtype: str | None) -> dict[str, str | None]:
    """What rules see of a case."""
    return {"op": op, "dtype": dtype, "case": CaseId.read(case, op).without_seed}


def attr_facts(attrs: Mapping[str, Any]) -> dict[str, str | None]:
    return {ATTR + name: attr_text(value) for name, value in attrs.items()}


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str
    """Its name in reports, such as "[[xfail]] 2"."""
    selectors: Mapping[str, tuple[str, ...]]
    reason: str = ""

    @property
    def attrs(self) -> list[str]:
        """The attributes that it selects by."""
        return [key.removeprefix(ATTR) for key in self.selectors if key.startswith(ATTR)]

    @property
    def picks_cases(self) -> bool:
        """Whether it can match some cases of a unit and not others."""
        return "case" in self.selectors or bool(self.attrs)

    def matches(self, facts: Facts) -> bool:
        """Whether every selector matches. Those that the facts do not mention are ignored."""
        case = facts.get("case")
        if case and not self.selectors.keys().isdisjoint(MODEL_FACTS):
            unit = CaseId(case).unit
            facts = {"model": unit.op, "tier": unit.tier, **facts}
        for key, patterns in self.selectors.items():
            # The facts of a case include all of its attributes, so a missing one is a mismatch.
            if key not in facts and not (case and key.startswith(ATTR)):
                continue
            value = facts.get(key)
            if value is None:
                return False
            names = [value]
            if key == "case" and "file" in facts:  # FILE::ID tells apart tests that have the same id
                names.append(f"{facts['file']}::{value}")
            if not is_selected(patterns, *names):
                return False
        return True


@dataclass(frozen=True, kw_only=True)
class Tolerance(Rule):
    atol: float
    rtol: float
    strict: bool = False


AnyRule = TypeVar("AnyRule", bound=Rule)


def last_match(rules: Sequence[AnyRule], facts: Facts) -> AnyRule | None:
    """The last matching rule."""
    return next((rule for rule in reversed(rules) if rule.matches(facts)), None)


def facts_of(result: "CaseResult") -> Facts:
    facts = case_facts(result.case, result.op, result.dtype) | attr_facts(result.attrs or {})
    return facts | ({"file": result.file} if result.file else {})


def rule_for(rules: Sequence[AnyRule], result: "CaseResult") -> AnyRule | None:
    return last_match(rules, facts_of(result))


@dataclass(frozen=True, kw_only=True)
class Rules:
    tolerance: tuple[Tolerance, ...] = ()
    skip: tuple[Rule, ...] = ()
    xfail: tuple[Rule, ...] = ()

    def all(self) -> tuple[Rule, ...]:
        return self.tolerance + self.skip + self.xfail

    def is_unexpected(self, result: "CaseResult") -> bool:
        """Whether it is a failure that no xfail rule covers."""
        return result.has_failed and rule_for(self.xfail, result) is None

    def narrowed(self, keeps: Callable[[Rule], bool]) -> "Rules":
        return Rules(
            tolerance=tuple(filter(keeps, self.tolerance)),
            skip=tuple(filter(keeps, self.skip)),
            xfail=tuple(filter(keeps, self.xfail)),
        )
