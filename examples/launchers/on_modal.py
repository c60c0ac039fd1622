"""A machine's `launcher` that runs its arguments in a Modal Sandbox with a GPU. It has not been run.

It follows Modal's guide, https://modal.com/docs/guide/sandbox-spawn. Copy it to ci/on_modal.py.
"""

import os
import signal
import sys
import threading

import modal

app = modal.App.lookup("ci", create_if_missing=True)
image = modal.Image.debian_slim(python_version="3.12").apt_install("build-essential", "git")
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
sandbox = modal.Sandbox.create(app=app, image=image, gpu="L4", timeout=3600, idle_timeout=60)


def forward_input(stdin):
    while data := os.read(0, 1 << 20):
        stdin.write(data)
        stdin.drain()
    stdin.write_eof()
    stdin.drain()


try:
    process = sandbox.exec(*sys.argv[1:])
    threading.Thread(target=forward_input, args=[process.stdin], daemon=True).start()
    for text in process.stdout:
        print(text, end="", flush=True)
    print(process.stderr.read(), end="", file=sys.stderr)
    sys.exit(process.wait())
finally:
    sandbox.terminate()
