"""From matrix.toml, through the generated script, to the merged report."""

import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support import ciflow, clean_environment

MATRIX = """\
version = 1
[project]
ciflow = "git+https://github.com/example/ciflow@v1"
[machines.linux]
os = "linux"
gpu = "software"
[suites.browser]
backends = ["chromium"]
library = "builtin"
ops = ["add", "softmax"]
dtypes = ["q8_0", "f16"]
[suites.device]
backends = ["torch"]
library = "kernels.py"
ops = ["gelu", "silu"]
shards = 2
[flows.pr]
suites = ["browser", "device"]
machines = ["linux"]
[[tolerance]]
op = "add"
dtype = "q8_0"
atol = 1e-3
rtol = 1e-3
"""

KERNELS = """\
import torch.nn.functional as F

def run(call):
    return [getattr(F, call.op)(*call.inputs, **{attrs})]
"""


@pytest.fixture
def project(tmp_path):
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    (tmp_path / "matrix.toml").write_text(MATRIX)
    return tmp_path


@pytest.mark.parametrize(
    ("attrs", "red_ops"),
    [("call.attrs", set()), ('{key: "tanh" for key in call.attrs}', {"gelu"})],
    ids=["right", "wrong"],
)
def test_a_wrong_kernel_turns_the_whole_path_red(project, attrs, red_ops):
    (project / "kernels.py").write_text(KERNELS.format(attrs=attrs))
    assert ciflow("render", cwd=project).returncode == 0
    for row in json.loads(ciflow("plan", "--flow", "pr", "--json", cwd=project).stdout)["jobs"]:
        command = [".ci/test.sh", row["id"], f"{row['shard']}/{row['shards']}"]
        done = subprocess.run(command, cwd=project, env=clean_environment(), capture_output=True, text=True)
        red = any(unit.partition("/")[0] in red_ops for unit in row["units"])
        assert done.returncode == red, done.stdout + done.stderr
    done = ciflow("report", "ciflow-results", "--flow", "pr", "--json", cwd=project)
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["missing"]) == (bool(red_ops), not red_ops, [])
    assert {line["op"] for line in report["failures"]} == red_ops


def test_no_browser_is_exit_3_with_the_remedy(project):
    done = ciflow(
        "run", "browser.linux.chromium", cwd=project, env={"CIFLOW_CHROMIUM": str(project / "none")}
    )
    assert done.returncode == 3
    assert "help: " in done.stderr
    assert "gave no verdict: CIFLOW_CHROMIUM is" in ciflow("report", cwd=project).stdout


def test_no_adapter_is_exit_3_with_the_remedy(project):
    none = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], str(project / "none.json"))
    done = ciflow("run", "--backend", "wgpu", "--op", "add", cwd=project, env=none)
    assert done.returncode == 3
    assert "mesa-vulkan-drivers" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run", "name a job"),
        ("run browser.linux.chromum", 'did you mean "browser.linux.chromium"'),
        ("run browser.linux.chromium --shard 0/2", "counted from 1"),
        ("run browser.linux.chromium --shard 1/99", "too few for 99 shards"),
        ("run browser.linux.chromium --dtype f32", "--dtype cannot be used"),
        ("run device.linux.torch", "kernels.py does not exist"),
        ("run --backend torch --op softmax --dtype i32", "no op that this suite selects"),
        ("run --backend wgpu --fixtures nowhere", "do not exist"),
        ("repro add/f32/size-56 --backend wgpu", "did you mean"),
        ("run --backend wgpu --out matrix.toml", "is a file"),
        ("report --flow rp", "unknown flow"),
        ("export --atol nan --out x", "finite"),
    ],
)
def test_bad_arguments_are_exit_2_and_write_nothing(project, arguments, words):
    done = ciflow(*arguments.split(), cwd=project)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert sorted(path.name for path in project.iterdir()) == [".git", "matrix.toml"]


def test_planning_rendering_and_reporting_need_no_extra(project, tmp_path_factory):
    blocked = tmp_path_factory.mktemp("blocked")
    for name in ("numpy", "onnx", "playwright", "psutil", "torch", "wgpu"):
        (blocked / f"{name}.py").write_text(f"raise ModuleNotFoundError('blocked', name={name!r})")
    env = {"PYTHONPATH": str(blocked)}
    (below := project / "src").mkdir()
    statuses = {
        "render": 0,
        "plan": 0,
        "ops": 0,
        "init --matrix ../new/matrix.toml": 0,
        "report --flow pr": 1,
    }
    for arguments, status in statuses.items():
        assert ciflow(*arguments.split(), cwd=below, env=env).returncode == status
    done = ciflow("run", "browser.linux.chromium", cwd=below, env=env)
    assert (done.returncode, "extra `run`" in done.stderr) == (3, True)


def test_a_terminal_gets_a_bar_and_a_log_plain_lines(project):
    arguments = ["run", "--backend", "wgpu", "--op", "neg"]
    logged = ciflow(*arguments, cwd=project).stdout
    assert "done, 0 red" in logged
    assert "\x1b" not in logged
    ours, theirs = pty.openpty()
    env = clean_environment(TERM="xterm-256color")
    with subprocess.Popen([sys.executable, "-m", "ciflow", *arguments], cwd=project, env=env, stdout=theirs):
        os.close(theirs)
        shown = b""
        while b"green" not in shown:
            shown += os.read(ours, 1 << 16)
    os.close(ours)
    assert "━" in shown.decode()
