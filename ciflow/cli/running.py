"""What `run`, `fuzz` and `repro` share: building a job, running its shards, and ending with their report."""

import os
import secrets
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from ciflow.ci.matrix.load import find_matrix
from ciflow.ci.matrix.model import Matrix
from ciflow.ci.plan.job import Job
from ciflow.ci.plan.planner import make_plan
from ciflow.ci.report.matrix_checks import check_against_matrix
from ciflow.ci.report.merge import merge_shards
from ciflow.cli.adhoc import reject_flags
from ciflow.cli.output import on_github, say, warn
from ciflow.cli.verdict import conclude
from ciflow.core.errors import RED, BadInput, CiflowError
from ciflow.core.shards import Shard
from ciflow.suites.environment import job_environment
from ciflow.suites.ops.table import MOST_WORKERS
from ciflow.suites.shard import ShardOptions

DEFAULT_OUT = Path("ciflow-results")

OutOption = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
SeedOption = Annotated[
    int | None,
    typer.Option(envvar="CIFLOW_SEED", min=0, max=2**64 - 1, metavar="N", help="Seed for the random inputs."),
]
PythonOption = Annotated[
    str | None, typer.Option(metavar="PATH", help="The Python that runs a pytest or command suite's tests.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=MOST_WORKERS,
        metavar="N",
        help="Processes that generate inputs and compare results. Default: one per CPU core.",
    ),
]
NoBuildOption = Annotated[
    bool, typer.Option("--no-build", help="Skip the suite's build, and test its existing outputs.")
]

WITH_JOB = "with a job, whose settings come from matrix.toml"
WITH_BACKEND = "with --backend, which runs without a matrix file"


def no_job_chosen() -> BadInput:
    return BadInput("nothing to run: name a job, or pass --backend", "`ciflow plan` lists the jobs")


def job_options(job: Job, matrix: Matrix) -> ShardOptions:
    """The options for running a job of the matrix, before any flag is applied."""
    flags, nearest = ["--job", job.id], find_matrix(Path.cwd())
    if not (nearest and nearest.samefile(matrix.path)):
        # Relative if possible, since an absolute path is useless to whoever reads the log.
        is_below = matrix.path.is_relative_to(Path.cwd())
        flags += ["--matrix", (matrix.path.relative_to(Path.cwd()) if is_below else matrix.path).as_posix()]
    return ShardOptions(
        job=job, shard=Shard(1, 1), folder=matrix.folder, out=matrix.folder, repro_flags=flags
    )


def python_for(job: Job, given: str | None) -> str | None:
    """The Python of a job's own tests. test.sh passes the one that install.sh made in CIFLOW_PYTHON."""
    from ciflow.suites.python import named_python

    if not job.suite.runs_own_tests:
        reject_flags(f"with a job of kind {job.suite.kind}, which runs in ciflow's own Python", python=given)
        return None
    given = given or os.environ.get("CIFLOW_PYTHON")
    return named_python(given) if given else None


def fuzz_seed(given: int | None) -> int:
    """A workflow run's id is the same in all of its shards and re-runs, and new each night."""
    if given is not None:
        return given
    run = os.environ.get("GITHUB_RUN_ID", "")
    return int(run) % 2**64 if run.isascii() and run.isdecimal() else secrets.randbelow(10**6)


def commit_of(folder: Path) -> str | None:
    """GITHUB_SHA comes first: a container may have no git, or refuse a checkout that another user owns."""
    if commit := os.environ.get("GITHUB_SHA"):
        return commit
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True)
    except OSError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def run_attempt() -> int:
    attempt = os.environ.get("GITHUB_RUN_ATTEMPT", "")
    return int(attempt) if attempt.isdecimal() else 1


def exit_status_of(command: Callable[[], object]) -> int:
    try:
        command()
    except typer.Exit as exited:
        return exited.exit_code
    return 0


def build_first(options: ShardOptions, *, no_build: bool) -> None:
    """Runs the suite's build, unless a workflow has downloaded it or test.sh has already run it."""
    job = options.job
    if job.build is None:
        reject_flags("with a job that has no build", no_build=no_build or None)
        return
    from ciflow.suites.build import check_installed_wheels, run_build, run_setup
    from ciflow.suites.python import python_on_path

    if no_build:
        warn(
            f"--no-build: testing the outputs of the build {job.suite.build} as they are, which may be stale"
        )
    elif not on_github() and os.environ.get("CIFLOW_SETUP") != "done":
        say(f"running the build {job.suite.build} (pass --no-build to skip it)", err=True)
        run_build(options, job.build)
        if job.suite.setup:
            say("running the suite's `setup`", err=True)
            with job_environment(job):
                run_setup(options, job.suite.setup)
    on_path = python_on_path() if job.suite.runs_a_script else None
    check_installed_wheels(options.folder, job.build, options.python or on_path or sys.executable)


def run_shards(
    options: ShardOptions, shard: Shard | None, matrix: Matrix | None = None, *, no_build: bool = False
) -> NoReturn:
    """Runs one shard, or all of them. `matrix` is given if the job is in its plan."""
    from ciflow.cli.progress import progress
    from ciflow.suites.recording import IN_SETUP, Provenance, open_attempt, record_shard

    if options.out.exists() and not options.out.is_dir():
        raise BadInput(f"--out must be a folder, but {options.out} is a file")
    if not options.job.suite.tests_catalogue:
        reject_flags(f"with a job of kind {options.job.suite.kind}", workers=options.workers)
    job = options.job.resharded(shard.count) if shard else options.job
    provenance = Provenance(commit=commit_of(options.folder), attempt=run_attempt())
    shard_options = [replace(options, job=job, shard=one) for one in ([shard] if shard else job.shards)]
    if os.environ.get("CIFLOW_SETUP") == "starting":  # test.sh is about to run the suite's setup
        for one in shard_options:
            open_attempt(one, provenance, IN_SETUP)
        raise typer.Exit(RED)
    planned = make_plan(matrix).jobs if matrix else {}
    others = [other for other in planned.values() if other.id != job.id]
    # An xfail rule can only be found stale by a run that holds every case that it may match.
    own_rules = [
        rule
        for rule in job.rules.xfail
        if rule.name not in job.partly_run_xfails
        and not any(any(other.shards_under(rule)) for other in others)
    ]
    # Bad input leaves no results file, unless an older result could then be mistaken for this run's.
    may_withdraw = job.machine is None or not options.out.exists()
    attempts = [open_attempt(one, provenance) for one in shard_options]
    try:
        build_first(options, no_build=no_build)
        for opened in attempts:
            shards = [opened.options.shard]
            local_rules = [rule.name for rule in own_rules if list(job.shards_under(rule)) == shards]
            with job_environment(job), progress(opened.path.with_suffix(".log")) as observer:
                record_shard(opened, local_rules, observer)
    except CiflowError as error:
        for opened in attempts:
            if isinstance(error, BadInput) and may_withdraw and opened.header.attempt == 1:
                opened.withdraw()
            else:
                opened.abandon(error.message)
        raise
    whole_rules = () if shard else [rule.name for rule in own_rules]
    report = merge_shards([opened.path for opened in attempts], job, provenance.commit, whole_rules)
    if matrix:
        check_against_matrix(report, matrix, planned.values())
    conclude(report)
