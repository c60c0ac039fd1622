"""What `run` and `fuzz` share: running a job's shards into files, and ending with their report."""

import os
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from ciflow.cli.provenance import attempt, commit_of
from ciflow.cli.verdict import conclude
from ciflow.plan.job import Job
from ciflow.report.merge import merge_part
from ciflow.spec.errors import BadInput
from ciflow.spec.results import Shard
from ciflow.suites.execution import Order

DEFAULT_OUT = Path("ciflow-results")

OutOption = Annotated[Path, typer.Option(metavar="DIR", help="Where results go.")]
SeedOption = Annotated[
    int | None,
    typer.Option(envvar="CIFLOW_SEED", min=0, max=2**64 - 1, metavar="N", help="Draw other random values."),
]


def fuzz_seed(given: int | None) -> int:
    """A workflow run's id is the same in all of its shards and re-runs, and new each night."""
    if given is not None:
        return given
    run = os.environ.get("GITHUB_RUN_ID", "")
    return int(run) % 2**64 if run.isascii() and run.isdecimal() else secrets.randbelow(10**6)


def run_shards(order: Order, chosen: Shard | None, other_jobs: list[Job]) -> NoReturn:
    from ciflow.cli.progress import progress
    from ciflow.suites.recording import Provenance, record_shard

    if order.out.exists() and not order.out.is_dir():
        raise BadInput(f"--out names a folder, and {order.out} is a file")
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
