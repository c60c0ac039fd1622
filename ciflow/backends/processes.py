"""Running a browser or its driver, with its output kept for an error message."""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ciflow.processes import child, no_room, scratch_folder, uninterrupted

__all__ = ["Program", "no_room", "running", "scratch_folder", "uninterrupted"]

_OUTPUT_SHOWN = 600


@dataclass(frozen=True)
class Program:
    process: subprocess.Popen[bytes]
    log: Path

    def failure(self) -> str | None:
        """Its last words, if it has ended badly."""
        if not (status := self.process.poll()):
            return None
        output = self.log.read_text(errors="replace").strip()[-_OUTPUT_SHOWN:]
        return output or f"it ended with status {status}"


@contextmanager
def running(command: Sequence[str], folder: Path, env: Mapping[str, str] | None = None) -> Iterator[Program]:
    """The program keeps its temporary files in `folder`, which goes with it."""
    log = folder / "output.log"
    variables = {**os.environ, **dict.fromkeys(["TMPDIR", "TMP", "TEMP"], str(folder)), **(env or {})}
    try:
        output = log.open("wb")
    except OSError as error:
        raise no_room(error) from error
    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
    with output, child(command, env=variables, grace_seconds=0, scratch=folder, **streams) as process:
        yield Program(process, log)
