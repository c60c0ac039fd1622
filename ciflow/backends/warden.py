"""Runs a program for as long as standard input stays open: `warden.py FOLDER PROGRAM...`.

If ciflow is killed outright, this is what ends the browser and removes its folder. It imports nothing of
ciflow, so that it starts at once.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading


def main(folder: str, command: list[str]) -> int:
    try:
        program = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    orphaned = threading.Event()

    def end() -> None:
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/f", "/t", "/pid", str(program.pid)], capture_output=True)
        else:
            with contextlib.suppress(OSError):
                os.killpg(program.pid, signal.SIGKILL)

    def watch() -> None:
        os.read(0, 1)
        orphaned.set()
        end()

    threading.Thread(target=watch, daemon=True).start()
    status = program.wait()
    end()
    if orphaned.is_set():
        shutil.rmtree(folder, ignore_errors=True)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
