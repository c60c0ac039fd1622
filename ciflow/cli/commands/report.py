"""`ciflow report`."""

from pathlib import Path
from typing import Annotated

import typer

from ciflow.cli.options import (
    FlowOption,
    JsonOption,
    MatrixOption,
    OpOption,
    SuiteOption,
    open_plan,
    selection_of,
)
from ciflow.cli.provenance import commit_of
from ciflow.cli.verdict import conclude
from ciflow.report.merge import merge
from ciflow.report.reading import read_header, results_files
from ciflow.spec.errors import BadInput


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The results, at any depth.")] = Path(
        "ciflow-results"
    ),
    flow: FlowOption = None,
    suite: SuiteOption = None,
    op: OpOption = None,
    as_json: JsonOption = False,
    matrix: MatrixOption = None,
) -> None:
    """Merge results into one verdict.

    With --flow, every shard of that flow must be there, from this plan and commit. Without it, only the jobs
    that left results are checked.
    """
    paths = results_files(folder)
    if not (flow or matrix or suite or op):
        conclude(merge(paths), as_json)
    loaded, plan = open_plan(matrix, selection_of(suite, op))
    if flow:
        jobs = plan.flows[plan.flow_name(flow)]
        if not jobs:
            raise BadInput("the chosen suites and ops leave no job")
    else:
        jobs = tuple(map(plan.job, sorted({header.job for header in map(read_header, paths) if header})))
    conclude(merge(paths, jobs, commit_of(loaded.folder)), as_json)
