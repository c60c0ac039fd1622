"""Options that several commands take, and turning them into a matrix and a plan."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer

from ciflow.ci.matrix.load import FILE_NAME, find_matrix, load_matrix
from ciflow.ci.matrix.model import Matrix
from ciflow.ci.plan.job import Job
from ciflow.ci.plan.planner import EVERYTHING, Plan, PlanSelection, make_plan, plan_warnings
from ciflow.ci.plan.warnings import warnings_for_job
from ciflow.cli.output import say_finding
from ciflow.core.dtypes import DType
from ciflow.core.errors import BadInput, CiflowError
from ciflow.core.ids import Unit
from ciflow.core.ops import OPS, Family
from ciflow.core.toml.source import Mistake
from ciflow.core.units import CATALOGUE, KnownOps

_CUSTOM_OPS = re.compile(rb"(?im)^\s*(\[+\s*(ops|case|dtypes)\b|(ops|dtypes)\.)")


def complete_from(*names: Iterable[str]) -> Callable[[], list[str]]:
    """Shell completion from fixed names."""
    return lambda: [str(name) for group in names for name in group]


def _completing(names_in: Callable[[Matrix], Iterable[str]]) -> Callable[[typer.Context], list[str]]:
    """Shell completion from the matrix file. An error would garble the line being typed, so it is hidden."""

    def complete(context: typer.Context) -> list[str]:
        try:
            path = context.params.get("matrix")
            return list(names_in(open_matrix(Path(path) if path else None)))
        except CiflowError:
            return []

    return complete


complete_job = _completing(lambda matrix: make_plan(matrix).jobs)

MatrixOption = Annotated[
    Path | None,
    typer.Option("--matrix", metavar="FILE", help="Default: the nearest matrix.toml, here or above."),
]
FlowOption = Annotated[
    str | None,
    typer.Option(
        "--flow", metavar="FLOW", help="Only this flow.", autocompletion=_completing(lambda file: file.flows)
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SuiteOption = Annotated[
    list[str] | None,
    typer.Option(
        "--suite",
        metavar="SUITE",
        help="Only this suite. Repeatable.",
        autocompletion=_completing(lambda file: file.suites),
    ),
]
OpOption = Annotated[
    list[str] | None,
    typer.Option(
        "--op",
        metavar="OP",
        help="Only these ops: a name, a family, a glob, or !name to exclude. Repeatable.",
        autocompletion=complete_from(Family, OPS),
    ),
]
DtypeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--dtype",
        metavar="DTYPE",
        help="A dtype. Repeatable. Default: f32.",
        autocompletion=complete_from(DType),
    ),
]


def words(values: Iterable[str] | None) -> tuple[str, ...]:
    """`--op add --op mul` and `--op "add, mul"` mean the same."""
    return tuple(word for value in values or () for word in value.replace(",", " ").split())


def selection_of(suites: Iterable[str] | None, ops: Iterable[str] | None) -> PlanSelection:
    """The flags, or else the variables through which a workflow narrows all of its jobs alike."""
    return PlanSelection(
        suites=words(suites or [os.environ.get("CIFLOW_SUITES", "")]),
        ops=words(ops or [os.environ.get("CIFLOW_OPS", "")]),
        touched=words([os.environ.get("CIFLOW_TOUCHED", "")]),
    )


def open_matrix(path: Path | None) -> Matrix:
    if path:
        return load_matrix(path)
    if found := find_matrix(Path.cwd()):
        return load_matrix(Path(os.path.relpath(found)))
    help = "create one with `ciflow init`, or name one with --matrix FILE"
    raise BadInput(f"no {FILE_NAME} in this folder or above it", help)


def open_plan(path: Path | None, selection: PlanSelection = EVERYTHING) -> tuple[Matrix, Plan]:
    """Also prints the file's warnings."""
    matrix = open_matrix(path)
    plan = make_plan(matrix)
    _warn_of(matrix, plan_warnings(matrix, plan))
    return matrix, plan if selection == EVERYTHING else make_plan(matrix, selection)


def open_job(path: Path | None, name: str, selection: PlanSelection = EVERYTHING) -> tuple[Matrix, Job]:
    """Also prints the warnings that concern this job."""
    matrix = open_matrix(path)
    plan = make_plan(matrix)
    job = (plan if selection == EVERYTHING else make_plan(matrix, selection)).job(name)
    _warn_of(matrix, warnings_for_job(matrix, list(plan.jobs.values()), job))
    return matrix, job


def _warn_of(matrix: Matrix, mistakes: Iterable[Mistake]) -> None:
    for finding in matrix.source.findings(dict.fromkeys(mistakes)):
        say_finding("warning", finding)


def warn_of_paths(matrix: Matrix, root: Path | None = None) -> None:
    if matrix.touches or any(flow.paths for flow in matrix.flows.values()):
        from ciflow.ci.render.layout import ProjectLayout
        from ciflow.ci.render.paths import unmatched_paths

        _warn_of(matrix, unmatched_paths(matrix, ProjectLayout.of(matrix, root)))


def known_ops(path: Path | None = None) -> KnownOps:
    """For commands that need no matrix file. The nearest is loaded only if it adds ops, cases or dtypes."""
    if path is None:
        found = find_matrix(Path.cwd())
        if not (found and _CUSTOM_OPS.search(found.read_bytes())):
            return CATALOGUE
    return open_matrix(path).ops


def tested_units(path: Path) -> dict[Unit, set[str]]:
    """Each op and dtype that a job of the matrix tests, with the suites that do."""
    _, plan = open_plan(path)
    suites: dict[Unit, set[str]] = {}
    for job in plan.jobs.values():
        if job.suite.tests_catalogue:
            for unit in job.all_units or ():
                suites.setdefault(unit, set()).add(job.suite_name)
    return suites
