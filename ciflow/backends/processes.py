"""Starting other programs so that nothing of them outlives the run."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from ciflow.spec.errors import CannotRun

_DYING_SECONDS = 10
_OUTPUT_SHOWN = 600
_WARDEN = Path(__file__).with_name("warden.py")


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and SIGTERM until the block ends, so that a second one cannot cut cleaning short."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: held.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def kill_tree(process: subprocess.Popen[bytes]) -> None:
    """Ends a process that was started in a session of its own, with all that it started."""
    family: list[psutil.Process] = []
    if process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = psutil.Process(process.pid).children(recursive=True)
    if sys.platform != "win32":
        # A group also holds the children of a member that has died, and those born since the listing.
        groups = {process.pid}
        for member in family:
            with contextlib.suppress(OSError):
                groups.add(os.getpgid(member.pid))
        for group in groups - {os.getpgrp()}:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)
    process.kill()
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    process.wait()
    deadline = time.monotonic() + _DYING_SECONDS
    while any(map(_is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextlib.contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(prefix="ciflow-", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise no_room(error) from error
    with folder as name:
        yield Path(name)


def no_room(error: OSError) -> CannotRun:
    return CannotRun(f"cannot write temporary files: {error.strerror}", "make room, or set TMPDIR")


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


@contextlib.contextmanager
def running(command: Sequence[str], folder: Path, env: Mapping[str, str] | None = None) -> Iterator[Program]:
    """The program keeps its temporary files in `folder`. Ctrl-C does not reach it: ciflow ends it."""
    log = folder / "output.log"
    temporary = dict.fromkeys(["TMPDIR", "TMP", "TEMP"], str(folder))
    with contextlib.ExitStack() as stack:
        try:
            with uninterrupted(), log.open("wb") as output:
                process = subprocess.Popen(
                    [sys.executable, "-I", "-S", str(_WARDEN), str(folder), *command],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env={**os.environ, **temporary, **(env or {})},
                    start_new_session=True,
                )
                stack.enter_context(process)
                stack.callback(kill_tree, process)
        except OSError as error:
            raise no_room(error) from error
        yield Program(process, log)
