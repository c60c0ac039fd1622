"""Running one shard into its results file."""

import itertools
import json
import platform
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Protocol

from ciflow import __version__
from ciflow.spec.fuzzing import is_drawn
from ciflow.spec.results import CaseResult, End, Header, Status
from ciflow.suites import open_suite
from ciflow.suites.execution import Order, cannot_write
from ciflow.suites.xfail import with_xfails

Line = Header | CaseResult | End

_MOST_HELD = 100
_FUZZING_KEYS = ("fuzz", "drawn", "unfuzzed")
_CASE_KEYS = [field.name for field in fields(CaseResult)]


class Observer(Protocol):
    def begin(self, header: Header) -> None: ...

    def result(self, result: CaseResult) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Provenance:
    commit: str | None
    attempt: int = 1


def record_shard(
    order: Order, provenance: Provenance, local_rules: Collection[str], observer: Observer
) -> Path:
    """Lines are flushed as they come, and the last says that the shard ended: a file cut short shows."""
    began = time.monotonic()
    with open_suite(order) as execution, _new_file(order, provenance.attempt) as (path, attempt, write):
        header = Header(
            job=order.job.id,
            shard=order.shard.index,
            shards=order.shard.count,
            attempt=attempt,
            commit=provenance.commit,
            seed=order.seed,
            plan=order.job.digest,
            versions={"ciflow": __version__, "python": platform.python_version(), **execution.versions},
            adapter=execution.adapter,
            library=execution.library,
            collection=execution.collection,
            units=execution.units,
            planned=execution.planned,
            fuzz=order.fuzzing,
        )
        write(header)
        observer.begin(header)
        count = 0
        for result in with_xfails(execution.results, order.job.rules, local_rules):
            write(result)
            observer.result(result)
            count += 1
        durations = {unit: round(seconds, 4) for unit, seconds in execution.durations.items()}
        seconds = round(time.monotonic() - began, 3)
        end = End(cases=count, seconds=seconds, durations=durations, problems=execution.problems)
        write(
            replace(end, drawn=str(execution.drawn), unfuzzed=execution.unfuzzed) if execution.drawn else end
        )
    return path


@contextmanager
def _new_file(order: Order, least_attempt: int) -> Iterator[tuple[Path, int, Callable[[Line], None]]]:
    """Earlier results are never overwritten: running a shard again makes its next attempt."""
    stem = f"{order.job.id}.{order.shard.index}-of-"
    try:
        order.out.mkdir(parents=True, exist_ok=True)
        numbers = (path.stem.rpartition("-")[2] for path in order.out.glob(f"{stem}*.attempt-*.jsonl"))
        attempt = max(
            itertools.chain([least_attempt], (int(number) + 1 for number in numbers if number.isdecimal()))
        )
        path = order.out / f"{stem}{order.shard.count}.attempt-{attempt}.jsonl"
        file = path.open("xb", buffering=0)
    except OSError as error:
        raise cannot_write(order.out, error) from error

    held: list[str] = []

    def write(line: Line) -> None:
        held.append(f"{json.dumps(_record(line))}\n")
        if len(held) < _MOST_HELD and _can_wait(line):
            return
        data = memoryview("".join(held).encode())
        held.clear()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError as error:
            raise cannot_write(path, error) from error

    with file:
        yield path, attempt, write


def _can_wait(line: Line) -> bool:
    """A fuzzed pass is no loss if the run is cut short, and there are thousands a second."""
    return (
        isinstance(line, CaseResult) and line.status is Status.PASS and bool(line.op) and is_drawn(line.case)
    )


def _record(line: Line) -> dict[str, object]:
    if isinstance(line, CaseResult):
        return {key: value for key in _CASE_KEYS if (value := getattr(line, key)) is not None}
    record = {field.name: getattr(line, field.name) for field in fields(line)}
    if fuzz := record.get("fuzz"):
        record["fuzz"] = asdict(fuzz)
    return {key: value for key, value in record.items() if value is not None or key not in _FUZZING_KEYS}
