"""A Python child process that answers requests, and whose death or silence is noticed.

The child runs `serve(arguments)` of the named module, which returns a greeting and the function that answers.
If that is a generator, each of its items is a reply.
"""

import contextlib
import gc
import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from types import GeneratorType
from typing import IO, Any

from ciflow.backends.host import START_SECONDS, HostLost, HostSilent
from ciflow.processes import child, uninterrupted
from ciflow.spec.errors import CannotRun, CiflowError

_GONE = object()
_EXIT_SECONDS = 5
_BUFFER_BYTES = 1 << 16


class Worker:
    def __init__(self, module: str) -> None:
        self._module = module
        self._process: subprocess.Popen[bytes] | None = None
        self._running = contextlib.ExitStack()

    def start(self, arguments: Any) -> Any:
        # -P: a folder named torch or ciflow in the user's project must not shadow the installed one.
        command = [sys.executable, "-P", "-X", "faulthandler", "-m", __name__, self._module]
        self._process = self._running.enter_context(
            child(command, bufsize=_BUFFER_BYTES, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(self._process.stdout, self._replies), daemon=True).start()
        self.send(arguments)
        try:
            return self.receive(START_SECONDS)
        except HostLost as error:
            raise CannotRun(f"the backend did not start: {error}") from error

    def send(self, request: Any) -> None:
        assert self._process and self._process.stdin
        with contextlib.suppress(OSError):  # `receive` says why the child is gone
            _write(self._process.stdin, request)

    def receive(self, seconds: float) -> Any:
        assert self._process
        try:
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise HostSilent(seconds) from None
        if reply is _GONE:
            with contextlib.suppress(subprocess.TimeoutExpired):  # its pipe closes before it has ended
                self._process.wait(_EXIT_SECONDS)
            self._process.kill()
            code = self._process.wait()
            cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise HostLost(f"the process crashed ({cause})")
        if isinstance(reply, CiflowError | ModuleNotFoundError):
            raise reply
        return reply

    def stop(self) -> None:
        if process := self._process:
            with uninterrupted():
                self._process = None
                self._running.close()
            with contextlib.suppress(OSError):
                assert process.stdin
                process.stdin.close()


def _write(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _listen(stream: IO[bytes], replies: queue.SimpleQueue[Any]) -> None:
    with stream, contextlib.suppress(Exception):  # a reply that cannot be read ends the talk, as a crash does
        while True:
            replies.put(pickle.load(stream))
    replies.put(_GONE)


def _serve(module: str) -> None:
    # The pipes move aside, so that the code under test can print and cannot read a request.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        greeting, answer = importlib.import_module(module).serve(pickle.load(requests))
    except (CiflowError, ModuleNotFoundError) as error:
        _write(replies, error)
        return
    _write(replies, greeting)
    gc.freeze()  # what is loaded by now stays, and the collector need not walk it again
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            answered = answer(pickle.load(requests))
            for reply in answered if isinstance(answered, GeneratorType) else [answered]:
                sys.stdout.flush()
                _write(replies, reply)


if __name__ == "__main__":
    _serve(sys.argv[1])
