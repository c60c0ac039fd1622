"""Tolerance, skip and xfail rules, once they are read: what each selects and which one wins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ciflow.spec.names import glob_matches
from ciflow.spec.results import CaseResult, case_facts

Facts = Mapping[str, str | None]
"""What is known of a job, a unit or a case, by selector name. None: it has no such thing."""

MODEL_FACTS = ("model", "tier")
"""What the id of a model's case starts with. Jobs of other kinds have neither."""


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str
    """How reports call it, such as "[[xfail]] 2"."""
    selectors: Mapping[str, tuple[str, ...]]
    reason: str = ""

    def admits(self, facts: Facts) -> bool:
        """No selector contradicts the facts. A selector that they are silent on may still match."""
        if (case := facts.get("case")) and not self.selectors.keys().isdisjoint(MODEL_FACTS):
            facts = {**dict(zip(MODEL_FACTS, case.split("/"), strict=False)), **facts}
        return all(
            (value := facts[key]) is not None and any(glob_matches(pattern, value) for pattern in patterns)
            for key, patterns in self.selectors.items()
            if key in facts
        )


@dataclass(frozen=True, kw_only=True)
class Tolerance(Rule):
    atol: float
    rtol: float
    strict: bool = False


AnyRule = TypeVar("AnyRule", bound=Rule)


def winner(rules: Sequence[AnyRule], facts: Facts) -> AnyRule | None:
    """The last matching rule."""
    return next((rule for rule in reversed(rules) if rule.admits(facts)), None)


def facts_of(result: CaseResult) -> list[Facts]:
    """A test that shares its id with one in another file can be told from it as `FILE::ID`."""
    ids = [result.case, *([f"{result.file}::{result.case}"] if result.file else [])]
    return [case_facts(case, result.op, result.dtype) for case in ids]


def rule_for(rules: Sequence[AnyRule], result: CaseResult) -> AnyRule | None:
    facts = facts_of(result)
    return next((rule for rule in reversed(rules) if any(map(rule.admits, facts))), None)


@dataclass(frozen=True, kw_only=True)
class Rules:
    tolerance: tuple[Tolerance, ...] = ()
    skip: tuple[Rule, ...] = ()
    xfail: tuple[Rule, ...] = ()

    def all(self) -> tuple[Rule, ...]:
        return self.tolerance + self.skip + self.xfail

    def narrowed(self, facts: Facts) -> "Rules":
        return Rules(
            tolerance=tuple(rule for rule in self.tolerance if rule.admits(facts)),
            skip=tuple(rule for rule in self.skip if rule.admits(facts)),
            xfail=tuple(rule for rule in self.xfail if rule.admits(facts)),
        )
