"""Installing what a job or a build needs, on its runner or in its container."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from importlib import metadata
from pathlib import Path

from ciflow.ci.matrix.model import Matrix
from ciflow.ci.matrix.project import Project, is_url
from ciflow.ci.matrix.torch_wheels import torch_index
from ciflow.ci.plan.planner import Plan
from ciflow.ci.render.requirements import Requirements, build_requirements, job_requirements
from ciflow.ci.render.variables import TargetCombination, combination_of, venv_of
from ciflow.core.errors import CannotRun
from ciflow.core.versions import NIGHTLY, PYTHON, TORCH, TORCH_INDEX, for_pip
from ciflow.suites.environment import with_python_on_path
from ciflow.suites.python import python_on_path

WEBGPU_SCRIPT = Path(__file__).with_name("webgpu.sh")

_NOT_FOR_TESTING = ("onnx", "pcpp", "playwright", "wgpu", "wsproto")
"""The packages of the extra `run` that `ciflow.testing` does without."""
_BUILT_WITH_TORCH = ("torchaudio", "torchvision")
_OLDEST_NIGHTLY_DAYS = 30
_DOWNLOAD_BROWSER = "ciflow.kernels.backends.browser.launchers.pinned"
_PRINT_TORCH_VERSION = "import importlib.metadata as metadata; print(metadata.version('torch'))"
_FIND_TORCH = "import importlib.util as util, sys; sys.exit(not util.find_spec('torch'))"


@dataclass(frozen=True, kw_only=True)
class Pythons:
    ciflow: str
    """The one that runs ciflow."""
    tests: str
    """The one that gets torch and the packages of a `matrix`."""


def install_for(matrix: Matrix, plan: Plan, target: str, python: str) -> None:
    """`target` is a job's id, or `build:` and a build's. `python` is the one that ciflow is installed in."""
    combination = combination_of(matrix, plan, target)
    values = combination.variant.values
    if target.startswith("build:"):
        requirements = build_requirements(matrix.project, combination.machine, bool(values))
    else:
        requirements = job_requirements(matrix.project, combination.machine, plan.job(target))

    on_path = python_on_path() if requirements.tests_run == "path" else None
    pythons = Pythons(ciflow=python, tests=on_path or python)
    if PYTHON in values:
        pythons = replace(pythons, tests=_new_venv(python, values[PYTHON], venv_of(matrix, target)))
        requirements = replace(requirements, testing=False)
        if requirements.tests_run == "inside":
            pythons = replace(pythons, ciflow=pythons.tests)
            source = str(matrix.project.ciflow)
            _pip_install(
                pythons.ciflow,
                f"ciflow @ {source}" if is_url(source) else str(matrix.folder.absolute() / source),
            )

    packages = {name: f"{name}=={for_pip(values[name])}" for name in combination.packages}
    if values.keys() & {TORCH, TORCH_INDEX}:
        companions = [packages.pop(name) for name in _BUILT_WITH_TORCH if name in packages]
        _replace_torch(matrix, combination, pythons.tests, companions)
    install(requirements, matrix.project, pythons)
    if packages:  # last, since torch installs its own triton, for example
        _pip_install(pythons.tests, *packages.values())


def install(requirements: Requirements, project: Project, pythons: Pythons) -> None:
    # Asking pip for ciflow[run] would let it replace a torch that comes from a build or the image.
    if requirements.run_extra or requirements.testing:
        left_out = () if requirements.run_extra else _NOT_FOR_TESTING
        _pip_install(pythons.ciflow, *_extra("run", without=(TORCH, *left_out)).values())
    if requirements.torch_index is not None and not _has_torch(pythons.tests):
        torch = project.torch if isinstance(project.torch, str) else _extra("run")[TORCH]
        _pip_install(pythons.tests, *_index_options(requirements.torch_index), torch)
    if requirements.models:
        _pip_install(pythons.ciflow, *_extra("models").values())
    if requirements.pytest:
        _pip_install(pythons.tests, "pytest")
    if requirements.driver:
        _pip_install(pythons.ciflow, "selenium")  # it finds or fetches the WebDriver that fits the browser
    if requirements.vulkan:
        _webgpu(pythons.ciflow, "packages", *requirements.vulkan)
    if requirements.browser:
        _webgpu(pythons.ciflow, requirements.browser)
    if pinned := requirements.pinned_browser:  # after the usual browser, which brings the system's libraries
        _pip_install(pythons.ciflow, "selenium")
        _run(f"download {pinned}", pythons.ciflow, "-P", "-m", _DOWNLOAD_BROWSER, str(pinned))


def _extra(name: str, without: Collection[str] = ()) -> dict[str, str]:
    """The requirements of one of ciflow's extras, by the names of their packages."""
    pattern = re.compile(rf"(([\w-]+).*?)(?:; *| and )extra == .{name}.")
    matches = filter(None, map(pattern.fullmatch, metadata.requires("ciflow") or ()))
    return {match[2]: match[1] for match in matches if match[2] not in without}


