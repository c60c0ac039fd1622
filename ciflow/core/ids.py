"""The ids of jobs, units and cases. This is the only module that knows how they are spelled.

Each is a string, since that is what files store, globs match and people type. Its parts are fields.
"""

import re
from enum import StrEnum
from functools import cache, cached_property

from ciflow.core.dtypes import DType
from ciflow.core.platforms import Backend


class Tier(StrEnum):
    """A kind of check on a whole model."""

    BUILD = "build"
    SHAPES = "shapes"
    GRADIENTS = "gradients"
    ACCURACY = "accuracy"
    GENERATION = "generation"
    CONVERGENCE = "convergence"
    SPEED = "speed"
    TRAINING = "training"


FUZZED = "fuzz-"
SHRUNK = "shrunk-"
"""What the name of a fuzzed case starts with, and that of the smallest case that shows the same failure."""

_BACKEND_NAMES = frozenset(Backend)
_TIER_NAMES = frozenset(Tier)
_DTYPE_NAMES = frozenset(DType)
_FUZZED_ID = re.compile(f"[^/]*/[^/]*/({FUZZED}|{SHRUNK})")
_SEED = re.compile(r"@([0-9]+)$")


class JobId(str):
    """`suite.machine`, then the backend if the suite has one, then the values of its matrix if it has any."""

    @classmethod
    def of(cls, suite: str, machine: str, backend: str | None = None, variant: str = "") -> "JobId":
        return cls(".".join(filter(None, (suite, machine, backend, variant))))

    @cached_property
    def _parts(self) -> tuple[str, str, str | None, str]:
        suite, _, rest = self.partition(".")
        machine, _, rest = rest.partition(".")
        backend, _, variant = rest.partition(".")
        if backend not in _BACKEND_NAMES:
            return suite, machine, None, rest
        return suite, machine, backend, variant

    @property
    def suite(self) -> str:
        return self._parts[0]

    @property
    def machine(self) -> str:
        return self._parts[1]

    @property
    def backend(self) -> str | None:
        return self._parts[2]

    @property
    def variant(self) -> str:
        return self._parts[3]

    @property
    def without_variant(self) -> "JobId":
        """What all combinations of its matrix share."""
        return JobId.of(self.suite, self.machine, self.backend)

    @property
    def is_adhoc(self) -> bool:
        """Whether the job was made from flags, so that no matrix file knows its suite or machine."""
        return re.fullmatch("(adhoc|fuzz)-[0-9a-f]{6}", self.suite) is not None


class Unit(str):
    """What is sharded and timed as one: `op/dtype`, or `model/tier/dtype`."""

    @classmethod
    @cache
    def of(cls, op: str, dtype: str, tier: Tier | None = None) -> "Unit":
        return cls(f"{op}/{tier}/{dtype}" if tier else f"{op}/{dtype}")

    @property
    def op(self) -> str:
        """A model stands in the place of an op."""
        return self.partition("/")[0]

    @property
    def tier(self) -> Tier | None:
        parts = self.split("/")
        return Tier(parts[1]) if len(parts) == 3 and parts[1] in _TIER_NAMES else None

    @property
    def dtype(self) -> str:
        return self.rpartition("/")[2]


class CaseId(str):
    """`unit/name`, then `@seed` if the seed is not 0."""

    __slots__ = ()

    @staticmethod
    def read(text: str, op: str | None) -> "CaseId":
        """From a line of results, which names an op unless it is one of the project's own tests."""
        return CaseId(text) if op else OwnTestId(text)

    @classmethod
    def of(cls, unit: Unit, name: str, seed: int = 0) -> "CaseId":
        return cls(f"{unit}/{name}@{seed}" if seed else f"{unit}/{name}")

    @property
    def unit(self) -> Unit:
        parts = self.split("/", 3)
        has_tier = len(parts) > 2 and parts[1] in _TIER_NAMES and parts[2] in _DTYPE_NAMES
        return Unit("/".join(parts[: 3 if has_tier else 2]))

    @property
    def name(self) -> str:
        return self.without_seed[len(self.unit) + 1 :]

    @property
    def seed(self) -> int:
        match = _SEED.search(self)
        return int(match[1]) if match else 0

    @property
    def without_seed(self) -> "CaseId":
        """To rules, baselines and history, a case is the same under every seed."""
        return CaseId(_SEED.sub("", self)) if "@" in self else self

    @property
    def is_fuzzed(self) -> bool:
        """Whether it is a fuzzed or a shrunk case, which no plan can list."""
        return _FUZZED_ID.match(self) is not None


class OwnTestId(CaseId):
    """One of a project's own tests. Its id has no parts, and it is its own unit."""

    __slots__ = ()

    @property
    def unit(self) -> Unit:
        return Unit(self)

    @property
    def without_seed(self) -> CaseId:
        return self

    @property
    def is_fuzzed(self) -> bool:
        return False
