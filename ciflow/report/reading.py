"""Reading results files, whole or damaged."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ciflow.spec.errors import BadInput
from ciflow.spec.fuzzing import Checksum, is_drawn
from ciflow.spec.results import FORMAT, CaseResult, End, Header, Status

_CASE_KEYS = frozenset(found.name for found in fields(CaseResult))
_adapter = cache(TypeAdapter)  # built on first use, which `render` and `plan` never come to


@dataclass
class Contents:
    """What follows a file's header. Plain passes are only counted."""

    verdicts: Counter[str] = field(default_factory=Counter)
    """How many lines each case has, but for those in `drawn`."""
    drawn: Checksum | None = None
    """Of a shard that fuzzes: its fuzzed and shrunk cases."""
    passes: int = 0
    notable: list[CaseResult] = field(default_factory=list)
    end: End | None = None
    damaged_line: int | None = None


def results_files(folder: Path) -> list[Path]:
    """At any depth, since downloaded artifacts may or may not keep their folders."""
    return (
        [folder] if folder.is_file() else sorted(path for path in folder.rglob("*.jsonl") if path.is_file())
    )


def read_header(path: Path) -> Header | None:
    """None if the file does not start with one."""
    try:
        with path.open("rb") as file:
            record = json.loads(file.readline())
        if record["format"] <= FORMAT:
            header: Header = _adapter(Header).validate_python(record)
            return header if 1 <= header.shard <= header.shards else None
    except (OSError, ValueError, LookupError, TypeError):
        return None
    raise BadInput(
        f"{path} is in format {record['format']}, and this ciflow reads {FORMAT}", "upgrade ciflow"
    )


def read_contents(path: Path, fuzzes: bool = False) -> Contents:
    contents = Contents(drawn=Checksum() if fuzzes else None)
    with path.open(encoding="utf-8", errors="replace") as file:
        next(file)
        _read_lines(file, contents)
    return contents


def case_records(path: Path) -> Iterator[dict[str, Any]]:
    """Each sound case line, passes too, as it is stored. Only the merge knows which of them are `xpass`."""
    with path.open(encoding="utf-8", errors="replace") as file:
        for line in file:
            with suppress(ValueError):
                if isinstance(record := json.loads(line), dict) and "case" in record and "status" in record:
                    yield record


def _read_lines(lines: Iterable[str], contents: Contents) -> None:
    for number, line in enumerate(lines, 2):
        try:
            if line.strip():
                _read_record(json.loads(line), contents)
        except (ValueError, LookupError, TypeError):
            contents.damaged_line = contents.damaged_line or number


def _read_record(record: dict[str, Any], contents: Contents) -> None:
    if contents.end is not None:
        raise ValueError("a line after the end")
    if "end" in record:
        contents.end = _adapter(End).validate_python(record)
        return
    case = str(record["case"])
    if record["status"] == "pass" and "rule" not in record:
        contents.passes += 1
    else:
        known = {key: value for key, value in record.items() if key in _CASE_KEYS}
        known["status"] = Status(record["status"])
        contents.notable.append(CaseResult(**known))
    if contents.drawn and is_drawn(case):
        contents.drawn.add(case)
    else:
        contents.verdicts[case] += 1
