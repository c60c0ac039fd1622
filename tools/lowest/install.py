"""Makes a venv of ciflow and the lowest version of each dependency: `install.py FOLDER`.

torch is linked from this Python instead, since its lowest release on PyPI comes with gigabytes of CUDA.
"""

import subprocess
import sys
import sysconfig
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

REPO = Path(__file__).parents[2]
PYTEST = "pytest==7.0.0"  # docs/own-tests.md promises it


def pinned(text):
    """A resolver's own choice of the lowest would pass over a bound that cannot be installed."""
    requirement = Requirement(text)
    bounds = [clause.version for clause in requirement.specifier if clause.operator == ">="]
    if not bounds:
        sys.exit(f"error: {text} in pyproject.toml has no lower bound")
    return f"{requirement.name}=={bounds[0]}"


def main(folder):
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    pins = [pinned(text) for group in groups for text in group if Requirement(text).name != "torch"]
    print("The lowest versions:", *pins, PYTEST)
    torch = metadata.distribution("torch")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
    wanted = ["--editable", REPO, *pins, PYTEST, *torch.requires]
    subprocess.run([*uv, "pip", "install", "--python", folder / "bin/python", *wanted], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for name in {file.parts[0] for file in torch.files} - {".."}:
        (packages / name).symlink_to(torch.locate_file(name))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
