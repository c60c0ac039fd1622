"""Runner labels, and which of them are GitHub's own."""

import re
from typing import Annotated

from ciflow.matrix.fields import NOT_EMPTY, Line, Many
from ciflow.spec.platforms import OS, Arch, Gpu

Runner = Annotated[Many[Line], NOT_EMPTY]

HOSTED = {
    (OS.LINUX, Arch.X86_64, Gpu.SOFTWARE): "ubuntu-24.04",
    (OS.LINUX, Arch.ARM64, Gpu.SOFTWARE): "ubuntu-24.04-arm",
    (OS.WINDOWS, Arch.X86_64, Gpu.SOFTWARE): "windows-2025",
    (OS.WINDOWS, Arch.ARM64, Gpu.SOFTWARE): "windows-11-arm",
    (OS.MACOS, Arch.ARM64, Gpu.APPLE): "macos-26",
    (OS.MACOS, Arch.ARM64, Gpu.SOFTWARE): "macos-26",
    (OS.MACOS, Arch.X86_64, Gpu.SOFTWARE): "macos-26-intel",
}

_HOSTED_LABEL = re.compile(r"(ubuntu|windows|macos)-(latest|[0-9.]+)(-(arm|intel|large|xlarge))?")


def is_hosted(runner: Runner) -> bool:
    """A label that an owner chose counts as self-hosted, which is the careful reading."""
    return len(runner) == 1 and _HOSTED_LABEL.fullmatch(runner[0].lower()) is not None


def is_hosted_intel_mac(runner: Runner) -> bool:
    return is_hosted(runner) and re.fullmatch(r"macos-.*-(intel|large)", runner[0].lower()) is not None
