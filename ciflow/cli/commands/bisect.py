"""`ciflow bisect`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ciflow.ci.git import git, git_root
from ciflow.ci.plan.job import Job
from ciflow.ci.plan.planner import Plan
from ciflow.cli.adhoc import (
    AfterOption,
    ArithmeticOption,
    BackendOption,
    CaseTimeoutOption,
    DeviceOption,
    GpuOption,
    LibraryOption,
    MatmulPrecisionOption,
    reject_flags,
)
from ciflow.cli.job_choice import only_job
from ciflow.cli.options import MatrixOption, complete_job, open_plan
from ciflow.cli.output import say, warn
from ciflow.cli.running import WITH_BACKEND, PythonOption, job_options, python_for
from ciflow.core.errors import BadInput, CannotRun, CiflowError
from ciflow.core.ids import CaseId
from ciflow.core.names import quoted

if TYPE_CHECKING:
    from ciflow.cli.bisecting.commits import CommitTester


def bisect(
    case: Annotated[str, typer.Argument(metavar="CASE", help="The id of a case, or of one of your tests.")],
    good: Annotated[str, typer.Option(metavar="REV", help="A commit where the case passes.")],
    bad: Annotated[str, typer.Option(metavar="REV", help="A later one where it fails.")] = "HEAD",
    job: Annotated[
        str | None,
        typer.Option(
            "--job",
            metavar="JOB",
            help="Default: the only job that has the case.",
            autocompletion=complete_job,
        ),
    ] = None,
    backend: BackendOption = None,
    library: LibraryOption = None,
    device: DeviceOption = None,
    gpu: GpuOption = None,
    arithmetic: ArithmeticOption = None,
    matmul_precision: MatmulPrecisionOption = None,
    case_timeout: CaseTimeoutOption = None,
    after: AfterOption = None,
    python: PythonOption = None,
    matrix: MatrixOption = None,
) -> None:
    """Find the first commit where a test case fails, and print its hash.

    Each commit is built and tested in a temporary git worktree. Your checkout is not changed.

    \b
    ciflow bisect softmax/f32/rows-apart --good v1.2 --job browser.linux.chromium
    ciflow bisect tests/test_ops.py::test_rope --good HEAD~20
    """
    from ciflow.cli.bisecting.commits import CommitTester
    from ciflow.cli.bisecting.step import Request, options_from_flags
    from ciflow.cli.bisecting.worktree import forget_repository_variables

    flags = {"backend": backend, "library": library, "device": device, "arithmetic": arithmetic}
    flags |= {"gpu": gpu, "matmul_precision": matmul_precision}
    request = Request(case=case, after=after or ())
    if backend is None or job is not None:
        reject_flags("with a job, whose settings come from matrix.toml", **flags, case_timeout=case_timeout)
        loaded, plan = open_plan(matrix)
        chosen = plan.job(job) if job else _job_of(case, plan)
        options = replace(job_options(chosen, loaded), python=python_for(chosen, python))
        request = replace(request, job=str(chosen.id), matrix=loaded.path, spare_matrix=loaded.source)
    else:
        reject_flags(WITH_BACKEND, matrix=matrix, python=python)
        if library and Path(library).is_absolute() and Path(library).is_file():
            flags["library"] = os.path.relpath(Path(library).resolve())  # so that it is each commit's
        request = replace(request, flags={**flags, "case_timeout": case_timeout})
        options = options_from_flags(case, request.flags or {})
    if not options.suite.tests_catalogue:
        reject_flags(f"with a job of kind {options.suite.kind}", after=after)
    root = git_root(options.folder.resolve())
    if root is None:
        raise BadInput(f"{options.folder} is not in a git repository")
    forget_repository_variables(root)
    good, bad = _range(root, good, bad)
    say(_first_bad(root, CommitTester(root, options, request), good, bad))


def _job_of(case: str, plan: Plan) -> Job:
    """Which of a project's own tests a job has is known only once it runs."""
    unit, jobs = CaseId(case).unit, plan.jobs.values()
    found = [job for job in jobs if unit in (job.all_units or ())]
    found = found or [job for job in jobs if job.all_units is None or job.suite.has_fixtures]
    return only_job(found, quoted(case), "name one with --job")


def _range(root: Path, *revisions: str) -> tuple[str, str]:
    commits = []
    for revision in revisions:
        commit = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        if not commit or commit.startswith("^"):
            help = "check its spelling, or run `git fetch` (with --unshallow in a shallow clone)"
            raise BadInput(f"this repository has no commit {quoted(revision)}", help)
        commits.append(commit)
    good, bad = commits
    if good == bad:
        raise BadInput("--good and --bad are the same commit", "--bad defaults to HEAD")
    base = git(root, "merge-base", good, bad)
    if base != good:
        help = f"try their merge base: --good {base[:12]}" if base else "they share no history in this clone"
        if base == bad:
            help = "swap the two"
        raise BadInput(f"--good {revisions[0]} is not an ancestor of --bad {revisions[1]}", help)
    is_changed = git(root, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    if revisions[1] == "HEAD" and is_changed:
        warn("uncommitted changes are not tested")
    return good, bad


def _first_bad(root: Path, tester: "CommitTester", good: str, bad: str) -> str:
    from ciflow.cli.bisecting.commits import title_of
    from ciflow.cli.bisecting.search import Search, Verdict, flaky

    for commit, expected in ((bad, Verdict.BAD), (good, Verdict.GOOD)):
        verdict, name = tester.test(commit), f"the --{expected} commit {commit[:12]}"
        if verdict is Verdict.FLAKY:
            raise flaky(commit)
        if verdict is Verdict.SKIPPED:
            say(tester.last_output, err=True)
            help = "a worktree has only committed files; the suite's build or `setup` must make the others"
            raise CannotRun(f"the case cannot be tested at {name}", help)
        if verdict is not expected and verdict is Verdict.GOOD:
            help = "the failure may come from uncommitted changes, another machine, or the tests before it"
            raise BadInput(f"the case passes at {name}", help)
        if verdict is not expected:
            help = "try an older one; if it passed there before, suspect a package, driver or browser update"
            raise BadInput(f"the case also fails at {name}", help)
    suspects = Search(root, tester.test).first_bad(good, bad)
    if suspects.doubt:
        say("\nthe suspects, newest first:", err=True)
        for commit in suspects.commits:
            say(f"    {title_of(root, commit)} ({tester.verdicts[commit]})", err=True)
        raise CiflowError(f"cannot name the first bad commit: {suspects.doubt}")
    say(f"\nthe first bad commit is {title_of(root, suspects.commits[0])}", err=True)
    return suspects.commits[0]
