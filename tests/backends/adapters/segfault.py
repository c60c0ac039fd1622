"""Negates, unless the first number of its input names a way to die."""

import ctypes
import subprocess
import time
from pathlib import Path


def run(call):
    (x,) = call.inputs
    if x[0] == 10:
        ctypes.string_at(0)
    if x[0] == 12:
        subprocess.Popen(["sleep", "600"])
        Path("hanging").touch()
        time.sleep(600)
    return [-x]
