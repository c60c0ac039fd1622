"""A project's own tests do not start on a machine whose GPU is not there."""

import os
import sys

import pytest

from ciflow.suites.gpu_check.drivers import linux_gpus
from tests.backends.harness import script
from tests.own_tests.project import passing
from tests.support import result_lines

SKIPS = "import pytest\n@pytest.mark.skip(reason='needs CUDA')\ndef test_sum(): pass\n"


@pytest.fixture
def without_torch(project):
    """The suite's `env`, in which `python` has no packages and nvidia-smi answers if a file `gpu` exists."""
    (folder := project.folder / "bin").mkdir()
    script(folder / "python", f'exec "{sys.executable}" -S "$@"')
    script(folder / "nvidia-smi", "cat gpu")
    return f'env.PATH = "{folder}{os.pathsep}/usr/bin{os.pathsep}/bin"\n'


@pytest.mark.parametrize(("kind", "keys"), [("pytest", {}), ("command", {"run": "touch ran"})])
def test_a_torch_that_cannot_use_the_gpu_stops_the_job(project, kind, keys):
    project.write("test_it.py", "open('ran', 'w')\n" + SKIPS + passing("version"))
    project.suite(kind, gpu="nvidia", **keys)
    done = project.run(CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, "the tests' torch cannot use the device cuda" in done.stderr) == (3, True)
    assert not (project.folder / "ran").exists()
    assert "gave no verdict: this job is for gpu nvidia" in project.report().stdout


def test_without_torch_the_driver_is_asked(project, without_torch):
    project.suite("command", without_torch, gpu="nvidia", run="true")
    assert "this machine has none to use" in project.run().stderr
    project.write("gpu", "Tesla T4\n")
    assert project.run(CUDA_VISIBLE_DEVICES="").returncode == 3
    done = project.run()
    assert (done.returncode, "on NVIDIA Tesla T4" in done.stdout) == (0, True)
    assert result_lines(project.results)[2]["adapter"]["checked_by"] == "the driver"


def test_a_suites_own_check_replaces_both(project):
    project.suite("command", gpu="other", run="true", gpu_check="cat gpu")
    done = project.run()
    assert (done.returncode, "its `gpu_check` exited with status 1" in done.stderr) == (3, True)
    project.write("gpu", "Our NPU\nhealthy\n")
    done = project.run()
    assert (done.returncode, "shard on Our NPU," in done.stdout) == (0, True)


def test_a_gpu_that_a_container_only_sees_in_sys_does_not_count(tmp_path):
    for node, vendor in (("renderD128", "0x1002"), ("renderD129", "0x8086")):
        (device := tmp_path / "sys/class/drm" / node / "device").mkdir(parents=True)
        (device / "vendor").write_text(f"{vendor}\n")
    (tmp_path / "dev/dri").mkdir(parents=True)
    (tmp_path / "dev/dri/renderD129").touch()
    assert linux_gpus(tmp_path) == ["Intel at renderD129"]
