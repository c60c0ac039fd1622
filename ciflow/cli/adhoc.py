"""A job made from flags, for running without a matrix file."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ciflow.ci.plan.job import Job
from ciflow.ci.plan.shares import shares_of
from ciflow.cli.options import complete_from
from ciflow.cli.output import warn
from ciflow.core.digests import digest_of
from ciflow.core.errors import BadInput, Finding, InvalidFile
from ciflow.core.ids import JobId
from ciflow.core.libraries import Shipped
from ciflow.core.platforms import BACKENDS, GPUS, Backend, Gpu
from ciflow.core.rules import Rules
from ciflow.core.shards import Shard
from ciflow.core.toml.fields import Context
from ciflow.core.toml.validation import check_table
from ciflow.core.units import KnownOps, MatmulPrecision
from ciflow.suites.ops.table import OpsSuite
from ciflow.suites.shard import ShardOptions

BackendOption = Annotated[
    str | None,
    typer.Option(
        metavar="BACKEND",
        help=f"Run without a matrix file, on one of: {', '.join(Backend)}.",
        autocompletion=complete_from(Backend),
    ),
]
LibraryOption = Annotated[
    str | None,
    typer.Option(metavar="LIBRARY", help="The code to test: your adapter file, or builtin (the default)."),
]
DeviceOption = Annotated[str | None, typer.Option(metavar="DEVICE", help="The torch device. Default: cpu.")]
ArithmeticOption = Annotated[
    str | None,
    typer.Option(metavar="DTYPE", help="Pass f16 if the kernels compute in f16 instead of f32."),
]
GpuOption = Annotated[
    str | None,
    typer.Option(
        metavar="VENDOR",
        help="Use the tolerances of this GPU, such as nvidia, on any device. Default: the device's.",
        autocompletion=complete_from(Gpu),
    ),
]
MatmulPrecisionOption = Annotated[
    str | None,
    typer.Option(
        metavar="PRECISION",
        help="highest (the default), high if f32 products use TF32, or medium if they use bf16.",
        autocompletion=complete_from(MatmulPrecision),
    ),
]
NonfiniteOption = Annotated[
    bool | None,
    typer.Option("--nonfinite/--no-nonfinite", help="Test NaN and infinite inputs. Default: only on torch."),
]
GradientsOption = Annotated[bool | None, typer.Option("--gradients", help="Also test backward (torch only).")]
CaseTimeoutOption = Annotated[
    int | None, typer.Option(metavar="SECONDS", help="Fail a case that runs longer. Default: 60.")
]
AfterOption = Annotated[
    list[str] | None,
    typer.Option(metavar="CASE", help="Run this case first, or all of an OP/DTYPE. Repeatable."),
]

_SUITE_KEYS = {"op": "ops", "dtype": "dtypes", "case_timeout": "case_timeout_seconds"}
"""The flags whose key in matrix.toml has another name."""
_REPRO_FLAGS = ("backend", "library", "device", "gpu", "arithmetic", "matmul_precision", "case_timeout")


def adhoc_options(known: KnownOps, **flags: Any) -> ShardOptions:
    """Takes the flags of `run --backend` by name. None stands for a flag that was not given."""
    flags = {name: value for name, value in flags.items() if value is not None}
    flags["backend"] = BACKENDS.parse(flags["backend"])
    repro_flags = [word for name in _REPRO_FLAGS if name in flags for word in (_flag(name), str(flags[name]))]
    backend, device = flags.pop("backend"), flags.pop("device", None)
    gpu = GPUS.parse(flags.pop("gpu")) if "gpu" in flags else None
    job = adhoc_job(backend, device, known, **{_SUITE_KEYS.get(name, name): flags[name] for name in flags})
    if gpu:
        job = with_own_id(job, gpu)
    here = Path.cwd()
    return ShardOptions(
        job=job, shard=Shard(1, 1), folder=here, out=here, device=device, gpu=gpu, repro_flags=repro_flags
    )


def adhoc_job(backend: str, device: str | None, known: KnownOps, **keys: Any) -> Job:
    """`keys` are those of an ops suite in matrix.toml."""
    chosen = BACKENDS.parse(backend)
    if device is not None and chosen is not Backend.TORCH:
        raise BadInput(f"--device needs --backend torch, but the backend is {chosen}", "remove --device")
    context = Context(folder=Path.cwd(), names={}, ops=known)
    checked = check_table(OpsSuite, {"library": Shipped.BUILTIN, **keys, "backends": chosen}, (), context)
    suite = checked.table
    if checked.mistakes or suite is None:
        raise InvalidFile([Finding(message=found.message, help=found.help) for found in checked.mistakes])
    for warning in suite.warnings():
        warn(warning.message, warning.help)
    job = Job(
        id=JobId.of("adhoc", "local", chosen),
        suite_name="adhoc",
        suite=suite,
        machine_name=device or "local",
        machine=None,
        backend=chosen,
        shares=shares_of(suite, suite.units(), 1, {}),
        matrix_rules=Rules(),
    )
    # Other flags give another id, so that a later run in the same folder cannot hide this one's failures.
    return replace(job, id=JobId.of(f"adhoc-{job.digest[:6]}", "local", chosen))


def with_own_id(job: Job, settings: object, prefix: str = "adhoc") -> Job:
    """Gives the job an id that also depends on settings which are not in its digest."""
    suffix = digest_of([job.digest, settings])[:6]
    return replace(job, id=JobId.of(f"{prefix}-{suffix}", job.id.machine, job.id.backend, job.id.variant))


def reject_flags(reason: str, **flags: object) -> None:
    """Raises BadInput if any of these flags was given, so that none is silently ignored."""
    if given := [_flag(name) for name, value in flags.items() if value is not None]:
        raise BadInput(f"{', '.join(given)} cannot be used {reason}")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
