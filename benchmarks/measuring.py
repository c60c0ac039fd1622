"""The time and the memory of a whole command, with all its children."""

import contextlib
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    gibibytes: float
    """The peak; 0 unless it was asked for."""
    last_line: str


def memory_of(process: psutil.Process) -> int:
    """Proportional set size, which counts once the pages that a browser's processes share."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def measure(*arguments: object, memory: bool = False, env: dict[str, str] | None = None) -> Measured:
    """Of Python with these arguments, which must succeed unless only its memory is wanted."""
    with tempfile.TemporaryFile("w+") as log:
        began, peak = time.monotonic(), 0
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)], stdout=log, stderr=subprocess.STDOUT, env=env
        )
        while memory and process.poll() is None:
            peak = max(peak, memory_of(process))
            time.sleep(0.2)
        status, seconds = process.wait(), time.monotonic() - began
        log.seek(0)
        if status not in ((0, 1) if memory else (0,)):
            sys.exit(log.read()[-4000:])
        return Measured(seconds, peak / 2**30, log.readlines()[-1].strip())


def measure_ciflow(*arguments: object, memory: bool = False) -> Measured:
    with tempfile.TemporaryDirectory() as out:
        return measure("-m", "ciflow", *arguments, "--out", out, memory=memory)
