"""The fault that the variable FAULT plants."""

import os
import subprocess
import sys
import time
from pathlib import Path

FAULT = os.environ.get("FAULT")


def strike():
    """Only once, so that the run goes on after it."""
    if FAULT not in ("crash", "hang") or Path("struck").exists():
        return
    if FAULT == "crash":
        Path("struck").touch()
        os._exit(7)
    subprocess.Popen([sys.executable, "-c", "import time; open('struck', 'w'); time.sleep(600)"])
    time.sleep(600)
