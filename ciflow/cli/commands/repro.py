"""`ciflow repro`."""

import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ciflow.ci.plan.job import Job
from ciflow.ci.report.formats.text import describe
from ciflow.cli.adhoc import (
    AfterOption,
    ArithmeticOption,
    BackendOption,
    CaseTimeoutOption,
    DeviceOption,
    GpuOption,
    LibraryOption,
    MatmulPrecisionOption,
    adhoc_options,
    reject_flags,
)
from ciflow.cli.options import MatrixOption, complete_job, known_ops, open_job
from ciflow.cli.output import say, warn
from ciflow.cli.running import WITH_BACKEND, NoBuildOption, PythonOption, build_first, job_options, python_for
from ciflow.core.errors import RED, BadInput
from ciflow.core.files import replace_file
from ciflow.core.names import quoted
from ciflow.core.results import CaseResult, Status
from ciflow.core.units import parse_unit
from ciflow.suites.environment import job_environment, overridden
from ciflow.suites.opening import open_case
from ciflow.suites.shard import Execution, ShardOptions


def repro(
    case: Annotated[str, typer.Argument(metavar="CASE", help="A case's id, such as add/f32/size-65.")],
    job: Annotated[
        str | None,
        typer.Option(metavar="JOB", help="Use this job's settings.", autocompletion=complete_job),
    ] = None,
    backend: BackendOption = None,
    library: LibraryOption = None,
    device: DeviceOption = None,
    gpu: GpuOption = None,
    arithmetic: ArithmeticOption = None,
    matmul_precision: MatmulPrecisionOption = None,
    case_timeout: CaseTimeoutOption = None,
    after: AfterOption = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a standalone page that reproduces it.")
    ] = None,
    python: PythonOption = None,
    no_build: NoBuildOption = False,
    matrix: MatrixOption = None,
) -> None:
    """Rerun one test case, and show its inputs and errors.

    A job's `env` and tolerance rules apply; its skip and xfail rules do not.

    \b
    ciflow repro softmax/f32/rows-apart --job browser.linux.chromium
    ciflow repro argmax/f32/ties --backend chromium --library tfjs --html fault.html
    """
    flags = {"backend": backend, "library": library, "device": device, "arithmetic": arithmetic}
    flags |= {"gpu": gpu, "matmul_precision": matmul_precision}
    if job is not None:
        reject_flags("with --job, whose settings come from matrix.toml", **flags, case_timeout=case_timeout)
        loaded, planned = open_job(matrix, job)
        options = job_options(replace(planned, matrix_rules=replace(loaded.rules, skip=())), loaded)
    elif backend is not None:
        reject_flags(WITH_BACKEND, matrix=matrix)
        known = known_ops()
        op, dtype = parse_unit(case, known)
        options = adhoc_options(known, **flags, op=op, dtype=dtype, case_timeout=case_timeout)
    else:
        raise BadInput("pass --job or --backend to say where to run the case", "`ciflow plan` lists the jobs")
    chosen = options.job
    if html:
        reject_flags("with --html: the page runs a single case, and no others before it", after=after)
        _check_page(html, chosen)
    if not chosen.suite.tests_catalogue:
        reject_flags(f"with a job of kind {chosen.suite.kind}", after=after)
    options = replace(options, after=after or (), python=python_for(chosen, python))
    build_first(options, no_build=no_build)
    if chosen.suite.setup and (no_build or chosen.build is None):
        setup = textwrap.indent(chosen.suite.setup.strip(), "    ")
        help = f"if you have not yet, run it in this shell:\n{setup}"
        warn(f"{chosen.id} needs its suite's `setup`, which `ciflow repro` does not run", help)
    for name, value in overridden(chosen).items():
        message = f"{chosen.id} sets {name} to {quoted(value)}, but the value from your shell is used instead"
        warn(message, f"unless the suite's `setup` set that value, run: unset {name}")
    with job_environment(chosen), open_case(options, case) as execution:
        result = next(execution.results)
        if chosen.backend:
            say(f"{execution.library} on {chosen.backend}, {execution.adapter['name']}")
    for line in (result.detail or {}).get("listing", ()):
        say(line)
    say(describe(replace(result, repro=None)), color="green" if result.status is Status.PASS else "red")
    if html:
        _write_page(html, options, execution, result)
    raise typer.Exit(0 if result.status is Status.PASS else RED)


def _check_page(path: Path, job: Job) -> None:
    from ciflow.suites.ops.repro_page import MARK

    if not job.suite.tests_catalogue or not (job.backend and job.backend.is_webgpu):
        raise BadInput("--html works only for an op's case on a WebGPU backend, such as chromium")
    if path.exists() and not (path.is_file() and MARK in path.read_bytes()[:200]):
        raise BadInput(f"{path} exists, and is not a page that ciflow wrote", "choose another name")


def _write_page(path: Path, options: ShardOptions, execution: Execution, result: CaseResult) -> None:
    from ciflow.suites.ops.repro_page import page_for

    text = page_for(options, execution, result, path)
    try:
        replace_file(path, text)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    say(f"wrote {path}")
