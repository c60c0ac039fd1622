"""ciflow's cases and judge for ordinary pytest tests. These names are the public Python API."""

from ciflow.testing.cases import Case, cases
from ciflow.testing.comparison import assert_close

__all__ = ["Case", "assert_close", "cases"]
