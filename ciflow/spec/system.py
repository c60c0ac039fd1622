"""Holding this machine's OS against the one that a job was promised."""

import sys

from ciflow.spec.errors import CannotRun
from ciflow.spec.platforms import DESKTOPS, OS, SYSTEMS


def check_system(promised: OS | None) -> None:
    """A phone is driven from a desktop of any kind."""
    if promised in DESKTOPS and (found := SYSTEMS.find(sys.platform)) is not promised:
        help = (
            "`ciflow plan` lists the other jobs, and `ciflow run --backend BACKEND` runs cases on any machine"
        )
        raise CannotRun(f"this job is for {promised}, and this machine runs {found or sys.platform}", help)
