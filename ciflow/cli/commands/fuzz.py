"""`ciflow fuzz`."""

import math
from dataclasses import replace
from typing import Annotated

import typer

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
from ciflow.cli.options import (
    DtypeOption,
    MatrixOption,
    OpOption,
    complete_job,
    known_ops,
    open_job,
    selection_of,
    words,
)
from ciflow.cli.running import (
    DEFAULT_OUT,
    WITH_BACKEND,
    WITH_JOB,
    NoBuildOption,
    OutOption,
    SeedOption,
    WorkersOption,
    fuzz_seed,
    job_options,
    no_job_chosen,
    run_shards,
)
from ciflow.core.errors import BadInput
from ciflow.core.fuzzing import limit_refusal


def fuzz(
    job: Annotated[
        str | None,
        typer.Argument(
            metavar="[JOB]", help="Use this job's settings and rules.", autocompletion=complete_job
        ),
    ] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="Fuzz for this long.")] = None,
    cases: Annotated[int | None, typer.Option(min=1, metavar="N", help="Fuzz this many cases.")] = None,
    max_elements: Annotated[
        int | None, typer.Option(metavar="N", help="Maximum elements per input. Default: 4096.")
    ] = None,
    seed: SeedOption = None,
    out: OutOption = DEFAULT_OUT,
    op: OpOption = None,
    backend: BackendOption = None,
    library: LibraryOption = None,
    device: DeviceOption = None,
    dtype: DtypeOption = None,
    gpu: GpuOption = None,
    arithmetic: ArithmeticOption = None,
    matmul_precision: MatmulPrecisionOption = None,
    nonfinite: NonfiniteOption = None,
    gradients: GradientsOption = None,
    case_timeout: CaseTimeoutOption = None,
    workers: WorkersOption = None,
    no_build: NoBuildOption = False,
    matrix: MatrixOption = None,
) -> None:
    """Run random test cases, and shrink each failure to a minimal one.

    \b
    ciflow fuzz --backend chromium --library adapter.mjs --minutes 5
    ciflow fuzz --backend torch --op reduction --dtype f16 --cases 20000 --seed 7
    ciflow fuzz browser.linux.firefox --minutes 1
    """
    if (minutes is None) == (cases is None):
        raise BadInput("pass exactly one of --minutes and --cases, to say when to stop")
    if minutes is not None and not (math.isfinite(minutes) and minutes > 0):
        raise BadInput(f"--minutes must be a number above 0, not {minutes:g}")
    flags = {"backend": backend, "library": library, "device": device, "dtype": words(dtype) or None}
    checks = {"arithmetic": arithmetic, "nonfinite": nonfinite, "gradients": gradients}
    checks |= {"gpu": gpu, "matmul_precision": matmul_precision}
    if job is not None:
        reject_flags(WITH_JOB, **flags, **checks, case_timeout=case_timeout)
        loaded, chosen = open_job(matrix, job, selection_of(None, op))
        options = job_options(chosen, loaded)
    elif backend is not None:
        reject_flags(WITH_BACKEND, matrix=matrix)
        options = adhoc_options(
            known_ops(), **flags, **checks, op=words(op) or None, case_timeout=case_timeout
        )
    else:
        raise no_job_chosen()
    chosen = options.job
    defaults = chosen.suite.fuzzing(fuzz_seed(seed))
    if defaults is None or not chosen.all_units:
        raise BadInput(
            f"{chosen.id} has no op to fuzz", 'name a job of kind "ops" that tests at least one op'
        )
    if max_elements is None:
        max_elements = defaults.max_elements
    dtypes = {chosen.suite.known_ops.dtypes.parse(unit.dtype) for unit in chosen.all_units}
    if refusal := limit_refusal(max_elements, sorted(dtypes)):
        raise BadInput(f"--max-elements {max_elements}: {refusal}")
    settings = replace(defaults, minutes=minutes, cases=cases, max_elements=max_elements, alone=True)
    # Each seed gets its own id, so that a later run can neither hide a failure nor count as the matrix's job.
    chosen = replace(with_own_id(chosen, settings, "fuzz"), shares=chosen.resharded(1).shares)
    options = replace(options, job=chosen, out=out, workers=workers, seed=settings.seed, fuzzing=settings)
    run_shards(options, None, no_build=no_build)
