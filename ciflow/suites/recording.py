"""Running one shard into its results file."""

import itertools
import json
import platform
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Protocol

from ciflow import __version__
from ciflow.spec.errors import CannotRun
from ciflow.spec.results import CaseResult, End, Header
from ciflow.suites import open_suite
from ciflow.suites.execution import Order
from ciflow.suites.xfail import with_xfails

Line = Header | CaseResult | End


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
    """Every line is flushed as it comes, and the last says that the shard ended: a file cut short shows."""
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
        write(End(cases=count, seconds=seconds, durations=durations, problems=execution.problems))
    return path


@contextmanager
def _new_file(order: Order, least_attempt: int) -> Iterator[tuple[Path, int, Callable[[Line], None]]]:
    """Earlier results are never overwritten: running a shard again makes its next attempt."""
    stem = f"{order.job.id}.{order.shard.index}-of-"
    with _writing(order.out):
        order.out.mkdir(parents=True, exist_ok=True)
        numbers = (path.stem.rpartition("-")[2] for path in order.out.glob(f"{stem}*.attempt-*.jsonl"))
        attempt = max(
            itertools.chain([least_attempt], (int(number) + 1 for number in numbers if number.isdecimal()))
        )
        path = order.out / f"{stem}{order.shard.count}.attempt-{attempt}.jsonl"
        file = path.open("xb", buffering=0)

    def write(line: Line) -> None:
        record = {field.name: getattr(line, field.name) for field in fields(line)}
        if isinstance(line, CaseResult):
            record = {key: value for key, value in record.items() if value is not None}
        data = memoryview(f"{json.dumps(record)}\n".encode())
        with _writing(path):
            while data:
                data = data[file.write(data) :]

    with file:
        yield path, attempt, write


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        help = "make room, or choose another folder with --out"
        raise CannotRun(f"cannot write results to {path}: {error.strerror}", help) from error
