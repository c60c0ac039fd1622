"""Stores what this ciflow makes of a project, for every later one to read.

Copy the newest `project` to tests/releases/COMMIT, add what the release brought, and run:

    python -m tests.releases.record COMMIT
    python -m tests.releases.numerics >tests/releases/COMMIT/numerics.json
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ciflow.cli.adhoc import adhoc_job
from ciflow.core.shards import Shard
from ciflow.core.units import CATALOGUE
from ciflow.suites.ops.listing import case_by_id
from ciflow.suites.shard import ShardOptions
from tests.numerics.test_cases import digest
from tests.support import ciflow, clean_environment

HERE = Path(__file__).parent
COMMIT = {"GITHUB_SHA": "c" * 40}

REPORTS = [
    "results/green --flow pr",
    "results/green",
    "results/red --flow pr",
    "results/red --against results/green",
    "results/speed --flow nightly",
    "results/fuzz",
]


def plan_of(project):
    return json.loads(ciflow("plan", "--json", cwd=project).stdout)["jobs"]


def outcome_of(project, arguments):
    done = ciflow("report", *arguments.split(), "--json", cwd=project, env=COMMIT)
    report = json.loads(done.stdout)
    return {
        "status": done.returncode,
        **{key: report[key] for key in ("ok", "counts", "missing", "problems")},
        "failures": sorted(f"{line['job']} {line['case']}" for line in report["failures"]),
        "new": len(report.get("changes", {}).get("new", ())),
    }


def inputs_of(project, ids):
    """A digest of the call that each id stands for."""
    options = ShardOptions(
        job=adhoc_job("torch", None, CATALOGUE), shard=Shard(1, 1), folder=project, out=project
    )
    return {case: digest(case_by_id(options, case)) for case in ids}


def run_script(project, job, out, **env):
    """Every shard of a job, through the rendered script."""
    command = ["bash", ".ci/test.sh", job, "--out", out]
    return subprocess.run(command, cwd=project, env=clean_environment(**COMMIT, **env), capture_output=True)


def ids_in(results):
    lines = (json.loads(line) for file in results.rglob("*.jsonl") for line in file.read_text().splitlines())
    return sorted({line["case"] for line in lines if "op" in line})


def record(project):
    jobs = sorted({row["id"] for row in plan_of(project) if row["flow"] == "pr"})
    for job in [*jobs, "speed.linux.torch"]:
        run_script(project, job, "first")
    for command in (["timings", "first"], ["baseline", "first"]):
        assert ciflow(*command, cwd=project).returncode == 0
    shutil.rmtree(project / "first")
    # A unit that is too long for a shard is cut by case.
    timings = json.loads((path := project / "ciflow-timings.json").read_text())
    timings["jobs"]["ops.linux.torch"]["neg/f32"][0] = 90
    path.write_text(json.dumps(timings, indent=1) + "\n")
    assert ciflow("render", cwd=project).returncode == 0
    for job in jobs:
        run_script(project, job, "results/green")
    for job in ("ops.linux.torch", "unit.linux"):
        run_script(project, job, "results/red", WRONG="neg")
    run_script(project, "speed.linux.torch", "results/speed")
    fuzz = "fuzz ops.linux.torch --op neg --op relu --cases 12 --seed 7 --out results/fuzz"
    ciflow(*fuzz.split(), cwd=project, env={**COMMIT, "WRONG": "neg"})
    for path in project.rglob("*.jsonl"):
        path.write_text(path.read_text().replace(f"{project}/", ""))
    ids = [*ids_in(project / "results/green"), *ids_in(project / "results/fuzz"), "neg/f32/size-65@7"]
    return {
        "plan": plan_of(project),
        "reports": {arguments: outcome_of(project, arguments) for arguments in REPORTS},
        "inputs": inputs_of(project, ids),
    }


if __name__ == "__main__":
    stored = HERE / sys.argv[1]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(stored / "project", Path(folder, "project")))
        assert ciflow("render", cwd=copy).returncode == 0
        (stored / "expected.json").write_text(json.dumps(record(copy), indent=1) + "\n")
        shutil.copytree(
            copy, stored / "project", ignore=shutil.ignore_patterns("*cache*"), dirs_exist_ok=True
        )
