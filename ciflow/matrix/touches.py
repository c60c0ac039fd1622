"""[[touches]]: which ops some files affect, so that a pull request that changes only those runs no others."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ciflow.matrix.fields import NOT_EMPTY, Line, Many, Set, Table
from ciflow.matrix.path_patterns import parse_pattern
from ciflow.matrix.suites.ops import OpPattern


class Touches(Table):
    paths: Annotated[Many[Annotated[Line, AfterValidator(parse_pattern)]], NOT_EMPTY] = Field(
        description="list the files, in GitHub's patterns"
    )
    ops: Set[OpPattern] = Field(description="list the ops that they affect: names, families and globs, or []")
