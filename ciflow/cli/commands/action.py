"""`ciflow action`."""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import typer

from ciflow.ci.matrix.machine import Machine
from ciflow.ci.matrix.model import Matrix
from ciflow.ci.matrix.project import Project
from ciflow.ci.plan.planner import make_plan
from ciflow.ci.step_files import set_outputs
from ciflow.cli.adhoc import adhoc_options
from ciflow.cli.commands.report import report
from ciflow.cli.options import known_ops, open_matrix, words
from ciflow.cli.output import folded_group
from ciflow.cli.running import exit_status_of, job_options, run_shards
from ciflow.core.errors import RED, BadInput, CiflowError
from ciflow.core.names import Vocabulary
from ciflow.core.platforms import BACKENDS, GPUS, SYSTEMS, Backend, Gpu

_JOB_INPUTS = ("job", "matrix")
_SUITE_INPUTS = ("library", "depth", "arithmetic", "matmul-precision")
_SWITCHES = ("gradients", "nonfinite")
_BACKEND_INPUTS = ("backend", "gpu", "device", "ops", "dtypes", *_SUITE_INPUTS, *_SWITCHES)
INPUTS = Vocabulary("input", [*_JOB_INPUTS, *_BACKEND_INPUTS, "working-directory"])
_BOOLEANS = Vocabulary("value", ["true", "false"])


def action() -> None:
    """Install, test and report, for ciflow's action.yml.

    \b
    CIFLOW_INPUTS='{"backend": "chromium", "ops": "matmul"}' ciflow action
    """
    inputs = read_inputs(json.loads(os.environ.get("CIFLOW_INPUTS", "{}")))
    if "job" in inputs:
        matrix = open_matrix(Path(inputs["matrix"]) if "matrix" in inputs else None)
        job = make_plan(matrix).job(inputs["job"]).id
        _test_and_report(job, partial(_run_job, matrix, job), matrix.path)
    else:
        _test_and_report(BACKENDS.parse(inputs["backend"]), partial(_run_library, inputs), None)


def read_inputs(given: Mapping[str, object]) -> dict[str, str]:
    """Those that are not empty. GitHub only warns of an unknown input, which would go unnoticed."""
    texts = {INPUTS.parse(name): str(value).strip() for name, value in given.items()}
    inputs = {name: text for name, text in texts.items() if text}
    if not inputs.keys() & {"job", "backend"}:
        raise BadInput("nothing to run: give the input `job` or `backend`", "such as backend: chromium")
    mode, others = ("job", _BACKEND_INPUTS) if "job" in inputs else ("backend", _JOB_INPUTS)
    if unused := [f"`{name}`" for name in others if name in inputs]:
        raise BadInput(
            f"{', '.join(unused)} cannot be used with `{mode}`",
            "a job takes its settings from matrix.toml, and `backend` runs without that file",
        )
    return inputs


def _test_and_report(name: str, test: Callable[[Path], int], matrix: Path | None) -> None:
    """The step passes only if the tests and the report both do."""
    # The folder's name is unique, as an artifact's must be among all jobs and attempts of a run.
    folder = Path(tempfile.mkdtemp(prefix=f"ciflow-report.{name}.", dir=os.environ.get("RUNNER_TEMP")))
    results, html, junit = folder / "results", folder / f"{folder.name}.html", folder / "junit.xml"
    statuses = []
    try:
        with folded_group(f"Install and test {name}"):
            statuses.append(test(results))
    finally:
        if has_results := any(results.glob("*.jsonl")):
            statuses.append(exit_status_of(partial(report, results, html=html, junit=junit, matrix=matrix)))
            set_outputs(
                {"results": str(results), "html": str(html), "junit": str(junit), "artifact": html.name}
            )
    if not has_results:
        raise CiflowError(f"no test of {name} ran", "see the output of its build and `setup` above")
    raise typer.Exit(max(statuses))


def _run_job(matrix: Matrix, id: str, results: Path) -> int:
    """All of its shards, after its build and `setup`."""
    from ciflow.ci.render.variables import exports
    from ciflow.suites.external import start_bash
    from ciflow.suites.install import install_for

    # A job with a Python of its own installs ciflow there too, from the same source as the action.
    if source := os.environ.get("GITHUB_ACTION_PATH"):
        matrix = replace(matrix, project=matrix.project.model_copy(update={"ciflow": source}))
    plan = make_plan(matrix)
    job = plan.job(id)
    install_for(matrix, plan, id, sys.executable)
    target = [id, "--matrix", matrix.path.absolute().as_posix()]
    lines = list(exports(matrix, plan, id))
    if job.build:
        lines.append(shlex.join(["ciflow", "build", *target]))
    if job.suite.setup:
        lines.append(shlex.join(["eval", job.suite.setup]))  # in this shell, for what it exports
    lines.append(shlex.join(["cd", Path.cwd().as_posix()]))
    lines.append(shlex.join(["exec", "ciflow", "run", *target, "--out", results.as_posix()]))
    environment = {
        **os.environ,
        **matrix.machines[job.machine_name].env,
        **job.suite.env,
        "CIFLOW_SETUP": "done",
    }
    with start_bash("\n".join(lines), job_options(job, matrix), environment) as bash:
        status = bash.wait()
    return status if status >= 0 else RED


def _run_library(inputs: Mapping[str, str], results: Path) -> int:
    """As `ciflow run --backend`, but only on the GPU that is named."""
    from ciflow.ci.render.requirements import job_requirements
    from ciflow.suites.install import Pythons, install

    backend = BACKENDS.parse(inputs["backend"])
    machine = Machine.model_construct(
        os=SYSTEMS.parse(sys.platform),
        gpu=GPUS.parse(inputs.get("gpu", Gpu.SOFTWARE)),
        device=inputs.get("device"),
    )
    options = adhoc_options(
        known_ops(),
        backend=backend,
        device=machine.torch_device if backend is Backend.TORCH else machine.device,
        op=words([inputs.get("ops", "")]) or None,
        dtype=words([inputs.get("dtypes", "")]) or None,
        **{name.replace("-", "_"): inputs.get(name) for name in _SUITE_INPUTS},
        **{name: _BOOLEANS.parse(inputs[name]) == "true" for name in _SWITCHES if name in inputs},
    )
    job = replace(options.job, machine=machine)
    pythons = Pythons(ciflow=sys.executable, tests=sys.executable)
    install(job_requirements(Project(), machine, job), Project(), pythons)
    return exit_status_of(partial(run_shards, replace(options, job=job, out=results), None))
