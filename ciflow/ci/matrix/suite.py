"""[suites.NAME]: the keys that every kind of suite has, and the interface that each kind implements.

A kind is a folder of `ciflow.suites`. Planning, rendering and reporting know it only through `Suite`.
"""

import importlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo

from ciflow.ci.matrix.axes import Axes, AxesField, AxisValues, MatrixSwitch
from ciflow.ci.matrix.machine import Machine
from ciflow.ci.matrix.stage import Stage
from ciflow.core.errors import BadInput
from ciflow.core.fuzzing import SHRINKING_MINUTES, Fuzzing
from ciflow.core.ids import Unit
from ciflow.core.names import Vocabulary, is_selected, quoted
from ciflow.core.platforms import Backend, Gpu
from ciflow.core.rules import MODEL_FACTS, Facts
from ciflow.core.timings import FILE_NAME, JobTimings, Timings, read_timings
from ciflow.core.toml.fields import (
    NOT_EMPTY,
    Context,
    Label,
    Positive,
    Set,
    Text,
    context_of,
    defined_in,
    relative_path,
    whole_number,
)
from ciflow.core.toml.source import Mistake
from ciflow.core.units import CATALOGUE, KnownOps

DEFAULT_KIND = "ops"
DEFAULT_SHARD_MINUTES = 20.0
MOST_RETRIES = 10

_SHARDING_KEYS = ("shards", "shard_minutes", "timings")
_ShardCount = int | Literal["auto"]


def suite_kinds() -> Vocabulary[str]:
    folders = importlib.import_module("ciflow.suites").__path__
    tables = (table for folder in folders for table in Path(folder).glob("*/table.py"))
    return Vocabulary("kind of suite", sorted(table.parent.name for table in tables))


def table_of_kind(kind: object) -> type["Suite"]:
    """Raises BadInput if the kind is unknown."""
    table: type[Suite] = importlib.import_module(f"ciflow.suites.{suite_kinds().parse(kind)}.table").TABLE
    return table


def _shards(value: Any) -> _ShardCount:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        return whole_number(value, 1)
    except BadInput as error:
        raise BadInput(error.message, 'write a number of shards, or "auto"') from error


def _retries(value: Any) -> int:
    retries = whole_number(value, 0)
    if retries > MOST_RETRIES:
        raise BadInput(
            f"{retries} retries would let almost any flaky test pass", f"use {MOST_RETRIES} or fewer"
        )
    return retries


def _timings(value: Any, info: ValidationInfo) -> Timings:
    """The timings are read together with the matrix, so that every command makes the same plan."""
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise BadInput(f"expected the path of a timings file, found {quoted(value)}")
    name, context = relative_path(value.strip()), context_of(info)
    if name not in context.timings:
        context.timings[name] = Timings(name=name)  # a damaged file is reported once, not for each suite
        if "suites" in context.names:  # a run with no matrix file has no timings either
            context.timings[name] = read_timings(context.folder, name)
    return context.timings[name]


class Sharding(Enum):
    """How a job is divided among its shards."""

    BY_UNIT = auto()
    """The plan gives each shard whole units."""
    BY_CASE = auto()
    """The same, but a unit that is too long for one shard is split by case."""
    BY_TEST = auto()
    """Each shard collects every test, and picks its own by the timings."""
    BY_COMMAND = auto()
    """The command gets its shard's number and splits the tests itself. It is timed as a whole."""


@dataclass(frozen=True, kw_only=True)
class OpFilter:
    """The patterns that narrow a run. Empty means everything."""

    typed: Sequence[str] = ()
    """As given with `--op`, so they may name models."""
    ops: Sequence[str] = ()
    """The same without the models."""
    touched: Sequence[str] = ()
    """The ops that a pull request's files affect."""


