"""`ciflow repro`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ciflow.cli import completion
from ciflow.cli.adhoc import ArithmeticOption, BackendOption, DeviceOption, LibraryOption, adhoc_job, refuse
from ciflow.cli.options import MatrixOption, open_plan
from ciflow.cli.output import say
from ciflow.report.as_text import describe
from ciflow.spec.errors import RED, BadInput
from ciflow.spec.results import Shard, Status
from ciflow.spec.units import parse_unit
from ciflow.suites import open_case
from ciflow.suites.execution import Order


def repro(
    case: Annotated[str, typer.Argument(metavar="CASE", help="A case's id, such as add/f32/size-65.")],
    job: Annotated[
        str | None,
        typer.Option(
            metavar="JOB", help="Run it as this job of the matrix does.", autocompletion=completion.jobs
        ),
    ] = None,
    backend: BackendOption = None,
    library: LibraryOption = None,
    device: DeviceOption = None,
    arithmetic: ArithmeticOption = None,
    matrix: MatrixOption = None,
) -> None:
    """Run one case again, in detail.

    A job's tolerance rules apply; its skip and xfail rules do not.

    \b
    ciflow repro softmax/f32/rows-apart --job browser.linux.chromium
    ciflow repro argmax/f32/ties --backend chromium --library tfjs
    """
    if job is not None:
        refuse("with --job", backend=backend, library=library, device=device, arithmetic=arithmetic)
        loaded, plan = open_plan(matrix)
        chosen, folder = replace(plan.job(job), matrix_rules=replace(loaded.rules, skip=())), loaded.folder
    elif backend is not None:
        refuse("with --backend, which needs no matrix file", matrix=matrix)
        op, dtype = parse_unit(case)
        chosen = adhoc_job(backend, device, library=library, arithmetic=arithmetic, ops=op, dtypes=dtype)
        folder = Path.cwd()
    else:
        raise BadInput("say where to run it, with --job or --backend")
    order = Order(job=chosen, shard=Shard(1, 1), folder=folder, out=folder, device=device)
    with open_case(order, case) as execution:
        result = next(execution.results)
        say(f"{execution.library} on {chosen.backend}, {execution.adapter['name']}")
    for line in (result.detail or {}).get("listing", ()):
        say(line)
    say(describe(replace(result, repro=None)), color="green" if result.status is Status.PASS else "red")
    raise typer.Exit(0 if result.status is Status.PASS else RED)
