"""Children that start with torch loaded: they are forked from one server, which has done nothing but load it.

multiprocessing's own fork server would put the working directory on the path and import the main module anew,
and lives as long as the interpreter, whatever variables a job has set by then.
"""

import gc
import importlib
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from ciflow.core.errors import CannotRun
from ciflow.kernels.processes import child, watched

_NUMBER_BYTES = 4

_kept: list[socket.socket] = []


class Forked:
    """A child of the fork server, with as much of the interface of Popen as a worker needs."""

    def __init__(self, server: socket.socket, mark: str) -> None:
        requests, stdin = os.pipe()
        stdout, replies = os.pipe()
        self._status_pipe, status = os.pipe()
        self.stdin, self.stdout = os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb")
        self.returncode: int | None = None
        try:
            socket.send_fds(server, [mark.encode()], [requests, replies, status])
        finally:
            for end in (requests, replies, status):
                os.close(end)
        if (pid := self._read_number()) is None:
            os.close(self._status_pipe)
            raise OSError(0, "`import torch` crashed its process; check that torch is installed correctly")
        self.pid = pid

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not select.select([self._status_pipe], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("a worker", timeout or 0)
            status = self._read_number()
            self.returncode = -signal.SIGKILL if status is None else status
            os.close(self._status_pipe)
        return self.returncode

    def kill(self) -> None:
        try:
            self.wait(0)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def _read_number(self) -> int | None:
        data = os.read(self._status_pipe, _NUMBER_BYTES)
        return int.from_bytes(data, signed=True) if data else None


@contextmanager
def fork_server(command: Sequence[str], env: Mapping[str, str]) -> Iterator[socket.socket]:
    """`command` must call `serve`. It is not started if this process has inherited a server."""
    if _kept:
        yield _kept[0]
        return
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, child(command, env=env, stdin=theirs):
        theirs.close()
        yield ours


def keep_server(main: Callable[[], None]) -> None:
    """Forks this process into a server, which its later forks use in place of starting their own."""
    _kept.append(fork_into_server(main))


def fork_into_server(main: Callable[[], None]) -> socket.socket:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not os.fork():
        ours.close()
        os.dup2(theirs.fileno(), 0)
        theirs.close()
        serve((), main)
        os._exit(0)
    theirs.close()
    return ours


def load(modules: Sequence[str]) -> None:
    gc.disable()
    for name in modules:
        with suppress(Exception):  # a child meets the same error, and reports it
            importlib.import_module(name)
    gc.freeze()  # or each child's collector would walk it all, and so copy it
    gc.enable()


def forked(server: socket.socket, seconds: float) -> AbstractContextManager[Forked]:
    """Like `child`. It first waits until the server has imported its modules, while Ctrl-C still works."""
    if not select.select([server], [], [], seconds)[0]:
        raise CannotRun(
            f"`import torch` took more than {seconds:g} seconds", "check that it works on this machine"
        )
    return watched(lambda mark: Forked(server, mark), "a worker")


def serve(modules: Sequence[str], main: Callable[[], None]) -> None:
    """Loads the modules, and runs `main` in a new process for each request on standard input."""
    load(modules)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    with suppress(ConnectionError):
        requests.send(b"ready")  # nobody reads it, so every later `select` sees it
    while True:
        mark, pipes = _next_request(requests)
        if not mark:
            return
        if not os.fork():
            requests.close()
            _fork_and_report(mark.decode(), *pipes)
            main()
            sys.stdout.flush()
            os._exit(0)
        for pipe in pipes:
            os.close(pipe)


def _next_request(requests: socket.socket) -> tuple[bytes, list[int]]:
    try:
        return socket.recv_fds(requests, 256, 3)[:2]
    except ConnectionError:  # ciflow has ended
        return b"", []


def _fork_and_report(mark: str, stdin: int, stdout: int, status_pipe: int) -> None:
    """Returns only in the child. The parent writes the child's pid and then its exit status to the pipe."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        os.setsid()
        os.environ[mark] = "1"
        os.dup2(stdin, 0)
        os.dup2(stdout, 1)
    os.close(stdin)
    os.close(stdout)
    if not pid:
        os.close(status_pipe)
        return
    with suppress(OSError):
        os.write(status_pipe, pid.to_bytes(_NUMBER_BYTES, signed=True))
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.write(status_pipe, status.to_bytes(_NUMBER_BYTES, signed=True))
    os._exit(0)
