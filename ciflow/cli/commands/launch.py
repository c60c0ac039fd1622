"""`ciflow launch`."""

import os
import sys
from dataclasses import replace
from typing import Annotated

import typer

from ciflow.cli.options import MatrixOption, OpOption, complete_job, open_plan, selection_of, words
from ciflow.cli.output import on_github, warn, workflow_commands_disabled
from ciflow.cli.running import DEFAULT_OUT, OutOption, SeedOption, commit_of, job_options, run_attempt
from ciflow.core.errors import BadInput
from ciflow.core.shards import Shard


def launch(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A job's id.", autocompletion=complete_job)],
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run only shard I of N. Default: all.")
    ] = None,
    out: OutOption = DEFAULT_OUT,
    seed: SeedOption = None,
    op: OpOption = None,
    matrix: MatrixOption = None,
) -> None:
    """Run a job through its machine's launcher, and bring the results back.

    It sends the checkout as it is now, with uncommitted changes.

    \b
    ciflow launch kernels.lab.torch --op softmax
    """
    from ciflow.ci.render.layout import ProjectLayout
    from ciflow.suites.recording import Provenance
    from ciflow.suites.remote.shard import RemoteShards

    only_shard = Shard.parse(shard) if shard else None
    loaded, plan = open_plan(matrix, selection_of(None, op))
    chosen = plan.job(job)
    machine = loaded.machines[chosen.machine_name]
    if machine.launcher is None:
        help = f"add one to [machines.{chosen.machine_name}], or use `ciflow run` to run the job here"
        raise BadInput(f"the machine {chosen.machine_name} has no `launcher`", help)
    for name in machine.secrets:
        if on_github() and not os.environ.get(name):
            warn(f"the secret {name} is empty", "add it under Settings, Secrets and variables, Actions")
    environment = dict(os.environ)
    if op:
        environment["CIFLOW_OPS"] = " ".join(words(op))
    if seed is not None:
        environment["CIFLOW_SEED"] = str(seed)
    options = job_options(chosen.resharded(only_shard.count) if only_shard else chosen, loaded)
    remote = RemoteShards(
        options=replace(options, out=out, seed=seed or 0),
        machine=machine,
        shard=only_shard,
        layout=ProjectLayout.of(loaded),
        environment=environment,
    )
    provenance = Provenance(commit=commit_of(loaded.folder), attempt=run_attempt())
    with workflow_commands_disabled():
        status = remote.run(provenance, _write_log)
    raise typer.Exit(status)


def _write_log(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
