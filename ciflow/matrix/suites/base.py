"""What every kind of suite has, and what the planner asks of each."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo

from ciflow.matrix.axes import Axes, AxesField, Switch, Values
from ciflow.matrix.fields import (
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
from ciflow.matrix.machine import Machine
from ciflow.matrix.source import Mistake
from ciflow.matrix.stage import Stage
from ciflow.spec.errors import BadInput
from ciflow.spec.names import is_selected, quoted
from ciflow.spec.platforms import Backend
from ciflow.spec.rules import Facts
from ciflow.spec.timings import FILE_NAME, Timings, read_timings
from ciflow.spec.units import CATALOGUE, KnownOps

DEFAULT_SHARD_MINUTES = 20.0
MOST_RETRIES = 10

_SHARDING_KEYS = ("shards", "shard_minutes", "timings")
_Shards = int | Literal["auto"]


def _shards(value: Any) -> int | Literal["auto"]:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        return whole_number(value, 1)
    except BadInput as error:
        raise BadInput(error.message, 'write a number of shards, or "auto"') from error


def _retries(value: Any) -> int:
    if (retries := whole_number(value, 0)) > MOST_RETRIES:
        raise BadInput(f"{retries} retries would let almost anything pass", f"use {MOST_RETRIES} or fewer")
    return retries


def _timings(value: Any, info: ValidationInfo) -> Timings:
    """The file is read with the matrix, so that whoever plans from this matrix plans alike."""
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise BadInput(f"expected the path of a timings file, found {quoted(value)}")
    name, context = relative_path(value.strip()), context_of(info)
    if name not in context.timings:
        context.timings[name] = Timings(name=name)  # a damaged file is reported once, not for each suite
        if "suites" in context.names:  # a run with no matrix file has no timings either
            context.timings[name] = read_timings(context.folder, name)
    return context.timings[name]


class Suite(Stage):
    kind: Annotated[str, AfterValidator(lambda kind: re.sub("[-_ ]", "", kind.lower()))] = "ops"
    shards: Annotated[_Shards, PlainValidator(_shards, json_schema_input_type=_Shards)] = Field(
        default=1, description='A number, or `"auto"`.'
    )
    shard_minutes: Positive = Field(
        default=DEFAULT_SHARD_MINUTES,
        description='With `"auto"`: the time that a shard\'s tests should take.',
    )
    timings: Annotated[Timings, PlainValidator(_timings, json_schema_input_type=str)] = Field(
        default=FILE_NAME,
        validate_default=True,
        exclude=True,
        repr=False,
        description="The file of durations: ciflow's own, or pytest-split's.",
    )
    retries: Annotated[int, BeforeValidator(_retries)] = Field(
        default=0,
        description="How often a failure is tried again, in a fresh process. A pass then is `flaky`.",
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
        default=(), exclude=True, description="Of a flow's machines, it runs only on these."
    )
    needs: Set[Annotated[str, defined_in("suites")]] = Field(
        default=(), exclude=True, description="Suites of the same flow that must pass first."
    )
    optional: Switch = Field(
        default=False,
        exclude=True,
        description="Whether it is reported without deciding the check; or for which values of its matrix.",
    )
    skip_label: Label | None = Field(
        default=None, exclude=True, description="A pull request with this label does not run it."
    )

    needs_oracle: ClassVar[bool] = False
    """Whether ciflow itself computes what is expected."""
    takes_tolerance: ClassVar[bool] = True
    """Whether ciflow compares its numbers, so that a tolerance rule can concern it."""

    _known_ops: KnownOps

    def model_post_init(self, context: Any) -> None:
        self._known_ops = context.ops if isinstance(context, Context) else CATALOGUE

    @cached_property  # pydantic is slow to find a private attribute
    def known_ops(self) -> KnownOps:
        """The catalogue's, and those of its file."""
        return self._known_ops

    @property
    def needs_extra(self) -> bool:
        """Whether running it takes the extra `run`."""
        return self.needs_oracle

    @property
    def divides_by_case(self) -> bool:
        """Whether its runner can take a part of a unit."""
        return self.kind == "ops"

    @property
    def downloads(self) -> list[str]:
        """What its jobs fetch that never changes, and that a workflow can therefore cache."""
        return []

    def machines_among(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.machines or not self.machines]

    def is_optional(self, values: Values) -> bool:
        if isinstance(self.optional, bool):
            return self.optional
        return all(key in values and is_selected(globs, values[key]) for key, globs in self.optional.items())

    def backend_choices(self) -> Sequence[Backend | None]:
        """A job is made for each; None stands for a kind that has no backends."""
        return (None,)

    def obstacle(self, machine: Machine, backend: Backend | None) -> str | None:
        """Why this combination cannot exist, if it cannot."""
        return None

    def needs_torch(self, backend: Backend | None) -> bool:
        """Whether ciflow itself imports torch to run it there."""
        return self.needs_oracle

    def units(self, ops: Sequence[str] = ()) -> tuple[str, ...] | None:
        """What is sharded, cut down to the `ops` patterns if any; None where only collection can tell."""
        return None

    def facts(self) -> Facts:
        """What rules can select its jobs by, beyond the machine and the backend."""
        return {"library": None, "op": None, "dtype": None}

    def unit_facts(self, unit: str) -> Facts:
        return {}

    def mistakes(self) -> Iterator[Mistake]:
        yield from super().mistakes()
        if "shard_minutes" in self.model_fields_set and self.shards != "auto":
            message = "`shard_minutes` would do nothing beside a fixed number of shards"
            yield Mistake(
                ("shard_minutes",), message, 'write shards = "auto"', on_key=True, given=("shards",)
            )

    def warnings(self) -> Iterator[Mistake]:
        return iter(())

    def content(self) -> dict[str, Any]:
        """The keys that decide which verdicts a job gives, for the plan's digest."""
        return self.model_dump(mode="json", exclude={*_SHARDING_KEYS, "build", "setup", *Stage.model_fields})
