"""Where the torch worker starts: torch reads some settings as it loads."""

import os
from collections.abc import Callable, Iterator, Sequence

from ciflow.backends.host import Adapter, HostLost, Target
from ciflow.numerics.calls import Outcome, Task

ENVIRONMENT = {
    "PYTORCH_ENABLE_MPS_FALLBACK": "0",
    "PYTORCH_ENABLE_XPU_FALLBACK": "0",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",
    "KINETO_LOG_LEVEL": "6",  # the profiler that watches for fallbacks would print two lines a case
}


def serve(target: Target) -> tuple[Adapter, Callable[[Sequence[Task]], Iterator[Outcome | HostLost]]]:
    os.environ.update(ENVIRONMENT)
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # idle threads would spin on the judge's core
    from ciflow.backends.torch.service import Service

    service = Service(target)
    return service.adapter, service.work
