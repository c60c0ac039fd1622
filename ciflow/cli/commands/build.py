"""`ciflow build`."""

from typing import Annotated

import typer

from ciflow.ci.plan.planner import make_plan
from ciflow.cli.options import MatrixOption, complete_job, open_matrix
from ciflow.cli.running import job_options
from ciflow.core.errors import BadInput


def build(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A job's id.", autocompletion=complete_job)],
    matrix: MatrixOption = None,
) -> None:
    """Run the build that a job tests.

    Outside GitHub Actions, `ciflow run` and test.sh do this automatically.

    \b
    ciflow build kernels.linux.torch
    """
    from ciflow.suites.build import run_build

    loaded = open_matrix(matrix)
    chosen = make_plan(loaded).job(job)
    if chosen.build is None:
        raise BadInput(f"the suite {chosen.suite_name} has no `build`, so there is nothing to build")
    run_build(job_options(chosen, loaded), chosen.build)
