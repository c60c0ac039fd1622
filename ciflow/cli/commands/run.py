"""`ciflow run`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ciflow.ci.matrix.model import Matrix
from ciflow.ci.plan.planner import make_plan
from ciflow.cli.adhoc import (
    ArithmeticOption,
    BackendOption,
    CaseTimeoutOption,
    DeviceOption,
    GpuOption,
    GradientsOption,
    LibraryOption,
    MatmulPrecisionOption,
    NonfiniteOption,
    adhoc_options,
    reject_flags,
    with_own_id,
)
from ciflow.cli.job_choice import only_job
from ciflow.cli.options import (
    DtypeOption,
    MatrixOption,
    OpOption,
    SuiteOption,
    complete_job,
    known_ops,
    open_job,
    open_matrix,
    selection_of,
    words,
)
from ciflow.cli.running import (
    DEFAULT_OUT,
    WITH_BACKEND,
    WITH_JOB,
    NoBuildOption,
    OutOption,
    PythonOption,
    SeedOption,
    WorkersOption,
    fuzz_seed,
    job_options,
    no_job_chosen,
    python_for,
    run_shards,
)
from ciflow.core.shards import Shard
from ciflow.core.units import ops_listed_by_name, select_ops, units_of
from ciflow.suites.shard import ShardOptions


def run(
    job: Annotated[
        str | None,
        typer.Argument(metavar="[JOB]", help="A job id from `ciflow plan`.", autocompletion=complete_job),
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run only shard I of N. Default: all.")
    ] = None,
    out: OutOption = DEFAULT_OUT,
    seed: SeedOption = None,
    suite: SuiteOption = None,
    op: OpOption = None,
    backend: BackendOption = None,
    library: LibraryOption = None,
    device: DeviceOption = None,
    dtype: DtypeOption = None,
    depth: Annotated[
        str | None, typer.Option(metavar="DEPTH", help="smoke (the default), or full for more sizes.")
    ] = None,
    gpu: GpuOption = None,
    arithmetic: ArithmeticOption = None,
    matmul_precision: MatmulPrecisionOption = None,
    nonfinite: NonfiniteOption = None,
    gradients: GradientsOption = None,
    fixtures: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Run these JSON fixtures instead of the built-in cases."),
    ] = None,
    case_timeout: CaseTimeoutOption = None,
    workers: WorkersOption = None,
    python: PythonOption = None,
    no_build: NoBuildOption = False,
    watch: Annotated[bool, typer.Option("--watch", help="Run again whenever a file is saved.")] = False,
    matrix: MatrixOption = None,
) -> None:
    """Run a job from matrix.toml, or the test cases that flags select.

    \b
    ciflow run browser.linux.chromium --shard 1/2
    ciflow run --backend chromium --op unary --dtype f16
    ciflow run --backend torch --library adapter.py --fixtures tests/fixtures
    ciflow run --backend torch --library adapter.py --op softmax --watch
    """
    only_shard = Shard.parse(shard) if shard else None
    flags = {"backend": backend, "library": library, "device": device, "case_timeout": case_timeout}
    checks = {"depth": depth, "arithmetic": arithmetic, "nonfinite": nonfinite, "gradients": gradients}
    checks |= {"gpu": gpu, "matmul_precision": matmul_precision}
    seed_of_fuzzing = fuzz_seed(seed)
    if watch and op and job is None and backend is None:
        plan = make_plan(open_matrix(matrix), selection_of(suite, op))
        job = only_job(plan.jobs.values(), " ".join(words(op)), "name one: ciflow run JOB --op OP --watch").id

    def choose() -> tuple[ShardOptions, Matrix | None]:
        loaded = None
        if job is not None:
            reject_flags(WITH_JOB, **flags, **checks, dtype=dtype, fixtures=fixtures)
            loaded, chosen = open_job(matrix, job, selection_of(suite, op))
            fuzzing = chosen.suite.fuzzing(seed_of_fuzzing) if chosen.suite.fuzzing_seconds else None
            options = replace(job_options(chosen, loaded), fuzzing=fuzzing, python=python_for(chosen, python))
        elif backend is not None:
            reject_flags(WITH_BACKEND, matrix=matrix, suite=suite, python=python, no_build=no_build or None)
            if fixtures:
                reject_flags("with --fixtures, which have their own inputs and tolerances", **checks)
                options = _fixture_options(fixtures, words(op), words(dtype), flags)
            else:
                options = adhoc_options(
                    known_ops(), **flags, **checks, op=words(op) or None, dtype=words(dtype) or None
                )
        else:
            raise no_job_chosen()
        return replace(options, out=out, workers=workers, seed=seed or 0), loaded

    if watch:
        from ciflow.cli.watching.loop import WatchLoop

        WatchLoop(choose, only_shard, no_build=no_build).run()
    options, loaded = choose()
    run_shards(options, only_shard, loaded, no_build=no_build)


def _fixture_options(
    paths: list[Path], ops: tuple[str, ...], dtypes: tuple[str, ...], flags: Mapping[str, object]
) -> ShardOptions:
    """With fixtures, --op and --dtype filter the cases in the files."""
    known = known_ops()
    units = units_of(select_ops(ops, known), map(known.dtypes.parse, dtypes or known.dtypes.names), known)
    options = adhoc_options(known, **flags, op=(), fixtures=tuple(map(os.path.relpath, paths)))
    job = options.job
    if ops or dtypes:
        job = with_own_id(
            replace(job, partial=ops, requested_ops=frozenset(ops_listed_by_name(ops, known))), units
        )
    return replace(options, job=job, fixture_units=units)
