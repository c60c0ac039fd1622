"""`ciflow run --watch`: each kind of edit must change the verdict."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import chdir, closing, contextmanager
from dataclasses import replace

import psutil
import pytest

from ciflow.cli.options import open_plan
from ciflow.cli.running import job_options
from ciflow.cli.watching.files import Watcher
from tests.support import REPO, clean_environment, verdicts

MACHINE = """
[machines.box]
os = "linux"
gpu = "software"
[flows.pr]
suites = "kernels"
machines = "box"
"""
PATIENCE_SECONDS = 300


class Watch:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def output(self):
        """Of one run, up to when it waits again."""
        lines = []
        for line in self.process.stdout:
            if line.startswith("watching "):
                assert "Traceback" not in "".join(lines), "".join(lines)
                return "".join(lines)
            lines.append(line)
        pytest.fail("".join(lines))

    def edit(self, name, old, new):
        """As an editor that saves by renaming. The file keeps its time, as if saved twice in a second."""
        file, saved = self.folder / name, self.folder / f"{name}.tmp~"
        assert old in file.read_text()
        saved.write_text(file.read_text().replace(old, new))
        shutil.copystat(file, saved)
        saved.replace(file)
        return self.output()

    def browsers(self):
        children = psutil.Process(self.process.pid).children(recursive=True)
        return [one.pid for one in children if "chrom" in one.name() and "chrom" not in one.parent().name()]


@contextmanager
def watching(folder, *args):
    command = [sys.executable, "-m", "ciflow", "run", *args, "--watch"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = clean_environment(PYTHONDONTWRITEBYTECODE="")
    with subprocess.Popen(command, cwd=folder, env=environment, **streams) as process:
        timer = threading.Timer(PATIENCE_SECONDS, process.terminate)
        timer.start()
        try:
            yield Watch(process, folder)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            timer.cancel()
            process.send_signal(signal.SIGINT)
    _, alive = psutil.wait_procs(children, timeout=0)
    assert [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []


def is_green(output):
    verdict = output.splitlines()[-1]
    assert verdict.startswith(("green", "red")), output
    return verdict.startswith("green")


def test_python_edits_take_effect(tmp_path):
    suite = '[suites.kernels]\nbackends = "torch"\nlibrary = "adapter.py"\nops = "scale"\n'
    op = '[ops.scale]\nreference = "reference.py:scale"\nexamples = "reference.py:calls"\n'
    op += 'dtypes = ["f32", "bf16"]\n'
    (tmp_path / "matrix.toml").write_text(MACHINE + op + suite)
    calls = "import torch\ndef calls(dtype): yield 'small', (torch.randn(8, dtype=dtype),), {}\n"
    (tmp_path / "reference.py").write_text(f"{calls}def scale(x): return x * 2\n")
    (tmp_path / "adapter.py").write_text("import kernel\ndef run(call): return [kernel.scale(*call.args)]\n")
    (tmp_path / "kernel.py").write_text("def scale(x): return x * 2\n")
    with watching(tmp_path, "--op", "scale") as watch:
        assert is_green(watch.output())
        wrong = watch.edit("kernel.py", "* 2", "* 3")
        assert not is_green(wrong) and "\nfailing: scale/f32/small" in wrong
        broken = watch.edit("kernel.py", "* 3", "* (")
        assert "SyntaxError" in broken and "green" not in broken
        again = watch.edit("kernel.py", "* (", "* 4")
        assert again.index("still failing: scale/f32/small") < again.index("running")
        assert is_green(watch.edit("reference.py", "* 2", "* 4"))
        assert "matrix.toml:" in watch.edit("matrix.toml", '"torch"', '"troch"')
        assert is_green(watch.edit("matrix.toml", '"troch"', '"torch"\ndtypes = "bf16"'))
    assert list(verdicts(tmp_path / "ciflow-results")) == ["scale/bf16/small"]


@pytest.mark.parametrize(
    ("builds", "expected"),
    [(True, {"kernel.cu", "Makefile"}), (False, {"kernel.cu", "Makefile", "dist/lib.js", "build/made.h"})],
)
def test_what_a_run_writes_starts_no_other(tmp_path, builds, expected):
    suite = '[suites.kernels]\nbackends = "torch"\nlibrary = "builtin"\nbuild = "lib"\n'
    (tmp_path / "matrix.toml").write_text(f'{MACHINE}{suite}[builds.lib]\nrun = "make"\noutputs = "dist"')
    (tmp_path / ".gitignore").write_text("build")
    (tmp_path / "Makefile").touch()
    subprocess.run("git init -q && git add .", shell=True, cwd=tmp_path, check=True)
    names = [
        "Makefile",
        "dist/lib.js",
        "build/made.h",
        "out/a.json",
        "calls.log",
        ".kernel.cu.swp",
        "kernel.cu",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
    with chdir(tmp_path):
        matrix, plan = open_plan(None)
        options = replace(job_options(plan.job("kernels.box.torch"), matrix), out=tmp_path / "out")

    def changes(text):
        for name in names:
            (tmp_path / name).write_text(text if name == "kernel.cu" else "the same")
        found = set()
        while "kernel.cu" not in found:
            paths = watcher.changes(options, builds=builds, is_running=True)
            found |= {os.path.relpath(path, tmp_path) for path in paths}
        return found

    with closing(Watcher([tmp_path])) as watcher:
        assert changes("one") == expected
        (tmp_path / "Makefile").unlink()
        assert watcher.changes(options, builds=builds, is_running=True) == []
        assert changes("two") == {"kernel.cu"}


def test_shaders_kernel_lists_and_scripts_take_effect_in_one_browser(tmp_path):
    shutil.copytree(REPO / "examples/wgsl", tmp_path, dirs_exist_ok=True)
    suite = '[suites.kernels]\nbackends = "chromium"\nlibrary = "kernels.toml"\nops = "add"\n'
    (tmp_path / "matrix.toml").write_text(MACHINE + suite)
    shutil.copy(REPO / "benchmarks/watch_adapter.mjs", tmp_path / "library.mjs")
    (tmp_path / "adapter.mjs").write_text('export * from "./library.mjs";')
    with watching(tmp_path, "kernels.box.chromium") as watch:
        assert is_green(watch.output())
        browsers = watch.browsers()
        assert not is_green(watch.edit("add.wgsl", "+ params.alpha", "- params.alpha"))
        assert is_green(watch.edit("kernels.toml", 'alpha = "alpha"', 'alpha = "-alpha"'))
        assert is_green(watch.edit("matrix.toml", "kernels.toml", "adapter.mjs"))
        assert not is_green(watch.edit("library.mjs", "a[id.x] + ", "a[id.x] - "))
        assert browsers and watch.browsers() == browsers


def test_an_included_shader_takes_effect_on_wgpu(tmp_path):
    shutil.copytree(REPO / "examples/wgsl", tmp_path, dirs_exist_ok=True)
    (tmp_path / "add.wgsl").rename(tmp_path / "included.wgsl")
    (tmp_path / "add.wgsl").write_text('#include "included.wgsl"\n')
    with watching(tmp_path, "--backend", "wgpu", "--library", "kernels.toml", "--op", "add") as watch:
        assert is_green(watch.output())
        wrong = watch.edit("included.wgsl", "+ params.alpha", "- params.alpha")
        assert not is_green(wrong) and "\nfailing: add/f32/" in wrong
        assert is_green(watch.edit("included.wgsl", "- params.alpha", "+ params.alpha"))
