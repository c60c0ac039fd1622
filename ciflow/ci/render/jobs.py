"""The image, build and test jobs of a flow's workflow, and the entries of their matrices."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ciflow.ci.matrix.axes import MatrixVariant
from ciflow.ci.matrix.model import Matrix
from ciflow.ci.matrix.runners import HOSTED
from ciflow.ci.plan.job import Job
from ciflow.ci.render.settings import JobSettings, runs_only_node
from ciflow.core.names import counted
from ciflow.core.platforms import OS, Gpu
from ciflow.core.shards import Shard

MAX_MATRIX_ENTRIES = 256


@dataclass(frozen=True, kw_only=True)
class MatrixEntry:
    """One run of a workflow's job."""

    id: str
    """A job's id, a build's (BUILD.MACHINE and its combination), or the machine's name for an image."""
    variant: MatrixVariant = field(default_factory=MatrixVariant)
    shard: Shard | None = None
    build: str | None = None
    """The id of the build whose outputs it downloads."""

    def as_include(self, settings: JobSettings) -> dict[str, str]:
        """Its item of `strategy.matrix.include`. A dash keeps ciflow's keys apart from the user's."""
        if self.shard is None:
            item = {"build-id": self.id}
        else:
            artifact = f"results.{self.id}.{self.shard.index}-of-{self.shard.count}"
            item = {"job-id": self.id, "shard-id": str(self.shard), "artifact-name": artifact}
        if self.build and settings.build_has_matrix:
            item["build-id"] = self.build
        return item | dict(self.variant.values) if settings.matrix_keys else item


@dataclass(kw_only=True)
class WorkflowJob:
    """One key of a workflow's `jobs`: a group of runs that have the same steps and runner."""

    id: str
    name: str
    settings: JobSettings
    is_optional: bool
    """Whether only optional jobs depend on it."""
    entries: list[MatrixEntry] = field(default_factory=list)
    suites: set[str] = field(default_factory=set)
    """The suites that it runs for."""
    builds: list[str] = field(default_factory=list)
    """The ids of the build jobs that it waits for."""
    tests: list[str] = field(default_factory=list)
    """The ids of the test jobs that it waits for, because of a suite's `needs`."""

    @property
    def image(self) -> str | None:
        """The id of the job that builds its image."""
        return _yaml_id("image", self.settings.machine_name) if self.settings.needs_image_job else None

    @property
    def needs(self) -> list[str]:
        return list(filter(None, ("plan", self.image, *self.builds, *self.tests)))

    @property
    def has_matrix(self) -> bool:
        return bool(self.entries[0].shard or self.entries[0].variant.name)

    @property
    def shards(self) -> list[Shard]:
        return [entry.shard for entry in self.entries if entry.shard]

    @property
    def title(self) -> str:
        """Its `name` in the workflow."""
        title = self.name
        if self.has_matrix:
            title = (
                "${{ matrix.job-id }} ${{ matrix.shard-id }}"
                if self.shards
                else "build ${{ matrix.build-id }}"
            )
        return f"{title} (optional)" if self.is_optional else title

    @property
    def contents(self) -> str:
        """Its matrix in words."""
        ids = list(dict.fromkeys(entry.id for entry in self.entries))
        names = ", ".join(ids) if len(ids) <= 3 else f"{len(ids)} jobs, which `ciflow plan` lists"
        return (
            f"{counted(len(self.shards), 'shard')} of {names}"
            if self.shards
            else counted(len(ids), "combination")
        )

    @property
    def plan_output(self) -> object:
        """What the `plan` job outputs under this job's id: its matrix, or true."""
        return [entry.as_include(self.settings) for entry in self.entries] if self.has_matrix else True


@dataclass(frozen=True)
class _StageRuns:
    """The runs of one stage that a planned job needs. Jobs share images and builds."""

    settings: JobSettings
    name_parts: tuple[str, ...]
    entries: Sequence[MatrixEntry]

    @property
    def key(self) -> tuple[str, str]:
        return self.settings.stage, self.entries[0].id


def workflow_jobs(
    matrix: Matrix, jobs: Sequence[Job], chosen: Sequence[Job] | None = None
) -> list[WorkflowJob]:
    """Each comes after the jobs that it waits for. `chosen` is the part of `jobs` that an event selects."""
    required = {runs.key for job in jobs if not job.is_optional for runs in _stages(matrix, job)}
    groups: dict[str, WorkflowJob] = {}
    groups_of: dict[tuple[str, str], list[WorkflowJob]] = {}
    for job in jobs if chosen is None else chosen:
        builds: list[str] = []
        for runs in _stages(matrix, job):
            if runs.key not in groups_of:
                groups_of[runs.key] = _add_entries(groups, runs, is_optional=runs.key not in required)
            for group in groups_of[runs.key]:
                group.suites.add(job.suite_name)
                group.builds = sorted({*group.builds, *builds})
            if runs.settings.stage == "build":
                builds = [group.id for group in groups_of[runs.key]]
    _add_suite_needs(matrix, list(groups.values()))
    return _in_dependency_order(groups)