class Suite(Stage):
    kind: Annotated[str, AfterValidator(lambda kind: suite_kinds().parse(kind))] = DEFAULT_KIND
    shards: Annotated[_ShardCount, PlainValidator(_shards, json_schema_input_type=_ShardCount)] = Field(
        default=1, description='How many runners share each job\'s tests: a number, or `"auto"`.'
    )
    shard_minutes: Positive = Field(
        default=DEFAULT_SHARD_MINUTES,
        description='With `shards = "auto"`: the target test time per shard.',
    )
    timings: Annotated[Timings, PlainValidator(_timings, json_schema_input_type=str)] = Field(
        default=FILE_NAME,
        validate_default=True,
        exclude=True,
        repr=False,
        description="The file of test durations that balances the shards: ciflow's, or pytest-split's.",
    )
    retries: Annotated[int, BeforeValidator(_retries)] = Field(
        default=0,
        description="How many times to retry a failed test in a new process. If it passes, it is `flaky`.",
    )
    build: Annotated[str, defined_in("builds")] | None = Field(
        default=None, description="The build whose outputs it needs."
    )
    setup: Text | None = Field(
        default=None, description="A command that runs before each shard. The tests see what it exports."
    )
    matrix: AxesField = Field(
        default_factory=Axes, exclude=True, description="Versions and variables. Each combination is a job."
    )
    machines: Annotated[Set[Annotated[str, defined_in("machines")]], NOT_EMPTY] = Field(
        default=(), exclude=True, description="Run only on these of the flow's machines."
    )
    needs: Set[Annotated[str, defined_in("suites")]] = Field(
        default=(), exclude=True, description="Suites of the same flow that must pass first."
    )
    optional: MatrixSwitch = Field(
        default=False,
        exclude=True,
        description="Whether the check passes without it; or for which backend, machine or matrix values.",
    )
    skip_label: Label | None = Field(
        default=None, exclude=True, description="Pull requests with this label skip the suite."
    )

    sharding: ClassVar[Sharding] = Sharding.BY_UNIT
    runs_own_tests: ClassVar[bool] = False
    """Whether the project's tests give the verdicts. If not, ciflow runs cases and compares the numbers."""
    runs_a_script: ClassVar[bool] = False
    """Whether the tests start from a script, which finds its Python on PATH and starts any browser itself."""
    tests_catalogue: ClassVar[bool] = False
    """Whether its cases call the catalogue's ops and [ops], so that `attrs` and [[touches]] concern it."""
    has_unlisted_ops: ClassVar[bool] = False
    """Whether it has ops whose names are known only when it runs."""
    installs: ClassVar[frozenset[str]] = frozenset()
    """What install.sh must install for it besides ciflow and torch."""

    _known_ops: KnownOps

    def model_post_init(self, context: Any) -> None:
        self._known_ops = context.ops if isinstance(context, Context) else CATALOGUE

    @cached_property  # pydantic is slow to find a private attribute
    def known_ops(self) -> KnownOps:
        """The catalogue's ops, and those that its matrix file adds."""
        return self._known_ops

    @property
    def needs_extra(self) -> bool:
        """Whether it needs ciflow's `run` extra installed."""
        return not self.runs_own_tests

    @property
    def has_fixtures(self) -> bool:
        return False

    @property
    def lists_its_tests(self) -> bool:
        """Whether its results have a line for each test, and not one for the whole run."""
        return True

    @property
    def fuzzing_seconds(self) -> float:
        """How long each shard fuzzes."""
        return 0

    @property
    def max_fuzzing_minutes(self) -> int:
        """The most that fuzzing, with the shrinking that follows it, adds to a shard."""
        return math.ceil(self.fuzzing_seconds / 60) + SHRINKING_MINUTES if self.fuzzing_seconds else 0

    @property
    def definitions(self) -> dict[str, object]:
        """The custom ops, cases and dtypes that it tests."""
        return {}

    @property
    def named_ops(self) -> set[str]:
        """The ops that it lists by name. Each of them must run."""
        return set()

    @property
    def baselines_file(self) -> str | None:
        """The file that it compares its speed with, if its kind has one."""
        return None

    @property
    def downloads(self) -> list[str]:
        """The pinned files that its jobs download, which a workflow can cache."""
        return []

    @property
    def caches_bounds(self) -> bool:
        """Whether it computes tolerances that are worth keeping between runs."""
        return False

    def fuzzing(self, seed: int) -> Fuzzing | None:
        """Its settings for the fuzzer. None if its kind cannot fuzz."""
        return None

    def machines_among(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.machines or not self.machines]

    def is_optional(self, values: AxisValues) -> bool:
        if isinstance(self.optional, bool):
            return self.optional
        return all(key in values and is_selected(globs, values[key]) for key, globs in self.optional.items())

    def backend_choices(self) -> Sequence[Backend | None]:
        """It has one job for each. A kind without backends returns `(None,)`."""
        return (None,)

    def why_unsupported(self, machine: Machine, backend: Backend | None) -> str | None:
        """Why it cannot run on this machine and backend. None if it can."""
        return None

    def needs_torch(self, backend: Backend | None) -> bool:
        """Whether ciflow itself imports torch to run it on this backend."""
        return not self.runs_own_tests

    def units(self, only: OpFilter | None = None) -> tuple[Unit, ...] | None:
        """What is divided among the shards. None if that is only known when a shard runs."""
        return None

    def grouped_timings(self, recorded: JobTimings) -> JobTimings:
        """The timings, summed over each group of tests that must stay in one shard."""
        return recorded

    def python_folder(self, folder: Path) -> Path | None:
        """The folder that its test ids are relative to, if they are pytest node ids."""
        return None

    def facts(self) -> Facts:
        """What rules can select its jobs by, beyond the machine and the backend."""
        return dict.fromkeys([*MODEL_FACTS, "library", "op", "dtype"])

    def unit_facts(self, unit: Unit) -> Facts:
        """What rules can select one of its units by."""
        return {}

    def mistakes(self) -> Iterator[Mistake]:
        yield from super().mistakes()
        if "shard_minutes" in self.model_fields_set and self.shards != "auto":
            message = "`shard_minutes` has no effect with a fixed number of shards"
            help = 'set shards = "auto", or remove `shard_minutes`'
            yield Mistake(("shard_minutes",), message, help, on_key=True, depends_on=("shards",))

    def warnings(self) -> Iterator[Mistake]:
        return iter(())

    def unused_keys(self, backends: Collection[Backend | None], gpus: Collection[Gpu]) -> Mapping[str, str]:
        """The keys that have no effect on these backends and GPUs, each with the reason."""
        return {}

    def digest_keys(self) -> dict[str, Any]:
        """The keys that decide which verdicts a job gives, for the plan's digest."""
        return self.model_dump(mode="json", exclude={*_SHARDING_KEYS, "build", "setup", *Stage.model_fields})
