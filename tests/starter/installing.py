"""Installing ciflow outside this checkout."""

import sys
import sysconfig
from pathlib import Path

from tests.render.projects import run

PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")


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
