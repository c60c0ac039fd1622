"""A suite of kind `pytest`: the project's own tests, which ciflow's plugin divides."""

from typing import Annotated, ClassVar

from pydantic import AfterValidator

from ciflow.matrix.fields import Line, Many
from ciflow.matrix.suites.base import Suite
from ciflow.spec.errors import BadInput
from ciflow.spec.names import quoted


def _argument(text: str) -> str:
    if text.startswith("--ciflow-"):
        raise BadInput(f"ciflow sets {quoted(text)} itself", "use the suite's `shards` and `timings`")
    return text


class PytestSuite(Suite):
    args: Many[Annotated[Line, AfterValidator(_argument)]] = ()

    takes_tolerance: ClassVar[bool] = False
