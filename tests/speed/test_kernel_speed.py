"""Timing [[case]]s. Where a figure is asserted, the adapter's own clock gives it."""

import json
import math
import shutil
import subprocess
import sys
import textwrap
from unittest.mock import Mock, patch

import pytest

from ciflow.kernels.backends.host import Clock, HostLost, TimingSamples
from ciflow.kernels.processes import shared_torch
from ciflow.suites import runner
from ciflow.suites.ops.load import CpuMeter, CpuUse
from ciflow.suites.recording import Provenance, open_attempt, record_shard
from tests.report.results import ciflow_in_process, report_of
from tests.runner.in_process import RIGHT, InProcessHost, options_for, run_shard
from tests.support import REPO, ciflow, verdicts

MATRIX = """
[project]
ciflow = "."

[machines.box]
os = "linux"
gpu = "software"

[[case]]
name = "wide"
op = "{op}"
shapes = {shapes}

[suites.s]
library = "{library}"
backends = ["{backend}"]
ops = ["{op}"]
speed = true
{keys}

[flows.f]
suites = ["s"]
machines = ["box"]
on = ["label"]
"""
# Device events whose time only a call moves: by 2 ms, or by SLOW ms.
EVENTS = """
    import os, torch

    now = 0

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at = now

        def elapsed_time(self, other):
            return other.at - self.at

    def setup():
        torch.cpu.Event = Event

    def run(call):
        global now
        now += float(os.environ.get("SLOW", 2))
        return [torch.matmul(*call.inputs)]
"""
CASE = "matmul/f32/wide"
ONLY_LISTED = '[[skip]]\ncase = "!*/wide"\nreason = "only its speed matters here"\n'


def write(folder, library, backend, keys="", op="relu", shapes="[[64, 1024]]"):
    text = MATRIX.format(library=library, backend=backend, keys=keys, op=op, shapes=shapes)
    (folder / "matrix.toml").write_text(text + ONLY_LISTED)


def run(folder, backend, out, *flags, **env):
    done = ciflow("run", f"s.box.{backend}", "--out", out, *flags, cwd=folder, env=env)
    timed = [line for case, line in verdicts(folder / out).items() if "/wide" in case]
    return done, timed[0]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speed")
    write(folder, "adapter.py", "torch", op="matmul", shapes="[[10, 100], [100, 1000]]")
    (folder / "adapter.py").write_text(textwrap.dedent(EVENTS))
    first = run(folder, "torch", "first", "--seed", 7)
    assert ciflow("baseline", "first", cwd=folder).returncode == 0
    return folder, *first


def test_with_no_baseline_it_is_green_and_says_how_to_record_one(recorded):
    folder, done, line = recorded
    assert done.returncode == 0 and "the speed of 1 case was not checked" in done.stdout
    rates = {"gb_per_second": 0.222, "gflop_per_second": 1}
    row = {"latency_ms": 2, "spread": 0, "baseline_ms": None, "clock": "device events", **rates}
    assert (line["status"], line["detail"]) == ("pass", {"speed": [row]})
    stored = json.loads((folder / "ciflow-baselines.json").read_text())
    assert stored["jobs"]["s.box.torch"].keys() == {CASE}


def test_a_slower_kernel_is_red_and_so_is_its_repro(recorded):
    done, line = run(recorded[0], "torch", "slower", SLOW="2.6")
    assert done.returncode == 1 and "1.3 times the baseline's 2 ms, allowed 1.15" in line["reason"]
    again = ciflow(*line["repro"].split()[1:], cwd=recorded[0], env={"SLOW": "2.6"})
    assert again.returncode == 1 and "1.3 times" in again.stdout


class ClockedHost(InProcessHost):
    """A call takes `slow_ms` for the first `slow_calls`, and then 2 ms."""

    def __init__(self, source=RIGHT, slow_ms=2, slow_calls=math.inf):
        super().__init__(source)
        self.slow_ms, self.slow_calls, self.timed_calls = slow_ms, slow_calls, 0

    def time(self, task, adapter, request, seconds):
        if self.slow_ms is None:
            raise HostLost("the process crashed")
        calls, samples, _ = request
        self.timed_calls += calls * samples
        ms = self.slow_ms if self.timed_calls <= self.slow_calls else 2
        return TimingSamples(Clock.EVENTS, [calls * ms / 1000] * samples)


