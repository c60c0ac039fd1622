"""`ciflow run`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ciflow.cli.adhoc import (
    ArithmeticOption,
    BackendOption,
    DepthOption,
    DeviceOption,
    LibraryOption,
    adhoc_job,
    flags,
    refuse,
)
from ciflow.cli.options import (
    DtypeOption,
    MatrixOption,
    OpOption,
    SuiteOption,
    open_plan,
    selection_of,
    words,
)
from ciflow.cli.output import say_finding
from ciflow.cli.provenance import attempt, commit_of
from ciflow.cli.verdict import conclude
from ciflow.plan.job import Job
from ciflow.report.merge import merge_part
from ciflow.spec.dtypes import DTYPES, DType
from ciflow.spec.errors import BadInput, Finding
from ciflow.spec.results import Shard
from ciflow.spec.units import select_ops, units_of
from ciflow.suites.execution import Order


def run(
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="A job's id, as `ciflow plan` shows it.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="One shard; by default all, in turn.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results go.")] = Path("ciflow-results"),
    seed: Annotated[
        int, typer.Option(envvar="CIFLOW_SEED", min=0, metavar="N", help="Draw other random values.")
    ] = 0,
    suite: SuiteOption = None,
    op: OpOption = None,
    backend: BackendOption = None,
    library: LibraryOption = None,
    device: DeviceOption = None,
    dtype: DtypeOption = None,
    depth: DepthOption = None,
    arithmetic: ArithmeticOption = None,
    nonfinite: Annotated[
        bool | None,
        typer.Option("--nonfinite/--no-nonfinite", help="NaN and infinities; by default on torch only."),
    ] = None,
    gradients: Annotated[
        bool | None, typer.Option("--gradients", help="On torch, also run backward.")
    ] = None,
    fixtures: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Replay this file or folder, and not the catalogue."),
    ] = None,
    case_timeout: Annotated[
        int | None, typer.Option(metavar="SECONDS", help="When a case counts as hung.")
    ] = None,
    matrix: MatrixOption = None,
) -> None:
    """Run a job of the matrix, or cases chosen by flags.

    \b
    ciflow run browser.linux.chromium --shard 1/2
    ciflow run --backend chromium --op unary --dtype f16
    ciflow run --backend torch --library adapter.py --fixtures tests/fixtures
    """
    if out.exists() and not out.is_dir():
        raise BadInput(f"--out names a folder, and {out} is a file")
    chosen = Shard.parse(shard) if shard else None
    keys = {
        "library": library,
        "depth": depth,
        "arithmetic": arithmetic,
        "nonfinite": nonfinite,
        "gradients": gradients,
    }
    if job is not None:
        unused = {"backend": backend, "device": device, "dtype": dtype, "fixtures": fixtures}
        refuse("with a job, which the matrix file describes", **keys, **unused, case_timeout=case_timeout)
        loaded, plan = open_plan(matrix, selection_of(suite, op))
        order = Order(
            job=plan.job(job),
            shard=Shard(1, 1),
            folder=loaded.folder,
            out=out,
            seed=seed,
            repro_flags=flags(job=plan.job(job).id, matrix=str(matrix) if matrix else None),
        )
        _run(order, chosen, [other for other in plan.jobs.values() if other is not order.job])
        return
    if backend is None:
        raise BadInput("name a job, or a backend with --backend", "`ciflow plan` lists the jobs")
    refuse("with --backend, which needs no matrix file", matrix=matrix, suite=suite)
    selected = {"ops": words(op) or None, "dtypes": words(dtype) or None}
    fixture_units = None
    if fixtures:
        refuse("with --fixtures, which hold their own cases and bounds", **{**keys, "library": None})
        fixture_units = units_of(select_ops(words(op)), map(DTYPES.parse, words(dtype) or DType))
        selected = {"ops": (), "fixtures": tuple(map(os.path.relpath, fixtures))}
    made = adhoc_job(backend, device, **keys, **selected, case_timeout_seconds=case_timeout)
    for warning in made.suite.warnings():
        say_finding("warning", Finding(message=warning.message, help=warning.help))
    order = Order(
        job=made,
        shard=Shard(1, 1),
        folder=Path.cwd(),
        out=out,
        seed=seed,
        device=device,
        fixture_units=fixture_units,
        repro_flags=flags(backend=made.backend, library=library, device=device, arithmetic=arithmetic),
    )
    _run(order, chosen, [])


def _run(order: Order, chosen: Shard | None, other_jobs: list[Job]) -> None:
    from ciflow.cli.progress import progress
    from ciflow.suites.recording import Provenance, record_shard

    job = order.job.resharded(chosen.count) if chosen else order.job
    provenance = Provenance(commit=commit_of(order.folder), attempt=attempt())
    own_rules = [
        rule for rule in job.rules.xfail if not any(any(other.shards_under(rule)) for other in other_jobs)
    ]
    paths = []
    for shard in [chosen] if chosen else job.shards:
        local_rules = [rule.name for rule in own_rules if list(job.shards_under(rule)) == [shard]]
        with progress() as observer:
            paths.append(
                record_shard(replace(order, job=job, shard=shard), provenance, local_rules, observer)
            )
    conclude(merge_part(paths, job, provenance.commit, () if chosen else [rule.name for rule in own_rules]))
