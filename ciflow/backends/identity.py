"""Holding the device that was found against the machine that was promised."""

import re
import sys

from ciflow.backends.host import Adapter
from ciflow.spec.errors import CannotRun
from ciflow.spec.platforms import DESKTOPS, OS, SYSTEMS, Gpu

# In order: a software adapter may name the company that wrote it.
_SIGNS = {
    Gpu.SOFTWARE: r"swiftshader|llvmpipe|lavapipe|softpipe|basic render|\bwarp\b",
    Gpu.NVIDIA: r"nvidia",
    Gpu.AMD: r"\bamd\b|radeon|\bradv\b",
    Gpu.INTEL: r"\bintel\b",
    Gpu.APPLE: r"\bapple\b",
    Gpu.QUALCOMM: r"qualcomm|adreno",
    Gpu.ARM: r"\barm\b|\bmali\b",
}


def gpu_named(description: str, *, fallback: bool) -> Gpu | None:
    """None if there is no description to go by."""
    if fallback:
        return Gpu.SOFTWARE
    known = (gpu for gpu, signs in _SIGNS.items() if re.search(signs, description, re.IGNORECASE))
    return next(known, Gpu.OTHER if description.strip() else None)


def check_system(promised: OS | None) -> None:
    """A phone is driven from a desktop of any kind."""
    if promised in DESKTOPS and SYSTEMS.find(sys.platform) is not promised:
        raise CannotRun(
            f"this job is for {promised}, and this machine runs {SYSTEMS.find(sys.platform) or sys.platform}",
            "to try its cases here, use `ciflow run --backend BACKEND`",
        )


def check_gpu(promised: Gpu | None, adapter: Adapter) -> None:
    if promised is not None and adapter.gpu is not promised:
        raise CannotRun(
            f"this job is for gpu {promised}, but it found {adapter.name} (gpu {adapter.gpu or 'unknown'})",
            "check the driver and, in a container, the device flags; or correct the machine's `gpu`",
        )
