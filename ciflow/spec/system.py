"""What this machine is, and whether its OS is the one that a job was promised."""

import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ciflow.spec.errors import CannotRun
from ciflow.spec.platforms import DESKTOPS, OS, SYSTEMS


def processor() -> str:
    """The model of this machine's processor, as closely as its OS tells."""
    with suppress(OSError, subprocess.CalledProcessError):
        if platform.system() == "Darwin":
            return subprocess.check_output(
                ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True
            ).strip()
        text = Path("/proc/cpuinfo").read_text(errors="replace")
        # ARM has numbers in place of a name.
        if names := re.findall(r"^(?:model name|CPU implementer|CPU part)\s*:(.+)", text, re.MULTILINE):
            return " ".join(" ".join(dict.fromkeys(names)).split())
    return platform.processor() or platform.machine()


def check_system(promised: OS | None) -> None:
    """A phone is driven from a desktop of any kind."""
    if promised in DESKTOPS and (found := SYSTEMS.find(sys.platform)) is not promised:
        help = (
            "`ciflow plan` lists the other jobs, and `ciflow run --backend BACKEND` runs cases on any machine"
        )
        raise CannotRun(f"this job is for {promised}, but this machine runs {found or sys.platform}", help)
