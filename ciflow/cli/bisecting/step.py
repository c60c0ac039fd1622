"""What runs in a worktree: the build, the setup and the case."""

import json
import os
import pickle
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ciflow.ci.matrix.load import parse_matrix
from ciflow.ci.plan.planner import make_plan
from ciflow.cli.adhoc import adhoc_options
from ciflow.cli.options import known_ops
from ciflow.cli.output import say
from ciflow.cli.running import job_options
from ciflow.core.errors import BadInput, CiflowError
from ciflow.core.names import quoted, suggestion
from ciflow.core.results import CaseResult
from ciflow.core.toml.source import Source
from ciflow.core.units import parse_unit
from ciflow.suites.build import check_installed_wheels, run_build, run_setup
from ciflow.suites.environment import job_environment
from ciflow.suites.opening import open_case, open_suite
from ciflow.suites.shard import ShardOptions

REQUEST, ANSWER = "request.pickle", "answer.pickle"

_SAVE_VARIABLES = "import json, os, sys; json.dump(dict(os.environ), open(sys.argv[1], 'w'))"


@dataclass(frozen=True, kw_only=True)
class Request:
    """The case, and where to run it: in a job of a matrix file, or as the flags of `repro` say."""

    case: str
    after: Sequence[str] = ()
    job: str | None = None
    matrix: Path | None = None
    spare_matrix: Source | None = None
    """The checkout's, for a commit from before the job was added."""
    spare_files: Mapping[Path, Path] = field(default_factory=dict)
    """The original of each file that is copied if neither the commit nor its build has it."""
    flags: Mapping[str, object] | None = None
    python: str | None = None
    repeats: int = 1


@dataclass(frozen=True, kw_only=True)
class Answer:
    results: Sequence[CaseResult] = ()
    error: str | None = None
    """Why the case did not run."""
    used_spare_matrix: bool = False


def options_from_flags(case: str, flags: Mapping[str, object]) -> ShardOptions:
    known = known_ops()
    op, dtype = parse_unit(case, known)
    return adhoc_options(known, **flags, op=op, dtype=dtype)


def _job_options(job: str, source: Source, path: Path) -> ShardOptions | None:
    """As in `repro`, skip rules do not apply."""
    matrix = parse_matrix(source, path)
    found = make_plan(matrix).jobs.get(job)
    return job_options(replace(found, matrix_rules=replace(matrix.rules, skip=())), matrix) if found else None


def _answer(request: Request, scratch: Path) -> Answer:
    options, used_spare_matrix = None, False
    if request.job and request.matrix and request.spare_matrix:
        if request.matrix.is_file():
            options = _job_options(request.job, Source.read(request.matrix), request.matrix)
        if used_spare_matrix := options is None:
            options = _job_options(request.job, request.spare_matrix, request.matrix)
    options = options or options_from_flags(request.case, request.flags or {})
    python = request.python if options.suite.runs_own_tests else None
    options = replace(options, after=request.after, python=python, out=scratch / "results")
    job = options.job
    if job.build:
        run_build(options, job.build)
    for copy, original in request.spare_files.items():
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(original, copy)
    with job_environment(job):
        if job.suite.setup:
            _set_up(options, job.suite.setup, scratch / "variables.json")
        if job.build:
            check_installed_wheels(options.folder, job.build, python or sys.executable)
        results = [_result(options, request.case) for _ in range(request.repeats)]
    return Answer(results=results, used_spare_matrix=used_spare_matrix)


def _set_up(options: ShardOptions, setup: str, saved: Path) -> None:
    """As in CI, the tests see what it exports."""
    save = [Path(sys.executable).as_posix(), "-I", "-c", _SAVE_VARIABLES, saved.as_posix()]
    run_setup(options, f"{setup}\n{shlex.join(save)}")
    if saved.exists():
        os.environ.update(json.loads(saved.read_bytes()))


def _result(options: ShardOptions, case: str) -> CaseResult:
    if not options.suite.runs_a_script:
        with open_case(options, case) as execution:
            return next(execution.results)
    others = []
    for shard in options.job.shards:  # a command cannot be asked for one test
        with open_suite(replace(options, shard=shard)) as execution:
            results = list(execution.results)
        found = [result for result in results if result.case == case]
        if len({result.status for result in found}) > 1:
            raise BadInput(f"several tests have the id {quoted(case)}, and their results differ")
        if found:
            return found[0]
        others += [result.case for result in results]
        for problem in execution.problems:
            say(problem, err=True)
    raise BadInput(f"the command ran no test with the id {quoted(case)}", suggestion(case, others))


def main(scratch: Path) -> None:
    try:
        answer = _answer(pickle.loads((scratch / REQUEST).read_bytes()), scratch)
    except CiflowError as error:
        say(f"error: {error.message}" + (f"\nhelp: {error.help}" if error.help else ""), err=True)
        answer = Answer(error=error.message)
    (scratch / ANSWER).write_bytes(pickle.dumps(answer))
