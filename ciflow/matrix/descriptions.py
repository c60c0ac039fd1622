"""What each key of matrix.toml means, read from the manual so that it is written down only once."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_KEY_TABLE = re.compile(r"^(\| key \|.*)\n\|[-| :]+\n((?:\|.*\n?)+)", re.MULTILINE)
_LINK = re.compile(r"\[([^\]]+)\]\([^)]+\)")


@dataclass(frozen=True)
class _Row:
    text: str
    is_shared: bool
    """Whether it stands for several keys."""


def describe(keys: Collection[str]) -> dict[str, str]:
    """The meaning of each of one model's keys that the manual has.

    A key such as `runner` has a row in several tables. The table that counts is the one with the largest
    share of its keys among the model's, and a table that is mostly about other keys never does.
    """
    found: dict[str, tuple[tuple[float, bool, int], str]] = {}
    for table in _tables():
        common = table.keys() & keys
        if (share := len(common) / len(table)) > 0.5:
            for key in common:
                candidate = (share, not table[key].is_shared, len(common)), table[key].text
                found[key] = max(found.get(key, candidate), candidate)
    return {key: text for key, (_, text) in found.items()}


@cache
def _tables() -> list[dict[str, _Row]]:
    # A wheel carries the manual inside the package; a checkout has it beside.
    manual = _PACKAGE / "manual" if (_PACKAGE / "manual").is_dir() else _PACKAGE.parent / "docs"
    pages = (page.read_text(encoding="utf-8") for page in sorted(manual.glob("*.md")))
    tables = (dict(_rows(*match)) for page in pages for match in _KEY_TABLE.findall(page))
    return list(filter(None, tables))


def _rows(heading: str, body: str) -> Iterator[tuple[str, _Row]]:
    for line in body.splitlines():
        cells = dict(zip(_cells(heading), _cells(_LINK.sub(r"\1", line)), strict=False))
        default = cells.get("default", "")
        note = f"default: {default}" if default and not default.startswith(("required", "see ")) else ""
        text = " ".join(map(_sentence, filter(None, (cells.get("meaning"), note))))
        keys = re.findall(r"`(\w+)`", cells["key"])
        yield from ((key, _Row(text, len(keys) > 1)) for key in keys if text)


def _cells(line: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].removesuffix('.')}."
