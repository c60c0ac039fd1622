"""ciflow as its users get it: built, installed outside this checkout, and used in another repository."""

import json
import shutil
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest

from ciflow.matrix.schema import matrix_schema
from tests.render.projects import Project, run
from tests.support import REPO, ciflow, verdicts

PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    copy = Project(tmp_path_factory.mktemp("source"))
    for folder in ("ciflow", "docs"):
        shutil.copytree(REPO / folder, copy.root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore", ".pre-commit-hooks.yaml"):
        shutil.copy(REPO / name, copy.root)
    copy.commit()
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """By way of an sdist, as a release is built."""
    out = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", out, cwd=source.root, check=True)
    options = ("--no-deps", "--no-build-isolation", "--no-cache-dir", *out.glob("*.tar.gz"))
    run(sys.executable, *PIP, "wheel", *options, cwd=out, check=True)
    return next(out.glob("*.whl"))


def install(requirement, venv):
    """Borrows this environment's packages. The .pth file that leads to the checkout is not followed."""
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=venv.parent, check=True)
    (packages,) = venv.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert "ModuleNotFoundError" in run(venv / "bin/python", "-c", "import ciflow.cli", cwd=venv).stderr
    options = ("--no-deps", "--no-build-isolation", "--no-cache-dir", "--ignore-installed", "--no-compile")
    run(venv / "bin/python", *PIP, "install", *options, requirement, cwd=venv, check=True)
    found = run(venv / "bin/python", "-c", "import ciflow; print(ciflow.__file__)", cwd=venv, check=True)
    assert Path(found.stdout.strip()).is_relative_to(packages)


def test_the_wheel_holds_every_file_of_the_package(source, wheel):
    package = {name for name in source.files() if name.startswith("ciflow/")}
    assert package - set(zipfile.ZipFile(wheel).namelist()) == set()


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_init_render_and_a_browser_shard(source, wheel, project, tmp_path, way):
    commit, venv = source.git("rev-parse", "HEAD"), tmp_path / "venv"
    install(wheel if way == "wheel" else f"git+{source.root.as_uri()}", venv)

    def installed(*command):
        script = 'PATH=$0/bin:$PATH; unset PYTHONPATH; exec "$@"'
        return run("bash", "-c", script, venv, *command, cwd=project.root, check=True)

    project.write("package.json", "{}")
    assert "CI cannot reach" in installed("ciflow", "init").stderr
    origin = wheel.as_uri() if way == "wheel" else f"git+{source.root.as_uri()}@{commit}"
    assert tomllib.loads(project.read("matrix.toml"))["project"]["ciflow"] == origin
    assert json.loads(project.read("matrix.schema.json")) == json.loads(json.dumps(matrix_schema()))
    if way == "git":  # so that one of the two runs the packaged kernels
        project.write(
            "matrix.toml", project.read("matrix.toml").replace("kernel-tests/adapter.mjs", "builtin")
        )
    installed("ciflow", "render")
    if way == "wheel":  # pip takes the source as `init` wrote it
        installed("env", "PIP_NO_DEPS=1", ".ci/install.sh")
    installed(".ci/test.sh", "sample-js.linux.chromium", "1/1")
    assert {line["status"] for line in verdicts(project.root / "ciflow-results").values()} == {"pass"}
    installed("ciflow", "report", "ciflow-results", "--flow", "kernels")


def test_the_pre_commit_hook_stops_a_stale_render(source, project, tmp_path):
    """pre-commit installs ciflow without the extra `run`, in an environment that borrows nothing."""
    hooks = [{"id": "ciflow-render-check"}]
    repository = {"repo": str(source.root), "rev": source.git("rev-parse", "HEAD"), "hooks": hooks}
    project.write(".pre-commit-config.yaml", json.dumps({"repos": [repository]}))
    for command in ("init", "render"):
        assert ciflow(command, cwd=project.root).returncode == 0
    project.commit()
    env = {"PRE_COMMIT_HOME": str(tmp_path / "hooks"), "PIP_NO_COMPILE": "0"}
    assert "Passed" in run("pre-commit", "run", cwd=project.root, env=env, check=True).stdout

    project.write("matrix.toml", project.read("matrix.toml").replace('["main"]', '["next"]'))
    project.git("add", "matrix.toml")
    done = run("pre-commit", "run", cwd=project.root, env=env)
    assert (done.returncode, "run `ciflow render`" in done.stdout) == (1, True), done.stdout
