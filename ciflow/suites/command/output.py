"""What a runner says only in its output, where an expected failure would explain its exit status."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ciflow.spec.results import CaseResult

_LONGEST_LINE = 1 << 16
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LOST_TESTS = re.compile(
    r"cannot find (module|package)|no module named|(unable to|could not) find executable|command not found"
    r"|test suite failed to run|failed to load|\[(build|setup) failed\]|could not compile"
    r"|errors? during collection|unhandled (error|rejection)|tests? (was|were) not run"
    r"|stopping after \d+ failure",
    re.IGNORECASE,
)


def sign_of_lost_tests(log: Path, results: Iterable[CaseResult]) -> str | None:
    """The first line that says some tests did not load or run, unless a listed test failed with the same."""
    listed = {match[0].lower() for result in results for match in _LOST_TESTS.finditer(result.reason or "")}
    with log.open(encoding="utf-8", errors="replace") as file:
        for line in iter(partial(file.readline, _LONGEST_LINE), ""):
            plain = _COLOUR.sub("", line).strip()
            if any(match[0].lower() not in listed for match in _LOST_TESTS.finditer(plain)):
                return plain[:300]
    return None
