"""Reading results files, complete or damaged. No other module sees a line as raw JSON."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ciflow.core.errors import BadInput
from ciflow.core.files import OverLimit, files_under, parse_json
from ciflow.core.fuzzing import Checksum
from ciflow.core.ids import JobId, Unit
from ciflow.core.results import (
    AUDIT,
    FORMAT,
    MAX_LINE_BYTES,
    NO_BASELINE,
    NOISY,
    NOT_RUN,
    UNJUDGED,
    CaseResult,
    EndLine,
    FileName,
    Header,
    Status,
)
from ciflow.core.shards import MAX_SHARDS, Shard

MAX_FILE_BYTES = 16 << 30
_NOTABLE_TAGS = {NO_BASELINE, NOISY, AUDIT}

_adapter = cache(TypeAdapter)  # built on first use, so that `render` and `plan` do not wait for it


@dataclass(frozen=True)
class ShardFile:
    """The results file of one attempt of one shard."""

    path: Path
    header: Header

    @property
    def shard(self) -> Shard:
        return Shard(self.header.shard, self.header.shards)


@dataclass
class ShardContents:
    """What follows a file's header. Plain passes are only counted, since there may be millions."""

    lines: Counter[str] = field(default_factory=Counter)
    """How many lines each case has, except the cases in `fuzzed`."""
    executed: set[tuple[str, str]] = field(default_factory=set)
    """The id and the source file of each of those cases that was not skipped."""
    fuzzed: Checksum | None = None
    """The fuzzed and shrunk cases, if the shard fuzzes."""
    passes: int = 0
    notable: list[CaseResult] = field(default_factory=list)
    ran: Counter[Unit] = field(default_factory=Counter)
    """These three are as in JobReport."""
    audit: list[CaseResult] = field(default_factory=list)
    end: EndLine | None = None
    damaged_line: int | None = None

    def add(self, result: CaseResult) -> None:
        if result.has(AUDIT):
            self.audit.append(result)
            return
        case = result.id
        if _is_plain_pass(result):
            self.passes += 1
            has_run = True
        else:
            self.notable.append(result)
            has_run = result.has(UNJUDGED) or not (result.status is Status.SKIP or result.has(NOT_RUN))
        if self.fuzzed and case.is_fuzzed:
            self.fuzzed.add(case)
            cases_of = 0
        else:
            self.lines[result.case] += 1
            cases_of = 1
            if result.status is not Status.SKIP:
                self.executed.add((result.case, result.file or ""))
        if has_run and result.elements != 0:
            self.ran[case.unit] += cases_of


def results_files(folder: Path) -> list[Path]:
    """At any depth, since downloaded artifacts may or may not keep their folders."""
    return [folder] if folder.is_file() else [path for path in files_under(folder) if path.suffix == ".jsonl"]


def read_header(path: Path) -> Header | None:
    """None if the file does not start with one."""
    try:
        record = next(_records(path), None) if path.is_file() else None
    except OSError:
        return None
    if record is None or type(version := record.get("format")) is not int:
        return None
    if version > FORMAT:
        message = f"{path} is in format {version}, but this version of ciflow reads only format {FORMAT}"
        raise BadInput(message, "upgrade ciflow")
    try:
        header: Header = _adapter(Header).validate_python(record)
    except ValueError:
        return None
    if header.shards > MAX_SHARDS:
        message = f"{path} says that its job has {header.shards:,} shards, but the limit is {MAX_SHARDS:,}"
        raise OverLimit(message, "the file may be damaged: run its shard again")
    return header if 1 <= header.shard <= header.shards else None


def job_of(path: Path) -> JobId | None:
    """By the file's header, or else by its name."""
    found = read_header(path) or FileName.parse(path.name)
    return JobId(found.job) if found else None


def read_contents(file: ShardFile) -> ShardContents:
    contents = ShardContents(fuzzed=Checksum() if file.header.fuzz else None)
    parse_result = _adapter(CaseResult).validator.validate_python
    for number, record in enumerate(islice(_records(file.path), 1, None), 2):
        if record == {}:
            continue
        try:
            if record is None or contents.end is not None:
                raise ValueError("not a JSON object, or after the end line")
            if "end" in record:
                contents.end = _adapter(EndLine).validate_python(record)
            else:
                contents.add(parse_result(record))
        except ValueError:
            contents.damaged_line = contents.damaged_line or number
    return contents


def read_results(path: Path, only: Status | None = None) -> Iterator[CaseResult]:
    """The valid case lines, as they are stored. Only the merge knows which of them are `xpass`."""
    parse_result = _adapter(CaseResult).validator.validate_python
    for record in _records(path):
        if record and (only is None or record.get("status") == only):
            try:
                yield parse_result(record)
            except ValueError:
                continue


def read_plain_passes(path: Path) -> Iterator[CaseResult]:
    """The results that `read_contents` only counts."""
    return filter(_is_plain_pass, read_results(path, only=Status.PASS))


def _is_plain_pass(result: CaseResult) -> bool:
    return (
        result.status is Status.PASS and result.rule is None and _NOTABLE_TAGS.isdisjoint(result.tags or ())
    )


def _records(path: Path) -> Iterator[dict[str, Any] | None]:
    """One for each line: None for a damaged line, and an empty one for a blank line."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise OverLimit(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB", "use more shards")
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
            try:
                if len(line) > MAX_LINE_BYTES:
                    raise OverLimit(f"the line is over the limit of {MAX_LINE_BYTES >> 20} MiB")
                record = {} if line.isspace() else parse_json(line)
            except OverLimit as error:
                raise OverLimit(f"cannot read {path}:{number}: {error}") from None
            except ValueError:
                record = None
            yield record if isinstance(record, dict) else None
