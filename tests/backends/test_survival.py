"""Hangs, crashes, signals and a full disk, with real browsers and processes."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from tests.backends.harness import (
    descendants,
    eventually,
    in_order,
    living,
    project,
    run,
    started,
    statuses,
)
from tests.support import ciflow, clean_environment


def test_hangs_and_a_lost_device_each_cost_one_case(tmp_path):
    flags = project(tmp_path, [1, 12, 2, 13, 3, 14, 4, 15, 5, 16, 6])
    done, lines = run(tmp_path, "chromium", *flags, "--case-timeout", 6)
    assert statuses(lines) == ["pass", "error"] * 5 + ["pass"]
    reasons = [line["reason"] for line in lines[1::2]]
    assert reasons[:3] == ["no answer within 6 seconds"] * 3
    assert reasons[3].startswith("the device was lost")
    assert reasons[4].startswith("WASM trapped")
    assert done.returncode == 1


def test_a_wgsl_kernel_that_never_returns_is_found_in_its_batch(tmp_path):
    flags = project(tmp_path, [1, 14, 2])
    (tmp_path / "neg.wgsl").write_text(
        "@group(0) @binding(0) var<storage> x: array<f32>;"
        "@group(0) @binding(1) var<storage, read_write> y: array<f32>;"
        "@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32)"
        "{ while (x[0] == 14) { y[i] = 1; } y[i] = -x[i]; }"
    )
    (tmp_path / "k.toml").write_text(
        '[[kernel]]\nop = "neg"\nfile = "neg.wgsl"\nbindings = { x = "input", y = "output" }\nworkgroups = 1'
    )
    _, lines = run(tmp_path, "chromium", *flags, "--library", "k.toml", "--case-timeout", 6)
    assert statuses(lines) == ["pass", "error", "pass"]


def test_a_segfault_in_a_python_adapter_costs_one_case(tmp_path):
    _, lines = run(tmp_path, "torch", *project(tmp_path, [1, 10, 2], "segfault.py"))
    assert statuses(lines) == ["pass", "error", "pass"]
    assert "SIGSEGV" in lines[1]["reason"]


def wait_for_results(folder, count):
    results = folder / "ciflow-results"
    eventually(lambda: sum(file.read_text().count("\n") for file in results.glob("*.jsonl")) > count)


@pytest.mark.parametrize("backend", ["chromium", "firefox"])
def test_a_killed_browser_costs_one_case(tmp_path, backend):
    flags = project(tmp_path, [1, 12, 2])
    with started(tmp_path, "run", "--backend", backend, *flags, "--case-timeout", "600") as process:
        wait_for_results(tmp_path, 1)
        next(child for child in descendants(process) if child.name().startswith(backend)).kill()
        assert process.wait(300) == 1
    before, killed, after = in_order(tmp_path)
    assert statuses([before, killed, after]) == ["pass", "error", "pass"]
    assert killed["reason"] == "the page crashed or the browser was closed"


@pytest.mark.parametrize(
    ("backend", "number"),
    [
        ("chromium", signal.SIGINT),
        ("chromium", signal.SIGKILL),
        ("firefox", signal.SIGTERM),
        ("torch", signal.SIGTERM),
    ],
)
def test_a_signal_keeps_the_results_and_leaves_nothing_behind(tmp_path, private_tmp, backend, number):
    kept = 128 if backend == "torch" else 1  # a Python adapter answers a batch at a time
    if backend == "torch":
        flags = project(tmp_path, [1] * kept + [12], "segfault.py")
    else:
        flags = project(tmp_path, [1, 13])
    arguments = ("run", "--backend", backend, *flags, "--case-timeout", "600")
    with started(tmp_path, *arguments, env={"TMPDIR": str(private_tmp)}) as process:
        wait_for_results(tmp_path, kept)
        eventually(
            (tmp_path / "hanging").exists if backend == "torch" else lambda: list(private_tmp.iterdir())
        )
        family = descendants(process)
        assert len(family) >= 2
        os.killpg(process.pid, number)
        assert process.wait(300) == (-number if number == signal.SIGKILL else 128 + number)
        if number == signal.SIGKILL:
            eventually(lambda: not living(family))
        assert living(family) == []
        assert "Traceback" not in process.stderr.read()
    assert list(private_tmp.glob("*" if backend != "torch" else "ciflow*")) == []
    assert statuses(in_order(tmp_path)) == ["pass"] * kept
    assert ciflow("report", "ciflow-results", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(
    ("backend", "most_bytes", "said"),
    [("wgpu", 12_000, "cannot write results to"), ("firefox", 400, "cannot write temporary files")],
)
def test_a_disk_that_takes_no_more_is_a_clear_error(tmp_path, private_tmp, backend, most_bytes, said):
    """A limit on the size of files fails a write as a full disk does, and needs no privilege."""
    project(tmp_path, range(1, 120))
    done = subprocess.run(
        [sys.executable, "-B", "-m", "ciflow", "run", "--backend", backend, "--fixtures", "cases.json"],
        cwd=tmp_path,
        env=clean_environment(
            TMPDIR=str(private_tmp), MESA_SHADER_CACHE_DISABLE="true", PYTHONDONTWRITEBYTECODE="1"
        ),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
    )
    assert done.returncode == 3, done.stderr
    assert said in done.stderr
    assert "Traceback" not in done.stderr
    assert list(private_tmp.iterdir()) == []
