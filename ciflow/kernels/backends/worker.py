"""A Python child process that answers requests, and whose death or silence is noticed.

The child runs `serve(arguments)` of the named module, which returns a greeting and the function that answers.
If that is a generator, each of its items is a reply.
"""

import contextlib
import gc
import importlib
import io
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from types import GeneratorType
from typing import IO, Any

from ciflow.core.errors import CannotRun, CiflowError
from ciflow.kernels.backends.crashes import ProcessCrashed, summary_of
from ciflow.kernels.backends.host import FINISH_SECONDS, START_SECONDS, HostLost, HostSilent
from ciflow.kernels.backends.worker_output import WorkerOutput, print_into
from ciflow.kernels.processes import child, forking, uninterrupted
from ciflow.kernels.processes.forking import Forked, forked
from ciflow.kernels.processes.shared_torch import WORKER_COMMAND, torch_server

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_PIPE_CLOSED = object()
_EXIT_SECONDS = 5
_PIPE_BYTES, _BUFFER_BYTES = 1 << 20, 1 << 17
_SMALL_READ_BYTES = 1 << 15 if sys.platform == "linux" else 0
"""On other systems even a full pipe gives only a small read."""
_COALESCE_SECONDS = 0.001


class _Chunks(list[bytes]):
    """A file for pickle, which hands it large `bytes` as they are, where `dumps` would copy them."""

    def write(self, chunk: bytes | pickle.PickleBuffer) -> None:
        self.append(chunk if isinstance(chunk, bytes) else bytes(pickle.PickleBuffer(chunk).raw()))


class Worker:
    def __init__(
        self, module: str, torch_env: Mapping[str, str] | None = None, may_fork: bool = True
    ) -> None:
        """`torch_env` is the environment of a worker that imports torch."""
        self._module = module
        self.env = torch_env or os.environ
        self.may_fork = may_fork and torch_env is not None
        self._process: subprocess.Popen[bytes] | Forked | None = None
        self._running = contextlib.ExitStack()

    def start(self, arguments: Any) -> Any:
        self.launch(arguments)
        try:
            return self.receive(START_SECONDS)
        except HostLost as error:
            message = "\n".join(filter(None, [f"the backend did not start: {error}", summary_of(error)]))
            raise CannotRun(message, "its own output, above, may say why") from error

    def spawn(self) -> contextlib.AbstractContextManager[subprocess.Popen[bytes] | Forked]:
        if self.may_fork and (server := torch_server()):
            return forked(server, START_SECONDS)
        return child(WORKER_COMMAND, env=self.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def launch(self, arguments: Any) -> None:
        """Starts it without waiting. The first reply will be its greeting."""
        self._output = self._running.enter_context(contextlib.closing(WorkerOutput()))
        self._process = self._running.enter_context(self.spawn())
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for work, pipe, messages in (
            (_write_requests, self._process.stdin, self._requests),
            (_read_replies, self._process.stdout, self._replies),
        ):
            assert pipe
            _enlarge(pipe)
            threading.Thread(target=work, args=(pipe, messages), daemon=True).start()
        self.send(self._output.path)
        self.send((self._module, arguments))

    def send(self, request: Any) -> None:
        """It does not wait for a worker that is busy."""
        chunks = _Chunks()
        pickle.dump(request, chunks, pickle.HIGHEST_PROTOCOL)
        self._requests.put(chunks)

    def has_reply(self) -> bool:
        return not self._replies.empty()

    def receive(self, seconds: float | None) -> Any:
        assert self._process
        try:
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise HostSilent(seconds or 0) from None
        if reply is _PIPE_CLOSED:
            with contextlib.suppress(subprocess.TimeoutExpired):  # its pipe closes before it has ended
                self._process.wait(_EXIT_SECONDS)
            self._process.kill()
            raise self._crash(self._process.wait())
        if isinstance(reply, CiflowError | ModuleNotFoundError):
            raise reply
        return reply

    def finish(self) -> None:
        """Lets it exit as a program does, with its exit handlers and destructors. Raises HostLost."""
        assert self._process
        self._requests.put(None)
        with contextlib.suppress(subprocess.TimeoutExpired):
            if code := self._process.wait(FINISH_SECONDS):
                raise self._crash(code)

    def stop(self) -> None:
        with uninterrupted():
            process, self._process = self._process, None
            self._running.close()
            if process:
                self._requests.put(None)

    def _crash(self, code: int) -> ProcessCrashed:
        cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        return ProcessCrashed(f"the process crashed ({cause})", self._output.end())


def _enlarge(pipe: IO[bytes]) -> None:
    """A batch has megabytes, and each time that the pipe fills up, its reader must wait for the GIL."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _write_requests(stream: IO[bytes], requests: queue.SimpleQueue[_Chunks | None]) -> None:
    with contextlib.suppress(OSError), stream:  # `receive` says why the child is gone
        while chunks := requests.get():
            stream.writelines(chunks)
            stream.flush()
            del chunks


class _CoalescingReader(io.RawIOBase):
    """Sleeps after a small read, since waking up for each small reply costs more than the reply does."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._was_small = io.FileIO(pipe.fileno(), closefd=False), False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._was_small:
            time.sleep(_COALESCE_SECONDS)
        size = self._pipe.readinto(buffer) or 0
        self._was_small = size < min(len(buffer), _SMALL_READ_BYTES)
        return size


def _read_replies(pipe: IO[bytes], replies: queue.SimpleQueue[Any]) -> None:
    stream = io.BufferedReader(_CoalescingReader(pipe), _BUFFER_BYTES)
    with pipe, contextlib.suppress(Exception):  # a reply that cannot be unpickled counts as a crash
        while True:
            replies.put(pickle.load(stream))
    replies.put(_PIPE_CLOSED)


def _write(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def answer_requests() -> None:
    # The pipes move aside, so that the code under test can print and cannot read a request.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.suppress(EOFError, BrokenPipeError):
        print_into(pickle.load(requests))
        try:
            module, arguments = pickle.load(requests)
            greeting, answer = importlib.import_module(module).serve(arguments)
        except (CiflowError, ModuleNotFoundError) as error:
            _write(replies, error)
            return
        _write(replies, greeting)
        gc.freeze()  # what is loaded by now stays, and the collector need not walk it again
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        while True:
            answered = answer(pickle.load(requests))
            for reply in answered if isinstance(answered, GeneratorType) else [answered]:
                sys.stdout.flush()
                _write(replies, reply)
                del reply
            del answered
    if "triton" in sys.modules:
        gc.unfreeze()  # or its bindings list the frozen objects as leaks
    sys.exit()  # a forked child would otherwise skip what the code under test does at exit


if __name__ == "__main__":
    if sys.argv[1:]:
        forking.serve(sys.argv[1:], answer_requests)
    else:
        answer_requests()
