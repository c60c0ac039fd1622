"""Where and how an image, build or test job runs."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Literal

from ciflow.ci.matrix.machine import Machine
from ciflow.ci.matrix.runners import RunnerLabels, is_hosted, job_limit_minutes, runs_on
from ciflow.ci.matrix.stage import DEFAULT_TIMEOUT_MINUTES, Stage
from ciflow.core.platforms import OS, Gpu
from ciflow.core.tiers import MODEL_CACHE
from ciflow.core.units import BOUND_CACHE

SETUP_MINUTES = 90

_NODE_PROGRAMS = frozenset({"bun", "cd", "corepack", "node", "npm", "npx", "pnpm", "yarn"})
_CACHES = {OS.LINUX: "~/.cache", OS.MACOS: "~/Library/Caches", OS.WINDOWS: "~/AppData/Local"}


def runs_only_node(script: str) -> bool:
    """Whether each command starts Node.js or one of its package managers. When in doubt, it does not."""
    commands = (command.split() for command in re.split(r"[\n;&|(`]", script))
    return "python" not in script and all(words[0] in _NODE_PROGRAMS for words in commands if words)


@dataclass(frozen=True, kw_only=True)
class JobSettings:
    stage: Literal["image", "build", "test"]
    name: str
    """MACHINE, BUILD.MACHINE or SUITE.MACHINE."""
    machine_name: str
    machine: Machine
    runner: RunnerLabels
    tables: tuple[Stage, ...] = ()
    """The machine, then the suite or build, whose settings win."""
    build_name: str = ""
    """In a build job: its table under [builds]."""
    build: "JobSettings | None" = None
    """In a test job: the build whose outputs it downloads."""
    downloads: tuple[str, ...] = ()
    suite_caches_bounds: bool = False
    matrix_keys: tuple[str, ...] = ()
    """The keys of its matrix, if it is a build or has steps of the user's that can read them."""
    needs_python: bool = True
    has_browser: bool = False

    @property
    def is_hosted(self) -> bool:
        return is_hosted(self.runner)

    @property
    def python_source(self) -> Literal["setup-python", "uv", "runner"]:
        """actions/setup-python needs Ubuntu on Linux, and an administrator on macOS and Windows."""
        if self.machine.own_python and not self.machine.launcher:
            return "runner"
        return "setup-python" if self.is_hosted else "uv"

    @property
    def system(self) -> OS | None:
        """The runner's, if it is known. A phone's host, or a build's own runner, may have any."""
        if self.is_hosted:
            return next((os for os in _CACHES if self.runner[0].lower().startswith(os)), OS.LINUX)
        return self.machine.os if self.runner == self.machine.labels and not self.is_phone else None

    @property
    def may_be_windows(self) -> bool:
        return self.system in (OS.WINDOWS, None)

    @property
    def is_phone(self) -> bool:
        return self.machine.os in (OS.ANDROID, OS.IOS)

    @property
    def cached_folders(self) -> list[str]:
        """Where pip and Playwright keep downloads. A self-hosted runner keeps them on its own disk."""
        is_on_host = not (self.machine.docker or self.machine.launcher)
        if not (is_on_host and self.is_hosted and self.system and self.needs_python):
            return []
        tools = ("pip", "ms-playwright") if self.has_browser else ("pip",)
        return [f"{_CACHES[self.system]}/{tool}" for tool in tools]

    @property
    def build_has_matrix(self) -> bool:
        """If so, the plan says which of the build's artifacts to download."""
        return bool(self.build and self.build.matrix_keys)

    @property
    def runner_group(self) -> str | None:
        where = runs_on(self.runner)
        return where["group"] if isinstance(where, dict) else None

    @property
    def runner_labels(self) -> str | None:
        """Custom labels are in an expression, so that actionlint needs no list of them."""
        if self.is_hosted:
            return self.runner[0].lower()
        labels = self.runner[1:] if self.runner_group else self.runner
        text = json.dumps(labels, ensure_ascii=False).replace("${{", "\\u0024{{").replace("'", "''")
        return f"${{{{ fromJSON('{text}') }}}}" if labels else None

    @property
    def has_gpu(self) -> bool:
        is_here = self.runner == self.machine.labels and not self.machine.launcher
        return is_here and self.machine.gpu is not Gpu.SOFTWARE

    @property
    def needs_image_job(self) -> bool:
        return self.stage != "image" and self.machine.docker is not None and not self.machine.docker.image

    @property
    def env(self) -> dict[str, str]:
        by_upper_name = {
            name.upper(): (name, value) for table in self.tables for name, value in table.env.items()
        }
        return dict(sorted(by_upper_name.values()))

    @property
    def secrets(self) -> list[str]:
        return sorted({name for table in self.tables for name in table.secrets})

    @property
    def cache_key(self) -> str | None:
        """For the model checkpoints. None if there are none, or the user chose a folder for them."""
        if not (self.downloads and self._may_cache(MODEL_CACHE)):
            return None
        return f"ciflow-models-{hashlib.sha256(' '.join(self.downloads).encode()).hexdigest()[:16]}"

    @property
    def caches_bounds(self) -> bool:
        return self.suite_caches_bounds and self._may_cache(BOUND_CACHE)

    def _may_cache(self, variable: str) -> bool:
        """Not if the tests run on another machine, or the user has set the variable that names the folder."""
        return not self.machine.launcher and all(name.upper() != variable for name in self.env)

    @property
    def permissions(self) -> dict[str, str]:
        """Each with the reason that a reviewer would ask for."""
        permissions = {"contents": "read"}
        if self.machine.docker and self.machine.docker.host == "ghcr.io":
            permissions["packages"] = (
                "write # to push the image" if self.stage == "image" else "read # to pull the image"
            )
        asked = {scope: level for table in self.tables for scope, level in table.permissions.items()}
        return permissions | {
            scope: f"{level} # from `permissions` in the matrix file"
            for scope, level in sorted(asked.items())
        }

    @property
    def step_minutes(self) -> int:
        for table in reversed(self.tables):
            if table.timeout_minutes:
                return table.timeout_minutes
        return max((table.default_timeout_minutes for table in self.tables), default=DEFAULT_TIMEOUT_MINUTES)

    @property
    def job_minutes(self) -> int:
        return min(self.step_minutes + SETUP_MINUTES, job_limit_minutes(self.runner))
