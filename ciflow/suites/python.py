"""The Python that a project's own tests run in, and whether it has the versions that the job promises."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ciflow.processes import ending, scratch_folder
from ciflow.runner.shard import ShardOptions
from ciflow.spec.errors import CannotRun
from ciflow.spec.versions import TORCH, TORCH_INDEX, VERSION_KEYS, broken_promise
from ciflow.suites.external import started

_SECONDS = 300
_OLDEST = (3, 10)


def named_python(text: str) -> str:
    """A program, or the folder of a virtual environment. Its link is not followed, as that would leave it."""
    places = [text, f"{text}/bin/python", f"{text}/Scripts/python.exe"]
    if (found := next(filter(None, map(shutil.which, map(os.path.expanduser, places))), None)) is None:
        raise CannotRun(f"there is no Python at {text}", "name its program, or its virtual environment")
    return str(Path(found).absolute())


def checked_versions(
    options: ShardOptions, environment: Mapping[str, str], python: str | None
) -> dict[str, str]:
    """Those of Python and pytest there, and of torch if the job promises one."""
    promised = options.job.variant.values
    if python is None:
        keep_promise(promised, {})
        return {}
    with scratch_folder() as folder:
        wanted = [TORCH] if promised.keys() & {TORCH, TORCH_INDEX} else []
        command = [python, str(Path(__file__).with_name("ask_versions.py")), str(folder / "answer"), *wanted]
        with started(command, options, environment) as process:
            try:
                status = process.wait(_SECONDS)
            except subprocess.TimeoutExpired:
                raise CannotRun(f"{python} did not say its versions within {_SECONDS} seconds") from None
        if not (folder / "answer").exists():
            raise CannotRun(f"{python} {ending(status)} when it was asked for its versions")
        versions: dict[str, str] = json.loads((folder / "answer").read_bytes())
    keep_promise(promised, versions)
    return versions


def check_age(versions: Mapping[str, str], python: str) -> None:
    if tuple(map(int, versions["python"].split(".")[:2])) < _OLDEST:
        raise CannotRun(f"{python} is Python {versions['python']}, and a pytest suite needs 3.10 or later")


def keep_promise(promised: Mapping[str, str], found: Mapping[str, str]) -> None:
    if broken := broken_promise(promised, found):
        help = "install.sh makes the job's environment, and test.sh uses it; or name your own with --python"
        raise CannotRun(broken, help)


def promises_versions(options: ShardOptions) -> bool:
    return not options.job.variant.values.keys().isdisjoint(VERSION_KEYS)
