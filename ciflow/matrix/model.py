"""The whole of matrix.toml, and the combinations that its flows ask for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ciflow.matrix.build import Build
from ciflow.matrix.flow import Flow
from ciflow.matrix.machine import Machine
from ciflow.matrix.model_table import ModelTable
from ciflow.matrix.project import Project
from ciflow.matrix.source import Source
from ciflow.matrix.suites.base import Suite
from ciflow.spec.names import glob_matches
from ciflow.spec.platforms import Backend
from ciflow.spec.rules import Rules

VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Combination:
    """A suite on a machine and a backend: a job, unless it drops out."""

    suite: str
    machine: str
    backend: Backend | None
    obstacle: str | None

    @property
    def id(self) -> str:
        return ".".join(filter(None, (self.suite, self.machine, self.backend)))

    def dropped_from(self, flow: Flow) -> str | None:
        excluded = any(glob_matches(pattern, self.id) for pattern in flow.exclude)
        return self.obstacle or ("the flow excludes it" if excluded else None)


@dataclass(frozen=True, kw_only=True)
class Matrix:
    """Every mapping is sorted by name, and names are in lower case."""

    path: Path
    source: Source
    project: Project
    machines: Mapping[str, Machine]
    builds: Mapping[str, Build]
    models: Mapping[str, ModelTable]
    suites: Mapping[str, Suite]
    flows: Mapping[str, Flow]
    rules: Rules

    @property
    def folder(self) -> Path:
        return self.path.parent

    def combinations(self, flow: Flow) -> Iterator[Combination]:
        for suite_name in flow.suites:
            suite = self.suites[suite_name]
            for machine in flow.machines:
                for backend in suite.backend_choices():
                    obstacle = suite.obstacle(self.machines[machine], backend)
                    yield Combination(suite=suite_name, machine=machine, backend=backend, obstacle=obstacle)