@pytest.fixture
def timed_on(recorded, tmp_path):
    """The result of the [[case]] against the recorded baseline, and the shard's problems."""

    def timed(host):
        shutil.copy(recorded[0] / "ciflow-baselines.json", tmp_path)
        listed = '[[case]]\nname = "wide"\nop = "matmul"\nshapes = [[10, 100], [100, 1000]]\n'
        run = run_shard(tmp_path, f'ops = "matmul"\nspeed = true\n{listed}{ONLY_LISTED}', host=host)
        [result] = [result for result in run.results if result.case == CASE]
        return result, run.execution.problems

    return timed


def test_a_slow_period_that_ends_before_the_second_measurement_is_green(timed_on):
    host = ClockedHost(slow_ms=3, slow_calls=600)
    result, _ = timed_on(host)
    [row] = result.detail["speed"]
    assert (result.status, result.tags, row["latency_ms"], row["baseline_ms"]) == ("pass", None, 2, 2)
    assert host.timed_calls > 600


class QueueingHost(ClockedHost):
    """Without its launch, a call takes 1 ms."""

    def time(self, task, adapter, request, seconds):
        if request.hides_launches:
            return TimingSamples(Clock.QUEUED, [request.calls / 1000] * request.samples)
        return super().time(task, adapter, request, seconds)


def test_a_baseline_that_includes_the_launches_is_still_compared_with_them(timed_on):
    result, _ = timed_on(QueueingHost(slow_ms=3))
    assert (result.status, result.detail["speed"][0]["clock"]) == ("fail", Clock.EVENTS)


def test_a_case_with_no_baseline_is_timed_without_its_launches(tmp_path):
    listed = '[[case]]\nname = "wide"\nop = "neg"\nshapes = [[10]]\n'
    run = run_shard(tmp_path, f'ops = "neg"\nspeed = true\n{listed}{ONLY_LISTED}', host=QueueingHost())
    [row] = run.results[-1].detail["speed"]
    assert (row["clock"], row["latency_ms"]) == (Clock.QUEUED, 1)


class SharedCpu(InProcessHost):
    """A call takes `cpu_ms` of CPU time, and longer while other programs take `load` of two cores."""

    def __init__(self, cpu_ms, load, waits_ms=0):
        super().__init__(RIGHT)
        self.cpu_ms, self.load, self.waits_ms, self.cpu, self.wall = cpu_ms, load, waits_ms, 0, 0

    def time(self, task, adapter, request, seconds):
        sample = request.calls * (self.cpu_ms / (1 - self.load) + self.waits_ms) / 1000
        self.cpu += request.samples * request.calls * self.cpu_ms / 1000 + 0.01  # and sending the inputs
        self.wall += request.samples * sample + 0.01
        return TimingSamples(Clock.WALL, [sample] * request.samples)

    def read(self):
        total = 2 * self.wall
        return CpuUse(self.cpu, 0, total * (1 - self.load) - self.cpu, total)


def run_on_shared_cpu(folder, host, keys=""):
    listed = '[[case]]\nname = "wide"\nop = "neg"\nshapes = [[10]]\n'
    options = options_for(folder, f'ops = "neg"\nspeed = true\n{keys}\n{listed}{ONLY_LISTED}', workers=1)
    attempt = open_attempt(options, Provenance(commit=None))
    with (
        patch.object(runner, "host_for", lambda target: host),
        patch.object(shared_torch, "SHARES_TORCH", False),
        patch.object(CpuMeter, "_read", lambda meter: host.read()),
    ):
        record_shard(attempt, (), Mock())
    return report_of(options.out)


@pytest.mark.parametrize(
    ("baseline_load", "host", "said"),
    [
        (0, SharedCpu(2, 0), "green"),
        (0, SharedCpu(2, 0, waits_ms=1), "1.5 times the baseline's 2 ms"),
        (0, SharedCpu(2, 0.5), "not fully checked"),
        (0, SharedCpu(2.6, 0.5), "2.6 ms of CPU time in the best of 40 tries: 1.3 times"),
        (0.5, SharedCpu(2, 0), "not fully checked"),
        (0.5, SharedCpu(2.6, 0), "2.6 ms of CPU time"),
    ],
)
def test_load_neither_blames_a_kernel_nor_hides_a_slower_one(tmp_path, baseline_load, host, said):
    run_on_shared_cpu(tmp_path, SharedCpu(2, baseline_load))
    recording = ciflow_in_process("baseline", "out", cwd=tmp_path)
    assert ("is not recorded, because other programs took" in recording.stderr) == bool(baseline_load)
    report = run_on_shared_cpu(tmp_path, host)
    reasons = [result.reason for _, result in report.with_status("fail")]
    [message] = [*reasons, *report.warnings] or [report.conclusion]
    assert said in message and report.ok == (not reasons)


