"""A job: one suite on one machine and backend, cut into shards."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from ciflow.matrix.machine import Machine
from ciflow.matrix.suites.base import Suite
from ciflow.plan.sharding import split
from ciflow.spec.errors import BadInput
from ciflow.spec.names import counted
from ciflow.spec.platforms import Backend
from ciflow.spec.results import Shard
from ciflow.spec.rules import Facts, Rule, Rules

Share = tuple[str, ...] | None
"""The units of one shard; None where only collection can tell."""


def shares_of(units: Sequence[str] | None, shards: int) -> tuple[Share, ...]:
    return (None,) * shards if units is None else split(dict.fromkeys(units, 1.0), shards)


@dataclass(frozen=True, kw_only=True)
class Job:
    id: str
    suite_name: str
    suite: Suite
    machine_name: str
    machine: Machine | None
    """None for a run with no matrix file, which promises no particular machine."""
    backend: Backend | None
    shares: tuple[Share, ...]
    matrix_rules: Rules

    @property
    def shards(self) -> list[Shard]:
        return [Shard(index + 1, len(self.shares)) for index in range(len(self.shares))]

    def units(self, shard: Shard) -> Share:
        return self.shares[shard.index - 1]

    @cached_property
    def facts(self) -> Facts:
        machine = self.machine
        return {
            "suite": self.suite_name,
            "machine": self.machine_name,
            "backend": self.backend,
            "os": machine.os if machine else None,
            "arch": machine.architecture if machine else None,
            "gpu": machine.gpu if machine else None,
            **self.suite.facts(),
        }

    @cached_property
    def rules(self) -> Rules:
        """The rules that can concern this job."""
        return self.matrix_rules.narrowed(self.facts)

    def shards_under(self, rule: Rule) -> Iterator[Shard]:
        """The shards that may hold a case which the rule selects."""
        if rule.admits(self.facts):
            for shard, share in zip(self.shards, self.shares, strict=True):
                if share is None or any(rule.admits(self.suite.unit_facts(unit)) for unit in share):
                    yield shard

    @cached_property
    def digest(self) -> str:
        """Changes with anything in the plan that could change a verdict or move it to another shard."""
        device = self.machine.torch_device if self.machine else None
        rules = [asdict(rule) for rule in self.rules.all()]
        content = [self.facts, device, self.suite.content(), self.shares, rules]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]

    def resharded(self, count: int) -> "Job":
        if count == len(self.shares):
            return self
        units = None if None in self.shares else [unit for share in self.shares for unit in share or ()]
        if units is not None and count > len(units):
            raise BadInput(
                f"{self.id} has {counted(len(units), 'unit')}, too few for {count} shards",
                f"its plan has {counted(len(self.shares), 'shard')}",
            )
        return replace(self, shares=shares_of(units, count))