def _new_venv(python: str, version: str, folder: Path) -> str:
    """Returns its Python. uv downloads that version if the machine lacks it."""
    _pip_install(python, "uv")
    options = ("--no-project", "--clear", "--seed", "--python", version)
    _run(f"create an environment with Python {version}", python, "-m", "uv", "venv", *options, str(folder))
    return str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


def _has_torch(python: str) -> bool:
    return subprocess.run([python, "-I", "-c", _FIND_TORCH]).returncode == 0


def _mirror_or(index: str) -> str:
    """CIFLOW_TORCH_INDEX names a mirror. Empty means pip's default index."""
    return os.environ.get("CIFLOW_TORCH_INDEX", index)


def _index_options(index: str) -> list[str]:
    return ["--index-url", _mirror_or(index)] if _mirror_or(index) else []


def _replace_torch(
    matrix: Matrix, combination: TargetCombination, python: str, companions: list[str]
) -> None:
    """Installs the torch of one combination, whatever the runner or the image has."""
    values = combination.variant.values
    version = values.get(TORCH, "")
    index = torch_index(
        matrix.project, combination.machine, on_device=combination.uses_torch_device, values=values
    )
    has_nightlies = "/nightly/" in _mirror_or(index)
    options = ["--force-reinstall"]
    if version == NIGHTLY or has_nightlies:
        options += ["--pre", "--no-cache-dir"]  # pip never empties its cache, and each night adds gigabytes
    _pip_install(
        python, *options, *_index_options(index), _torch_requirement(matrix.project, version), *companions
    )
    if version == NIGHTLY and has_nightlies:
        _check_nightly(python, _mirror_or(index))


def _torch_requirement(project: Project, version: str) -> str:
    if version == NIGHTLY:
        return TORCH
    if version:
        return f"{TORCH}=={for_pip(version)}"
    return project.torch if isinstance(project.torch, str) else TORCH


def _check_nightly(python: str, index: str) -> None:
    """PyTorch stops updating the index of an old CUDA or ROCm, but leaves its last nightly build there."""
    printed = subprocess.run([python, "-I", "-c", _PRINT_TORCH_VERSION], stdout=subprocess.PIPE, text=True)
    version = printed.stdout.strip()
    built = re.search(r"\.dev([0-9]{8})", version)
    if built and built[1] < f"{date.today() - timedelta(_OLDEST_NIGHTLY_DAYS):%Y%m%d}":
        raise CannotRun(
            f"the newest nightly torch on {index} is {version}, over {_OLDEST_NIGHTLY_DAYS} days old",
            "set torch_index to an index that pytorch.org lists for its nightly builds",
        )


def _pip_install(python: str, *arguments: str) -> None:
    quiet = ("--disable-pip-version-check", "--progress-bar", "off")
    _run(f"run pip install {' '.join(arguments)}", python, "-m", "pip", "install", *quiet, *arguments)


def _webgpu(python: str, *arguments: str) -> None:
    environment = with_python_on_path(dict(os.environ), python)
    script = (shutil.which("bash") or "bash", WEBGPU_SCRIPT.as_posix())
    _run(f"install {' '.join(arguments)}", *script, *arguments, environment=environment)


def _run(purpose: str, *command: str, environment: Mapping[str, str] | None = None) -> None:
    try:
        status = subprocess.run(command, env=environment).returncode
    except OSError as error:
        raise CannotRun(f"could not {purpose}: {command[0]}: {error.strerror}") from error
    if status:
        raise CannotRun(f"could not {purpose}", "see the output above")
