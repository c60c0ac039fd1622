"""Printing. Text from users' files and adapters never acts on the terminal or the Actions runner."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import typer

from ciflow.spec.errors import Finding

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_WORKFLOW_COMMAND = re.compile(r"^(\s*):(?=:)|(?<=#)#(?=\[)", re.MULTILINE)
_WIDEST_EXCERPT = 160


def inert(text: str) -> str:
    text = _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _WORKFLOW_COMMAND.sub(lambda match: f"{match[0]} ", text)


def say(text: str = "", *, color: str | None = None, err: bool = False) -> None:
    typer.secho(inert(text), fg=color, err=err)


def say_json(value: Any) -> None:
    json.dump(value, sys.stdout, indent=2)
    sys.stdout.write("\n")


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, which stay whole in a log and under grep."""
    lines = [list(headings), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def say_finding(severity: str, finding: Finding) -> None:
    say(f"{severity}: {finding.message}", color="red" if severity == "error" else "yellow", err=True)
    if place := finding.place:
        start = max(0, place.column - _WIDEST_EXCERPT // 2) if len(place.text) > _WIDEST_EXCERPT else 0
        excerpt = place.text[start : start + _WIDEST_EXCERPT].replace("\t", " ")
        indent = place.column - 1 - start
        margin = " " * len(str(place.line))
        say(f"{margin}--> {place.file}:{place.line}:{place.column}", err=True)
        say(f"{margin} |\n{place.line} | {excerpt}", err=True)
        say(f"{margin} | {' ' * indent}{'^' * max(1, min(place.width, len(excerpt) - indent))}", err=True)
    if finding.help:
        say(f"help: {finding.help}", err=True)
    if finding.place:
        say(err=True)
