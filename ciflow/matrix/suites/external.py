"""What the kinds share that run a project's own tests."""

from typing import Any, ClassVar

from pydantic import Field

from ciflow.matrix.fields import Text
from ciflow.matrix.suites.base import Suite


class ExternalSuite(Suite):
    gpu_check: Text | None = Field(
        default=None, description="A bash script that fails without the GPU, in place of ciflow's own check."
    )

    takes_tolerance: ClassVar[bool] = False

    def content(self) -> dict[str, Any]:
        """A key that is not given stays out, so that results from before it existed keep their digest."""
        return {key: value for key, value in super().content().items() if value is not None}
