"""A job: one suite on one machine and backend, split into shards."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from ciflow.ci.matrix.axes import MatrixVariant
from ciflow.ci.matrix.build import Build
from ciflow.ci.matrix.machine import Machine
from ciflow.ci.matrix.suite import Sharding, Suite
from ciflow.ci.plan.estimates import estimated
from ciflow.ci.plan.shares import ShardUnits, UnitPart, seconds_of, shares_of
from ciflow.core.browsers import Browser
from ciflow.core.digests import digest_of
from ciflow.core.errors import BadInput
from ciflow.core.ids import JobId, Unit
from ciflow.core.platforms import Backend
from ciflow.core.rules import MATRIX, Facts, Rule, Rules, Tolerance, last_match
from ciflow.core.shards import Shard
from ciflow.core.timings import WHOLE_COMMAND, JobTimings

SETUP_MINUTES = 2
"""An allowance per shard for checking out, installing and starting. It is assumed, not measured."""


@dataclass(frozen=True, kw_only=True)
class Job:
    id: JobId
    suite_name: str
    suite: Suite
    machine_name: str
    machine: Machine | None
    """None for a run without a matrix file, which accepts any machine."""
    backend: Backend | None
    shares: tuple[ShardUnits, ...]
    """One for each shard."""
    matrix_rules: Rules
    matrix_models: tuple[str, ...] = ()
    """The names of the file's models, which those rules may refer to."""
    recorded: JobTimings = field(default_factory=dict)
    """The timings that balance its shards."""
    partial: tuple[str, ...] = ()
    """The op patterns that narrow it, if it runs less than the matrix asks for."""
    requested_ops: frozenset[str] = frozenset()
    """The ops that `--op` names and that must run in this job."""
    variant: MatrixVariant = field(default_factory=MatrixVariant)
    packages: tuple[str, ...] = ()
    """The keys of its variant that are packages to install."""
    build: Build | None = None
    """Its suite's build, with the `env` of the machine that builds it."""
    partly_run_xfails: frozenset[str] = frozenset()
    """The xfail rules that also match something that a partial run leaves out, so they cannot be stale."""

    @property
    def is_optional(self) -> bool:
        """A key of its matrix that is named `backend` keeps that meaning."""
        own = {"machine": self.machine_name}
        axes = [self.suite.matrix, self.build.matrix] if self.build else [self.suite.matrix]
        if self.backend and not any("backend" in one.keys for one in axes):
            own["backend"] = self.backend
        return self.suite.is_optional({**own, **self.variant.values})

    @property
    def pinned_browser(self) -> Browser | None:
        browsers = self.machine.browsers if self.machine else ()
        return next((one for one in browsers if one.backend is self.backend and one.version), None)

    @property
    def uses_torch_device(self) -> bool:
        return self.backend in (None, Backend.TORCH)

    @property
    def shards(self) -> list[Shard]:
        return [Shard(index + 1, len(self.shares)) for index in range(len(self.shares))]

    def units(self, shard: Shard) -> tuple[Unit, ...] | None:
        """The units that the shard runs, whole or in part."""
        share = self.shares[shard.index - 1]
        return None if share is None else tuple(part.unit for part in share)

    def parts(self, shard: Shard) -> tuple[UnitPart, ...]:
        return self.shares[shard.index - 1] or ()

    @cached_property
    def all_units(self) -> tuple[Unit, ...] | None:
        if None in self.shares:
            return None
        return tuple(sorted({part.unit for shard in self.shards for part in self.parts(shard)}))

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
            **{MATRIX + key.lower(): value for key, value in self.variant.values.items()},
        }

    @cached_property
    def rules(self) -> Rules:
        """The rules that can match a case of this job."""
        return self.matrix_rules.narrowed(self._can_match)

    def _can_match(self, rule: Rule) -> bool:
        return (
            rule.matches(self.facts)
            and not (self.suite.runs_own_tests and isinstance(rule, Tolerance))
            and (self.suite.tests_catalogue or not rule.attrs)
            and all(key in self.facts for key in rule.selectors if key.startswith(MATRIX))
        )

    @property
    def named_ops(self) -> list[str]:
        """The ops that must run in it, because its suite or `--op` lists them by name."""
        if not self.suite.tests_catalogue:
            return []
        named = self.suite.named_ops & self.ops if self.partial else self.suite.named_ops
        # An op with no cases has none for a rule to skip, so a rule for the whole op excuses it here.
        rules = [rule for rule in self.rules.skip if not rule.picks_cases]
        return sorted(
            op for op in named | self.requested_ops if op in self.ops or not last_match(rules, {"op": op})
        )

    @cached_property
    def ops(self) -> set[str]:
        """The ops of its units. The ops of its fixtures are not known until it runs."""
        return {unit.op for unit in self.all_units or ()}

    def shards_under(self, rule: Rule) -> Iterator[Shard]:
        """The shards that may hold a case which the rule selects."""
        if self._can_match(rule):
            for shard in self.shards:
                share = self.units(shard)
                if share is None or any(rule.matches(self.suite.unit_facts(unit)) for unit in share):
                    yield shard

    @cached_property
    def digest(self) -> str:
        """Changes with anything in the plan that could change a verdict or move it to another shard."""
        device = self.machine.torch_device if self.machine else None
        rules = [asdict(rule) for rule in self.rules.all()]
        content = [self.facts, device, self.suite.digest_keys(), self.shares, rules]
        if self.suite.sharding is Sharding.BY_TEST and len(self.shares) > 1:
            content.append({unit: timing.seconds for unit, timing in self.recorded.items()})
        if self.pinned_browser:
            content.append(str(self.pinned_browser))
        return digest_of(content)

    def resharded(self, count: int) -> "Job":
        if count == len(self.shares):
            return self
        shares = shares_of(self.suite, self.all_units, count, self.recorded)
        if len(shares) < count:
            message = f"{self.id} has too few tests for {count} shards: it can fill at most {len(shares)}"
            raise BadInput(message, f"use its planned number of shards, as in --shard 1/{len(self.shares)}")
        return replace(self, shares=shares)

    @cached_property
    def timed_units(self) -> set[str]:
        """The units of this job, or the tests, that have a recorded timing."""
        units = [WHOLE_COMMAND] if self.suite.sharding is Sharding.BY_COMMAND else self.all_units
        return set(self.recorded) if units is None else self.recorded.keys() & units

    @property
    def has_estimate(self) -> bool:
        """Without timings, a second per unit is a fair guess for ops and for nothing else."""
        return bool(self.timed_units or (self.suite.tests_catalogue and self.all_units is not None))

    @cached_property
    def estimated_minutes(self) -> list[int]:
        """The estimated runner minutes of each shard. GitHub rounds each job up to a whole minute."""
        count = len(self.shares)
        if not self.has_estimate:
            seconds = [0.0] * count
        elif self.all_units is None:  # its test runner divides the tests, evenly at best
            seconds = [math.fsum(self.recorded[unit].seconds for unit in self.timed_units) / count] * count
        else:
            by_unit = estimated(self.all_units, self.recorded)
            seconds = [seconds_of(share or (), by_unit) + self.suite.fuzzing_seconds for share in self.shares]
        return [SETUP_MINUTES + math.ceil(time / 60) for time in seconds]
