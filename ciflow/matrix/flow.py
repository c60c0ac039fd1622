"""[flows.NAME]: when suites run, and on which machines."""

from typing import Annotated

from pydantic import Field

from ciflow.matrix.fields import NOT_EMPTY, Line, Set, Table, defined_in


class Flow(Table):
    suites: Annotated[Set[Annotated[str, defined_in("suites")]], NOT_EMPTY] = Field(
        description="list the [suites] that this flow runs"
    )
    machines: Annotated[Set[Annotated[str, defined_in("machines")]], NOT_EMPTY] = Field(
        description="list the [machines] that this flow runs on"
    )
    exclude: Set[Line] = ()
