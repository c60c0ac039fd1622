"""What GPUs this machine has, asked of its drivers and not of a browser."""

from collections.abc import Mapping, Sequence
from functools import cache

from ciflow.backends.host import Adapter
from ciflow.backends.worker import Worker
from ciflow.spec.errors import CannotRun


@cache
def host_adapters() -> Mapping[str, Sequence[Adapter]]:
    """By graphics API. Where the probe itself fails, nothing is known of any GPU."""
    worker = Worker("ciflow.backends.webgpu.enumeration")
    try:
        found: Mapping[str, Sequence[Adapter]] = worker.start(None)
    except (CannotRun, ModuleNotFoundError):
        return {}
    finally:
        worker.stop()
    return found
