"""Ending a command with a report."""

from typing import NoReturn

import typer

from ciflow.cli.output import say, say_json
from ciflow.report.as_json import as_json
from ciflow.report.as_text import as_text, verdict_line
from ciflow.report.model import Report
from ciflow.spec.errors import RED


def conclude(report: Report, in_json: bool = False) -> NoReturn:
    if in_json:
        say_json(as_json(report))
    else:
        for line in as_text(report):
            say(line)
        say(verdict_line(report), color="green" if report.ok else "red")
    raise typer.Exit(0 if report.ok else RED)
