"""Keys that are right in themselves, and that no job of the plan reads."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from ciflow.matrix.fields import Table
from ciflow.matrix.model import Matrix
from ciflow.matrix.source import KeyPath, Mistake
from ciflow.matrix.suites.base import Suite
from ciflow.matrix.suites.ops import JudgedSuite, OpsSuite
from ciflow.plan.job import Job
from ciflow.spec.platforms import Backend, Gpu
from ciflow.spec.tiers import Tier
from ciflow.spec.versions import TORCH

if TYPE_CHECKING:
    from ciflow.matrix.suites.models import ModelsSuite

_Idle = Mapping[str, str]
"""By key, why it has no effect."""


def idle_keys(matrix: Matrix, jobs: Sequence[Job]) -> Iterator[Mistake]:
    by_machine, by_suite = defaultdict(list), defaultdict(list)
    for job in jobs:
        by_machine[job.machine_name].append(job)
        by_suite[job.suite_name].append(job)
    if not any(machine.docker for machine in matrix.machines.values()):
        yield from _warnings(("project",), matrix.project, {"docker_dir": "no machine has `docker`"})
    for name, own in by_machine.items():
        machine = matrix.machines[name]
        yield from _warnings(("machines", name), machine, _of_machine(matrix, own))
    yield from dict.fromkeys(found for job in jobs for found in _other_pythons(matrix, job))
    for name, own in by_suite.items():
        suite = matrix.suites[name]
        yield from _warnings(("suites", name), suite, _of_suite(suite, own))
        yield from (replace(found, at=("suites", name, *found.at)) for found in idle_dtypes(suite))
    if matrix.touches and not any(job.suite.kind == "ops" for job in jobs):
        yield Mistake(
            ("touches",), "[[touches]] has no effect: it narrows only suites of kind ops", on_key=True
        )
    yield from _untested([suite for suite in matrix.suites.values() if isinstance(suite, OpsSuite)])


def _untested(suites: Sequence[OpsSuite]) -> Iterator[Mistake]:
    units = {unit for suite in suites for unit in suite.units() or ()}
    for op in suites[0].known_ops.values() if suites else ():
        dtypes = [dtype for dtype in op.dtypes if f"{op.name}/{dtype}" in units]
        if not dtypes and not op.family and not any(suite.fixtures for suite in suites):
            yield Mistake(("ops", op.name), f"no suite tests {op.name}", "name it in a suite's `ops`")
        for case in op.cases:
            if not any(op.has_case(case, dtype) for dtype in dtypes):
                why = "its rows fill no whole blocks" if dtypes else f"no suite tests {op.name}"
                yield Mistake(("case",), f"the case {case.name} never runs: {why}")


def _other_pythons(matrix: Matrix, job: Job) -> Iterator[Mistake]:
    stages = {
        ("machines", job.machine_name): matrix.machines[job.machine_name],
        ("suites", job.suite_name): job.suite,
    }
    for table, stage in stages.items() if job.suite.kind != "command" else ():
        for index, step in enumerate(stage.steps):
            if step.get("uses", "").lower().startswith("actions/setup-python"):
                message = f"this step does not change the Python that the tests of {job.suite_name} run in"
                yield Mistake(
                    (*table, "steps", index),
                    message,
                    "set `matrix.python` in the suite, or `python` under [project]",
                )


def idle_dtypes(suite: Suite) -> Iterator[Mistake]:
    if isinstance(suite, OpsSuite) and (units := suite.units()):
        for dtype in sorted(set(suite.dtypes) - {unit.partition("/")[2] for unit in units}):
            message = f"no op that this suite selects has {dtype}, so {dtype} is not tested"
            yield Mistake(("dtypes",), message, "`ciflow ops` lists the dtypes of each op")


def _warnings(at: KeyPath, table: Table, idle: _Idle) -> Iterator[Mistake]:
    for key in sorted(idle.keys() & table.model_fields_set):
        yield Mistake((*at, key), f"`{key}` has no effect: {idle[key]}", on_key=True)


def _of_machine(matrix: Matrix, jobs: Sequence[Job]) -> _Idle:
    idle = {}
    if not (
        matrix.project.torch or any(job.suite.needs_oracle or TORCH in job.variant.values for job in jobs)
    ):
        idle["torch_index"] = "ciflow installs no torch for this machine's jobs, unless [project] has `torch`"
    if all(job.backend not in (None, Backend.TORCH) for job in jobs):
        idle["device"] = "it names a torch device, and this machine's jobs all run on WebGPU"
    return idle


def _of_suite(suite: Suite, jobs: Sequence[Job]) -> _Idle:
    idle = {}
    if not isinstance(suite, JudgedSuite) and all(job.facts["gpu"] is Gpu.SOFTWARE for job in jobs):
        idle["gpu_check"] = "this suite runs on no machine with a hardware `gpu`"
    if isinstance(suite, OpsSuite) and suite.units() is None:
        keys = ("dtypes", "depth", "nonfinite", "gradients", "arithmetic")
        idle |= dict.fromkeys(keys, "this suite runs only fixtures, which hold their own cases and bounds")
    elif (
        isinstance(suite, OpsSuite)
        and suite.gradients
        and all(job.backend is not Backend.TORCH for job in jobs)
    ):
        idle["gradients"] = "no flow runs this suite on torch"
    if suite.kind == "models" and Tier.SPEED not in cast("ModelsSuite", suite).tiers:
        idle |= dict.fromkeys(("baselines", "require_baseline"), "this suite lacks the tier speed")
    return idle
