"""What the kinds share that run a project's own tests."""

from typing import Any, ClassVar

from ciflow.matrix.fields import Text
from ciflow.matrix.suites.base import Suite


class ExternalSuite(Suite):
    gpu_check: Text | None = None

    takes_tolerance: ClassVar[bool] = False

    def content(self) -> dict[str, Any]:
        """A key that is not given stays out, so that results from before it existed keep their digest."""
        return {key: value for key, value in super().content().items() if value is not None}
