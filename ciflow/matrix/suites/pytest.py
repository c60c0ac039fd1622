"""A suite of kind `pytest`: the project's own tests, which ciflow's plugin divides."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ciflow.matrix.fields import Line, Many, spelled
from ciflow.matrix.suites.external import ExternalSuite
from ciflow.spec.errors import BadInput
from ciflow.spec.grouping import TOGETHER, Together
from ciflow.spec.names import quoted


def _argument(text: str) -> str:
    if text.startswith("--ciflow-"):
        raise BadInput(
            f"ciflow sets {quoted(text)} itself", "use the suite's `shards`, `timings` and `keep_together`"
        )
    return text


class PytestSuite(ExternalSuite):
    args: Many[Annotated[Line, AfterValidator(_argument)]] = Field(
        default=(), description="pytest's arguments, one an item. No shell reads them."
    )
    keep_together: Annotated[Together, spelled(TOGETHER)] | None = Field(
        default=None, description="`file` or `class`: keeps each whole, in one shard."
    )
