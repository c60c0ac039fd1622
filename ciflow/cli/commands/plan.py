"""`ciflow plan`."""

from typing import Any

from ciflow.cli.options import (
    FlowOption,
    JsonOption,
    MatrixOption,
    OpOption,
    SuiteOption,
    open_plan,
    selection_of,
)
from ciflow.cli.output import say, say_json, say_table
from ciflow.plan.job import Job
from ciflow.spec.errors import BadInput
from ciflow.spec.names import counted
from ciflow.spec.results import Shard


def plan(
    flow: FlowOption = None,
    suite: SuiteOption = None,
    op: OpOption = None,
    as_json: JsonOption = False,
    matrix: MatrixOption = None,
) -> None:
    """Show the jobs and shards of each flow."""
    _, made = open_plan(matrix, selection_of(suite, op))
    flows = [made.flow_name(flow)] if flow else list(made.flows)
    if not any(made.flows[name] for name in flows):
        raise BadInput("the chosen suites and ops leave no job")
    if as_json:
        rows = [_row(name, job, shard) for name in flows for job in made.flows[name] for shard in job.shards]
        say_json({"jobs": rows})
        return
    for name in flows:
        jobs = made.flows[name]
        shards = sum(len(job.shares) for job in jobs)
        say(f"ciflow/{name}: {counted(len(jobs), 'job')}, {counted(shards, 'shard')}", color="cyan")
        say_table(
            ("job", "kind", "os", "gpu", "shards", "units"),
            (
                (j.id, j.suite.kind, j.facts["os"], j.facts["gpu"], len(j.shares), _unit_count(j))
                for j in jobs
            ),
        )
        for job_id, reason in made.dropped[name].items():
            say(f"{job_id} drops out: {reason}")
        say()


def _row(flow: str, job: Job, shard: Shard) -> dict[str, Any]:
    return {
        "id": job.id,
        "flow": flow,
        "kind": job.suite.kind,
        **{key: job.facts[key] for key in ("suite", "machine", "os", "gpu", "backend")},
        "shard": shard.index,
        "shards": shard.count,
        "units": job.shares[shard.index - 1],
    }


def _unit_count(job: Job) -> str:
    return "collected" if job.all_units is None else str(len(job.all_units))
