"""A suite of kind `command`: any test runner, judged by its JUnit files or by its exit status."""

from string import Template
from typing import Annotated

from pydantic import AfterValidator, Field

from ciflow.matrix.fields import NOT_EMPTY, RelativePath, Set, Text
from ciflow.matrix.suites.external import ExternalSuite
from ciflow.spec.errors import BadInput
from ciflow.spec.names import quoted
from ciflow.spec.rules import Facts

_VARIABLES = ("CIFLOW_OUT", "CIFLOW_SHARD", "CIFLOW_SHARDS")


def _pattern(text: str) -> str:
    template = Template(text)
    if not template.is_valid() or not set(template.get_identifiers()) <= set(_VARIABLES):
        help = f"it can use {', '.join(f'${name}' for name in _VARIABLES)}; write $$ for a dollar sign"
        raise BadInput(f"{quoted(text)} has a variable that ciflow does not fill in", help)
    return text


class CommandSuite(ExternalSuite):
    run: Text = Field(description="give the command that runs the tests, in bash")
    junit: Annotated[Set[Annotated[RelativePath, AfterValidator(_pattern)]], NOT_EMPTY] = Field(
        default=(), description="The JUnit files that it writes: paths or globs."
    )

    def facts(self) -> Facts:
        return {**super().facts(), **({} if self.junit else {"case": None})}
