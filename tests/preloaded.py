"""Runs the command and its torch workers in forks of one server, so that pytest imports torch once for them.

A command whose environment changes what an import does is started the ordinary way, as is one that
`ciflow(..., cold=True)` runs. So are the workers of a device that does not survive a fork.
"""

import atexit
import os
import pickle
import pkgutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, nullcontext
from functools import cache, partial
from pathlib import Path

from ciflow.kernels.backends import worker
from ciflow.kernels.processes import child, forking, shared_torch, watched

MODULES = [
    "torch._dynamo",
    "gguf",
    "onnx",
    "ciflow.cli.main",
    "ciflow.kernels.backends.torch.service",
    "ciflow.kernels.cases.oracle",
    "ciflow.kernels.numerics.derived",
    "ciflow.testing",
]
"""What the server imports, beside every command and kind of suite. A test module may add to it on import."""

_READ_ON_IMPORT = ("PYTHON", "TORCH", "HF_")


def can_serve(changed_variables):
    return sys.platform == "linux" and not any(name.startswith(_READ_ON_IMPORT) for name in changed_variables)


def run(args, cwd, env, timeout):
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        process = forking.Forked(_server(), "CIFLOW_PRELOADED")
        with process.stdin, process.stdout:
            _give_order(process, args=args, cwd=Path(cwd).absolute(), env=env, stdout=stdout, stderr=stderr)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, status, stdout.read_text(), stderr.read_text())


@cache
def _server():
    """It also gets our end of its socket, through which the commands ask for their workers."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    command = [sys.executable, "-P", "-X", "faulthandler", __file__, str(ours.fileno()), *MODULES]
    env = {"OMP_NUM_THREADS": "1", **shared_torch.torch_environment()}
    env = {name: value for name, value in env.items() if not name.startswith(("GITHUB_", "CIFLOW_"))}
    stack = ExitStack()
    atexit.register(stack.close)
    with theirs:
        streams = {"stdin": theirs, "stdout": subprocess.DEVNULL, "pass_fds": [ours.fileno()]}
        stack.enter_context(child(command, env=env, **streams))
    return ours


def _give_order(process, **order):
    data = pickle.dumps(order)
    process.stdin.write(len(data).to_bytes(4) + data)
    process.stdin.flush()


def _take_order():
    """Without a buffer, since a worker's requests follow."""
    size, data = int.from_bytes(os.read(0, 4)), b""
    while len(data) < size:
        data += os.read(0, size - len(data))
    return pickle.loads(data)


def _redirect(number, path, flags=os.O_WRONLY | os.O_CREAT | os.O_APPEND):
    opened = os.open(path, flags)
    os.dup2(opened, number)
    os.close(opened)


def _in_fork(server):
    order = _take_order()
    _redirect(2, order["stderr"])
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    tempfile.tempdir = None
    try:
        if "args" in order:
            _run_command(order, server)
        else:
            server.close()
            sys.argv = [worker.__file__]
            worker.answer_requests()
    except SystemExit as end:
        if not isinstance(end.code, int | None):
            raise
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(end.code or 0)  # unloading torch takes longer than most commands


def _run_command(order, server):
    from ciflow.cli.main import main

    _redirect(0, os.devnull, os.O_RDONLY)
    _redirect(1, order["stdout"])
    _fork_workers_from(server, order["stderr"])
    sys.argv = ["ciflow", *order["args"]]
    sys.path.insert(0, str(Path.cwd()))
    main()


def _fork_workers_from(server, stderr):
    unchanged, spawn = shared_torch.torch_environment().items(), worker.Worker.spawn

    def fork(env, mark):
        process = forking.Forked(server, mark)
        _give_order(process, cwd=Path.cwd(), env={**env, mark: "1"}, stderr=stderr)
        return process

    def spawn_or_fork(self):
        if self.may_fork and can_serve(name for name, _ in self.env.items() - unchanged):
            return watched(partial(fork, self.env), "a worker")
        self.may_fork = False
        return spawn(self)

    worker.Worker.spawn = spawn_or_fork
    shared_torch.fork_server = lambda command, env: nullcontext()


def _serve(descriptor, *modules):
    from ciflow import suites
    from ciflow.cli import commands

    server = socket.socket(fileno=int(descriptor))
    server.set_inheritable(False)
    modules = [
        *modules,
        *(one.name for one in pkgutil.iter_modules(commands.__path__, "ciflow.cli.commands.")),
    ]
    for kind in pkgutil.iter_modules(suites.__path__, "ciflow.suites."):
        if kind.ispkg:
            modules.append(f"{kind.name}.run")
    forking.serve(modules, partial(_in_fork, server))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
