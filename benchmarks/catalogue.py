"""What the whole catalogue costs in f32: time, and the peak memory of the command with all its children.

python benchmarks/catalogue.py [BACKEND] [DEPTH]
"""

import contextlib
import subprocess
import sys
import tempfile
import time

import psutil


def memory_of(process: psutil.Process) -> int:
    """Proportional set size, which counts once the pages that a browser's processes share."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def measure(backend: str, depth: str) -> str:
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        command = [
            sys.executable,
            "-m",
            "ciflow",
            "run",
            "--backend",
            backend,
            "--depth",
            depth,
            "--out",
            out,
        ]
        began, peak = time.monotonic(), 0
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            peak = max(peak, memory_of(process))
            time.sleep(0.2)
        seconds = time.monotonic() - began
        log.seek(0)
        verdict = log.read() if process.returncode else log.readlines()[-1]
    return f"{backend:9} {depth:6} {seconds:5.0f} s {peak / 2**30:5.2f} GiB  {verdict.strip()}"


if __name__ == "__main__":
    for backend in sys.argv[1:2] or ["chromium", "wgpu", "torch"]:
        for depth in sys.argv[2:3] or ["smoke", "full"]:
            print(measure(backend, depth), flush=True)
