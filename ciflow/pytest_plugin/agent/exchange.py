"""The files through which `ciflow run` and the pytest process that it starts talk.

Files, since they outlast a process that dies, and since xdist's workers can reach them too.
"""

import json
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

_POLL_SECONDS = 0.02


@dataclass(frozen=True, kw_only=True)
class Assignment:
    keep_together: str | None = None
    only: list[str] | None = None
    """The tests to run, where an earlier process has found the share."""
    repeat: str | None = None
    """A test to run alone, but for those before it in its group."""


@dataclass(frozen=True, kw_only=True)
class Collected:
    tests: list[str]
    skipped: dict[str, str]
    """The files that pytest skipped as it imported them, with the reason."""
    groups: list[list[str]]
    """Each test is in one. Those of a group must run together, in order."""
    workers: int


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The answer to what was collected."""

    tests: list[str]
    lines: list[str]
    """For pytest's summary."""


@dataclass(frozen=True, kw_only=True)
class Started:
    test: str
    in_teardown: bool = False
    """Sent again with this once all that can still fail is the teardown."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    test: str
    status: str
    reason: str | None = None
    seconds: float = 0.0
    in_teardown: bool = False
    """Nothing had failed before the teardown."""


@dataclass(frozen=True, kw_only=True)
class Uncollectable:
    reason: str


@dataclass(frozen=True, kw_only=True)
class Finished:
    stopped: bool
    """As -x and --maxfail ask."""
    other_failures: bool
    """A plugin has failed the session, as a coverage threshold does."""


Event = Started | Outcome | Uncollectable | Finished
_EVENTS: dict[str, type[Event]] = {
    kind.__name__: kind for kind in (Started, Outcome, Uncollectable, Finished)
}


class Sender:
    """It holds its file and its encoder from the start, since a test may patch `open` or `json`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._encode = json.JSONEncoder().encode

    def send(self, event: Event) -> None:
        self._file.write(f"{self._encode([type(event).__name__, vars(event)])}\n".encode())
        self._file.flush()

    def close(self) -> None:
        self._file.close()


class Exchange:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._events = folder / "events"
        self._offset = 0

    def assign(self, assignment: Assignment) -> None:
        (self.folder / "assignment").write_text(json.dumps(asdict(assignment)))
        self._events.touch()

    def assignment(self) -> Assignment:
        return Assignment(**json.loads((self.folder / "assignment").read_bytes()))

    def announce(self, collected: Collected) -> Choice:
        """Each of xdist's workers does, so each has a file of its own. It waits for the answer."""
        self._put(f"{os.getpid()}.collected", vars(collected))
        while not (self.folder / "choice").exists():
            time.sleep(_POLL_SECONDS)
        return Choice(**json.loads((self.folder / "choice").read_bytes()))

    def collected(self) -> Collected | None:
        path = next(self.folder.glob("*.collected"), None)
        return None if path is None else Collected(**json.loads(path.read_bytes()))

    def answer(self, choice: Choice) -> None:
        self._put("choice", vars(choice))

    def _put(self, name: str, value: object) -> None:
        """The file appears whole."""
        (draft := self.folder / f"{name}.draft").write_text(json.dumps(value))
        draft.replace(self.folder / name)

    def sender(self) -> "Sender":
        return Sender(self._events.open("ab"))

    def receive(self) -> list[Event]:
        """Those that have arrived whole since the last call."""
        with self._events.open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        return [_EVENTS[kind](**fields) for kind, fields in map(json.loads, lines)]
