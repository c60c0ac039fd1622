"""The environment in which torch loads, and one import of it for all workers."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence

from ciflow.kernels.processes.forking import fork_server

SHARES_TORCH = sys.platform == "linux"
"""Whether workers share one import of torch. That takes a fork, which macOS's libraries do not survive."""

_TORCH_VARIABLES = {
    "PYTORCH_ENABLE_MPS_FALLBACK": "0",
    "PYTORCH_ENABLE_XPU_FALLBACK": "0",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",
    "KINETO_LOG_LEVEL": "6",  # the profiler that watches for fallbacks would print two lines a case
}
"""torch reads them as it loads."""

# -P: a folder named torch or ciflow in the user's project must not shadow the installed one.
WORKER_COMMAND = [sys.executable, "-P", "-X", "faulthandler", "-m", "ciflow.kernels.backends.worker"]

_servers: list[socket.socket] = []


def torch_environment(*, spins: bool = False) -> dict[str, str]:
    """With `spins`, idle OpenMP threads busy-wait as usual. Otherwise they sleep, and free their cores."""
    defaults = {} if spins else {"OMP_WAIT_POLICY": "PASSIVE"}
    return {**defaults, **os.environ, **_TORCH_VARIABLES}


@contextlib.contextmanager
def sharing_torch(env: Mapping[str, str], modules: Sequence[str]) -> Iterator[None]:
    """In this block, the workers that need torch load it once between them, and these modules too."""
    with contextlib.ExitStack() as stack:
        if SHARES_TORCH:
            _servers.append(stack.enter_context(fork_server([*WORKER_COMMAND, "torch", *modules], env)))
            stack.callback(_servers.pop)
        yield


def torch_server() -> socket.socket | None:
    """The fork server of the innermost `sharing_torch`."""
    return _servers[-1] if _servers else None