def _yaml_id(*names: str) -> str:
    # Names differ by more than - and _, so no two ids are the same.
    return "_".join(name.replace("_", "-") for name in names)


def _add_entries(groups: dict[str, WorkflowJob], runs: _StageRuns, is_optional: bool) -> list[WorkflowJob]:
    """Returns the jobs that got the entries: more than one when a matrix is full."""
    stage = runs.settings.stage
    first_id = _yaml_id(stage, *runs.name_parts)
    if is_optional and (stage == "test" or runs.entries[0].variant.name):
        first_id += "__optional"  # a job of its own, which the gate can ignore
    name = ".".join(runs.name_parts)
    if stage != "test":
        name = f"{stage} {name}"
    ids = itertools.chain([first_id], (f"{first_id}_{number}" for number in itertools.count(2)))
    remaining, used = runs.entries, []
    while remaining:
        id = next(ids)
        new = WorkflowJob(id=id, name=name, settings=runs.settings, is_optional=is_optional)
        group = groups.setdefault(id, new)
        free = MAX_MATRIX_ENTRIES - len(group.entries)
        if free:
            group.entries += remaining[:free]
            remaining = remaining[free:]
            used.append(group)
    return used


def _add_suite_needs(matrix: Matrix, groups: Sequence[WorkflowJob]) -> None:
    """A build waits for what all of its suites need. An image is cached, and waits for nothing."""
    tests = [group for group in groups if group.settings.stage == "test" and not group.is_optional]
    for group in groups:
        needed = set.intersection(*(set(matrix.suites[suite].needs) for suite in group.suites))
        if needed and group.settings.stage != "image":
            group.tests = [test.id for test in tests if test.suites & needed]


def _in_dependency_order(groups: dict[str, WorkflowJob]) -> list[WorkflowJob]:
    ordered: dict[str, WorkflowJob] = {}

    def visit(id: str) -> None:
        if id in groups and id not in ordered:
            for needed in groups[id].needs:
                visit(needed)
            ordered[id] = groups[id]

    for id in groups:
        visit(id)
    return list(ordered.values())


def _stages(matrix: Matrix, job: Job) -> Iterator[_StageRuns]:
    yield from _image_stage(matrix, job.machine_name)
    build = _build_stage(matrix, job.suite.build, job) if job.suite.build else None
    if build:
        yield from _image_stage(matrix, build.settings.machine_name)
        yield build
    yield _test_stage(matrix, job, build)


def _image_stage(matrix: Matrix, name: str) -> Iterator[_StageRuns]:
    machine = matrix.machines[name]
    if machine.docker and not machine.docker.image:
        settings = JobSettings(
            stage="image",
            name=name,
            machine_name=name,
            machine=machine,
            runner=machine.docker.runner or (HOSTED[OS.LINUX, machine.architecture, Gpu.SOFTWARE],),
        )
        yield _StageRuns(settings, (name,), [MatrixEntry(id=name)])


def _build_stage(matrix: Matrix, name: str, job: Job) -> _StageRuns:
    build = matrix.builds[name]
    machine_name = build.machine or job.machine_name
    machine = matrix.machines[machine_name].for_builds
    steps = [step for table in (machine, build) for _, step in table.all_steps()]
    scripts = [build.run, *(step.get("run", "") for step in steps)]
    settings = JobSettings(
        stage="build",
        name=f"{name}.{machine_name}",
        machine_name=machine_name,
        machine=machine,
        runner=build.runner or machine.labels,
        tables=(machine, build),
        build_name=name,
        matrix_keys=tuple(build.matrix.keys),
        needs_python=bool(build.matrix.keys) or not all(map(runs_only_node, scripts)),
    )
    variant = matrix.build_variant(name, machine_name, job.variant.values)
    id = f"{settings.name}.{variant.name}" if variant.name else settings.name
    return _StageRuns(settings, (name, machine_name), [MatrixEntry(id=id, variant=variant)])


def _test_stage(matrix: Matrix, job: Job, build: _StageRuns | None) -> _StageRuns:
    suite, machine = job.suite, matrix.machines[job.machine_name]
    build_keys = build.settings.matrix_keys if build else ()
    has_user_steps = any(table.steps or table.after for table in (machine, suite))
    matrix_keys = tuple(dict.fromkeys([*suite.matrix.keys, *build_keys])) if has_user_steps else ()
    settings = JobSettings(
        stage="test",
        name=f"{job.suite_name}.{job.machine_name}",
        machine_name=job.machine_name,
        machine=machine,
        runner=machine.labels,
        tables=(machine, suite),
        build=build.settings if build else None,
        downloads=tuple(suite.downloads),
        suite_caches_bounds=suite.caches_bounds,
        matrix_keys=matrix_keys,
        has_browser=any(backend and backend.is_browser for backend in suite.backend_choices()),
    )
    build_id = build.entries[0].id if build else None
    entries = [
        MatrixEntry(id=job.id, variant=job.variant, shard=shard, build=build_id) for shard in job.shards
    ]
    return _StageRuns(settings, (job.suite_name, job.machine_name), entries)
