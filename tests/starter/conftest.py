import shutil
import sys

import pytest

from tests.render.projects import Project, run
from tests.starter.installing import PIP
from tests.support import REPO


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a repo")


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    copy = Project(tmp_path_factory.mktemp("source"))
    for folder in ("ciflow", "docs"):
        shutil.copytree(REPO / folder, copy.root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore", ".pre-commit-hooks.yaml"):
        shutil.copy(REPO / name, copy.root)
    copy.commit()
    return copy


@pytest.fixture(scope="session")
def wheel(source, tmp_path_factory):
    """By way of an sdist, as a release is built."""
    out = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", out, cwd=source.root, check=True)
    options = ("--no-deps", "--no-build-isolation", "--no-cache-dir", *out.glob("*.tar.gz"))
    run(sys.executable, *PIP, "wheel", *options, cwd=out, check=True)
    return next(out.glob("*.whl"))
