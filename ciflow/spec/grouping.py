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


def scope_of(test: str, together: Together) -> str:
    """As the agent in pytest has it, which can import nothing of ciflow's."""
    file, *names = test.partition("[")[0].split("::")
    return file if together is Together.FILE else f"{file}::{names[0]}" if len(names) > 1 else test