def test_load_excuses_no_slow_kernel_without_a_cpu_time_to_compare(tmp_path):
    run_on_shared_cpu(tmp_path, SharedCpu(2, 0))
    ciflow_in_process("baseline", "out", cwd=tmp_path)
    path = tmp_path / "ciflow-baselines.json"
    path.write_text(path.read_text().replace("by CPU time", "by another clock"))
    [(_, result)] = run_on_shared_cpu(tmp_path, SharedCpu(10, 0.5)).with_status("fail")
    assert "10 times the baseline's 2 ms" in result.reason and "the machine was busy" in result.reason


def test_the_cpu_time_of_a_program_that_a_kernel_starts_is_the_kernels():
    """As when it compiles at every call. It must not pass for another program's load."""
    spin = "import time\nwhile time.process_time() < 0.2: pass"
    kernel = f"import subprocess; input(); subprocess.run({[sys.executable, '-c', spin]}); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-uc", kernel], **pipes) as process:
        meter = CpuMeter()
        process.stdin.write(b"\n")
        process.stdout.readline()
        used = meter.used()
        process.stdin.write(b"\n")
    assert used.children > 0.15


def test_a_wrong_result_is_not_timed(timed_on):
    host = ClockedHost("def run(call): return [call.inputs[0] @ call.inputs[1] + 1]")
    result, _ = timed_on(host)
    assert (result.status, "speed" in result.detail, host.timed_calls) == ("fail", False, 0)


def test_a_clock_that_stands_still_is_an_error(timed_on):
    result, problems = timed_on(ClockedHost(slow_ms=0))
    assert result.status == "error" and "vacuous check" in result.reason
    assert problems == [f"{CASE}: {result.reason}"]


def test_a_crash_while_timing_is_an_error(timed_on):
    result, _ = timed_on(ClockedHost(slow_ms=None))
    assert (result.status, result.reason) == (
        "error",
        "the case passed, but timing it failed: the process crashed",
    )


@pytest.mark.parametrize(
    ("library", "backend", "keys", "clock"),
    [
        ("builtin", "chromium", "", "timestamp queries"),
        ("builtin", "chromium", 'hide_features = ["timestamp-query"]', "the wall clock"),
        ("builtin", "wgpu", "", "timestamp queries"),
        ("builtin", "wgpu", 'hide_features = ["timestamp-query"]', "the wall clock"),
        ("builtin", "torch", "", "the wall clock"),
        ("adapter.mjs", "chromium", "", "timestamp queries"),
        ("node process.mjs", "process", "", "the wall clock"),
    ],
)
def test_each_backend_says_which_clock_it_used(tmp_path, library, backend, keys, clock):
    for name in ("adapter.mjs", "relu.wgsl", "process.mjs"):
        shutil.copy(REPO / "ciflow/ci/starter/samples" / name, tmp_path)
    write(tmp_path, library, backend, f"require_baseline = true\n{keys}")
    done, line = run(tmp_path, backend, "out")
    assert done.returncode == 1 and "has no baseline" in line["reason"]
    [row] = line["detail"]["speed"]
    assert row["clock"] == clock and "gflop_per_second" not in row
    assert row["gb_per_second"] * row["latency_ms"] == pytest.approx(0.524288, rel=0.01)


def test_a_program_s_own_seconds_count(tmp_path):
    sample = (REPO / "ciflow/ci/starter/samples/process.mjs").read_text()
    told = sample.replace("__metadata__: metadata", '__metadata__: { seconds: "0.004", ...metadata }')
    assert told != sample
    (tmp_path / "process.mjs").write_text(told)
    write(tmp_path, "node process.mjs", "process")
    [row] = run(tmp_path, "process", "out")[1]["detail"]["speed"]
    assert (row["clock"], row["latency_ms"]) == ("the adapter's seconds", 4)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('ops = ["relu"]', 'ops = ["abs"]', "no op of this suite has one"),
        ("speed = true", "slowdown = 1.5", "would do nothing without `speed`"),
        ("speed = true", "speed = true\nslowdown = 0.3", "to allow 25% more time, write 1.25"),
    ],
)
def test_a_key_that_could_not_work_is_refused(tmp_path, old, new, words):
    write(tmp_path, "builtin", "torch")
    path = tmp_path / "matrix.toml"
    path.write_text(path.read_text().replace(old, new))
    done = ciflow("plan", cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr
