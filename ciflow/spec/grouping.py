"""Keeping a pytest suite's files or classes whole."""

from enum import StrEnum

from ciflow.spec.names import Vocabulary


class Together(StrEnum):
    FILE = "file"
    CLASS = "class"


TOGETHER = Vocabulary(
    "scope",
    Together,
    {**dict.fromkeys(["files", "module", "modules"], Together.FILE), "classes": Together.CLASS},
)


def scope_of(test: str, together: Together | None) -> str:
    """The file or the outermost class that stays whole; or else the test itself."""
    file, *names = test.partition("[")[0].split("::")
    if together is Together.FILE:
        return file
    return f"{file}::{names[0]}" if together and len(names) > 1 else test
