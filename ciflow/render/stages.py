"""The image, build and test stages: the reusable workflows, and each flow's calls to them."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from ciflow.matrix.machine import Machine
from ciflow.matrix.model import Matrix
from ciflow.matrix.runners import HOSTED, Runner, is_hosted
from ciflow.matrix.stage import DEFAULT_TIMEOUT_MINUTES, Stage
from ciflow.matrix.stage_checks import job_limit_minutes
from ciflow.plan.job import Job
from ciflow.spec.platforms import OS, Gpu
from ciflow.spec.results import Shard
from ciflow.spec.tiers import MODEL_CACHE

MATRIX_JOBS = 256
SETUP_MINUTES = 90

REGISTRY_SECRETS = ("CIFLOW_REGISTRY_USERNAME", "CIFLOW_REGISTRY_PASSWORD")


@dataclass(frozen=True, kw_only=True)
class Callee:
    """A reusable workflow."""

    kind: Literal["image", "build", "test"]
    names: tuple[str, ...]
    machine_name: str
    machine: Machine
    runner: Runner
    stages: tuple[Stage, ...] = ()
    """The machine, then the suite or build, whose settings win."""
    takes_build: str | None = None
    """BUILD.MACHINE."""
    downloads: tuple[str, ...] = ()

    @property
    def hosted(self) -> bool:
        return is_hosted(self.runner)

    @property
    def runner_input(self) -> str:
        return self.runner[0] if len(self.runner) == 1 else json.dumps(self.runner, ensure_ascii=False)

    @property
    def has_gpu(self) -> bool:
        return self.runner == self.machine.labels and self.machine.gpu is not Gpu.SOFTWARE

    @property
    def takes_image(self) -> bool:
        return self.kind != "image" and self.machine.docker is not None and not self.machine.docker.image

    @property
    def env(self) -> dict[str, str]:
        folded = {name.upper(): (name, value) for stage in self.stages for name, value in stage.env.items()}
        return dict(sorted(folded.values()))

    @property
    def secrets(self) -> list[str]:
        return sorted({name for stage in self.stages for name in stage.secrets})

    @property
    def passed_secrets(self) -> list[str]:
        docker = self.machine.docker
        logins = REGISTRY_SECRETS if docker and docker.host != "ghcr.io" else ()
        return sorted({*map(str.upper, self.secrets), *logins})

    @property
    def cache_key(self) -> str | None:
        """Of its checkpoints. None if it has none, or keeps them in a folder that the user chose."""
        if not self.downloads or any(name.upper() == MODEL_CACHE for name in self.env):
            return None
        return f"ciflow-models-{hashlib.sha256(' '.join(self.downloads).encode()).hexdigest()[:16]}"

    @property
    def packages(self) -> str | None:
        """The permission that it needs on GitHub's registry."""
        if self.machine.docker is None or self.machine.docker.host != "ghcr.io":
            return None
        return "write" if self.kind == "image" else "read"

    @property
    def step_minutes(self) -> int:
        given = (stage.timeout_minutes for stage in reversed(self.stages))
        return next(
            filter(None, given),
            max((s.default_timeout_minutes for s in self.stages), default=DEFAULT_TIMEOUT_MINUTES),
        )

    @property
    def job_minutes(self) -> int:
        return min(self.step_minutes + SETUP_MINUTES, job_limit_minutes(self.runner))


@dataclass(frozen=True, kw_only=True)
class Call:
    """A job of a flow's workflow."""

    id: str
    name: str
    callee: Callee
    image: str | None = None
    build: str | None = None
    """The ids of the calls that it waits for."""
    shards: tuple[Shard, ...] = ()

    @property
    def needs(self) -> list[str]:
        return list(filter(None, ("plan", self.image, self.build)))


def _job_id(*names: str) -> str:
    # Names differ by more than - and _, so this makes no two alike.
    return "_".join(name.replace("_", "-") for name in names)


def calls_for(matrix: Matrix, jobs: Iterable[Job]) -> Mapping[str, Call]:
    """By id, each after those that it waits for."""
    return {call.id: call for job in jobs for call in _test_calls(matrix, job)}


def _image_calls(matrix: Matrix, name: str) -> list[Call]:
    machine = matrix.machines[name]
    if machine.docker is None or machine.docker.image:
        return []
    runner = machine.docker.runner or (HOSTED[OS.LINUX, machine.architecture, Gpu.SOFTWARE],)
    callee = Callee(kind="image", names=(name,), machine_name=name, machine=machine, runner=runner)
    return [Call(id=_job_id("image", name), name=f"image {name}", callee=callee)]


def _build_calls(matrix: Matrix, name: str, for_machine: str) -> list[Call]:
    build = matrix.builds[name]
    machine_name = build.machine or for_machine
    machine = matrix.machines[machine_name]
    callee = Callee(
        kind="build",
        names=(name, machine_name),
        machine_name=machine_name,
        machine=machine,
        runner=build.runner or machine.labels,
        stages=(machine, build),
    )
    images = _image_calls(matrix, machine_name)
    call = Call(
        id=_job_id("build", name, machine_name),
        name=f"build {name}.{machine_name}",
        callee=callee,
        image=images[0].id if images else None,
    )
    return [*images, call]


def _test_calls(matrix: Matrix, job: Job) -> Iterator[Call]:
    suite, machine = job.suite, matrix.machines[job.machine_name]
    images = _image_calls(matrix, job.machine_name)
    builds = _build_calls(matrix, suite.build, job.machine_name) if suite.build else []
    yield from (*images, *builds)
    # Suites that add nothing to a job share their machine's workflow.
    own = suite.shapes_workflow or suite.build
    callee = Callee(
        kind="test",
        names=(job.machine_name, job.suite_name) if own else (job.machine_name,),
        machine_name=job.machine_name,
        machine=machine,
        runner=machine.labels,
        stages=(machine, suite),
        takes_build=".".join(builds[-1].callee.names) if builds else None,
        downloads=tuple(suite.downloads),
    )
    shards = job.shards
    for part, start in enumerate(range(0, len(shards), MATRIX_JOBS), 1):
        yield Call(
            id=_job_id("test", *job.id.split("."), *([str(part)] if part > 1 else [])),
            name=job.id,
            callee=callee,
            image=images[0].id if images else None,
            build=builds[-1].id if builds else None,
            shards=tuple(shards[start : start + MATRIX_JOBS]),
        )
