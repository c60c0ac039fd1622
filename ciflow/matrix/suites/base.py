"""What every kind of suite has, and what the planner asks of each."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator

from ciflow.matrix.fields import Count, Text, defined_in
from ciflow.matrix.machine import Machine
from ciflow.matrix.source import Mistake
from ciflow.matrix.stage import Stage
from ciflow.spec.platforms import Backend
from ciflow.spec.rules import Facts


class Suite(Stage):
    kind: Annotated[str, AfterValidator(lambda kind: kind.strip().lower())] = "ops"
    shards: Count = 1
    build: Annotated[str, defined_in("builds")] | None = None
    setup: Text | None = None

    needs_oracle: ClassVar[bool] = False
    """Whether running it takes the extra `run`."""

    def backend_choices(self) -> Sequence[Backend | None]:
        """A job is made for each; None stands for a kind that has no backends."""
        return (None,)

    def obstacle(self, machine: Machine, backend: Backend | None) -> str | None:
        """Why this combination cannot exist, if it cannot."""
        return None

    def units(self, ops: Sequence[str] = ()) -> tuple[str, ...] | None:
        """What is sharded, cut down to the `ops` patterns if any; None where only collection can tell."""
        return None

    def facts(self) -> Facts:
        """What rules can select its jobs by, beyond the machine and the backend."""
        return {"library": None, "op": None, "dtype": None}

    def unit_facts(self, unit: str) -> Facts:
        return {}

    def warnings(self) -> Iterator[Mistake]:
        return iter(())

    def content(self) -> dict[str, Any]:
        """The keys that decide which verdicts a job gives, for the plan's digest."""
        return self.model_dump(mode="json", exclude={"shards", "build", "setup", *Stage.model_fields})
