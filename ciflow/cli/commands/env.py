"""`ciflow env`."""

from typing import Annotated

import typer

from ciflow.cli import completion
from ciflow.cli.options import MatrixOption, open_matrix
from ciflow.plan.planner import make_plan


def env(
    job: Annotated[
        str,
        typer.Argument(metavar="JOB", help="A job's id, or build:ID.", autocompletion=completion.jobs),
    ],
    matrix: MatrixOption = None,
) -> None:
    """Print the values of a job's matrix, for bash.

    The generated scripts call this. Once install.sh has made the job's own Python, that comes first on PATH.

    \b
    ciflow env unit.linux.python-3.10 > job.env
    """
    from ciflow.render.variables import exports

    loaded = open_matrix(matrix)
    typer.echo("".join(f"{line}\n" for line in exports(loaded, make_plan(loaded), job)).encode(), nl=False)
