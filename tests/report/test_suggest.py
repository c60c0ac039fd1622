"""`report --suggest`: its rules cover every failure and no pass, and turn a real run green."""

import itertools
import random
import shutil
import tomllib

from ciflow.ci.matrix.load import load_matrix
from ciflow.ci.plan.planner import make_plan
from ciflow.ci.report.formats.rules import as_rules, problems_beyond_rules
from ciflow.core.ids import JobId
from ciflow.core.rules import case_facts, last_match
from tests.report.results import HOSTILE, case, ciflow_in_process, report_of, write_shard
from tests.support import ciflow, result_lines

MATRIX = """\
[machines.a]
os = "linux"
gpu = "software"
[machines.b]
os = "windows"
gpu = "software"
[suites.ops]
library = "builtin"
backends = ["chromium", "firefox", "wgpu"]
[flows.pr]
suites = "ops"
machines = ["a", "b"]
"""
JOBS = [f"ops.{machine}.{backend}" for machine in "ab" for backend in ("chromium", "firefox", "wgpu")]


def suggested(tmp_path, jobs, planned=JOBS, **header):
    for job, cases in jobs.items():
        write_shard(tmp_path, job, cases, **header)
    text = "\n".join(as_rules(report_of(tmp_path), {JobId(job): {} for job in planned} if planned else None))
    (tmp_path / "matrix.toml").write_text(MATRIX + text)
    return [
        {key: rule[key] for key in rule if key != "reason"} for rule in tomllib.loads(text).get("xfail", [])
    ]


def covered(tmp_path, jobs):
    """What the loaded rules select, by the runner's own logic."""
    plan = make_plan(load_matrix(tmp_path / "matrix.toml"))
    return {
        (job, line["case"])
        for job, cases in jobs.items()
        for line in cases
        if last_match(plan.jobs[job].rules.xfail, case_facts(line["case"], line.get("op"), line.get("dtype")))
    }


def failed(jobs):
    return {(job, line["case"]) for job, cases in jobs.items() for line in cases if line["status"] == "fail"}


def test_appending_the_rules_turns_a_real_run_green(failing_project, tmp_path):
    shutil.copytree(failing_project, tmp_path, dirs_exist_ok=True)
    matrix = tmp_path / "matrix.toml"
    done = ciflow_in_process("report", "before", "--flow", "pr", "--suggest", cwd=tmp_path)
    assert done.returncode == 1 and done.stdout.count("[[xfail]]") == 2 and "warning" not in done.stderr
    matrix.write_text(matrix.read_text() + done.stdout)
    for job in ("ops.box.torch", "own.box"):
        assert ciflow("run", job, "--out", "after", cwd=tmp_path).returncode == 0
    done = ciflow_in_process("report", "after", "--flow", "pr", "--suggest", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "") and "warning" not in done.stderr
    lines = result_lines(tmp_path / "after")
    assert {line["status"] for line in lines if line.get("rule") == "[[xfail]] 2"} == {"xfail"}
    assert {line["op"] for line in lines if line.get("rule") == "[[xfail]] 2"} == {"expm1", "abs"}


def test_rules_can_be_appended_to_a_file_that_the_matrix_must_read(tmp_path):
    write_shard(tmp_path / "results", JOBS[0], [case("add/f32/a", "fail"), case("add/f32/b")])
    (tmp_path / "matrix.toml").write_text(MATRIX)
    (tmp_path / "known.toml").write_bytes(b"# mine\r\n")
    done = ciflow_in_process("report", "results", "--suggest", "--into", "known.toml", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "") and "does not read known.toml" in done.stderr
    text = (tmp_path / "known.toml").read_bytes().decode()
    assert text.startswith("# mine\r\n\r\n[[xfail]]\r\n")
    assert tomllib.loads(text)["xfail"][0]["case"] == ["add/f32/a"]


def test_any_mix_is_covered_exactly_by_no_more_rules_than_jobs(tmp_path):
    ids = list(map("/".join, itertools.product(["add", "add_"], ["f32", "f16"], ["size-1", "size-10", "a"])))
    for seed in range(40):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        faults = [
            (rng.choice([*JOBS, "ops", ".a.", "firefox"]), rng.choice([*ids, "add/", "f16", "size"]))
            for _ in "123"
        ]
        jobs = {
            job: [case(id, "fail" if any(j in job and i in id for j, i in faults) else "pass") for id in ids]
            for job in JOBS
        }
        ran = dict(rng.sample(sorted(jobs.items()), rng.choice([3, 6])))
        rules = suggested(folder, ran, rng.choice([JOBS, None]))
        assert covered(folder, jobs) == failed(ran), seed
        assert len(rules) <= len({job for job, _ in failed(ran)})


def test_one_fault_is_one_rule_with_no_needless_selector(tmp_path):
    def cases(job):
        status = "fail" if "firefox" in job else "pass"
        return [
            case("add/f32/a"),
            *(case(f"{op}/f16/{name}", status) for op in ("add", "mul") for name in "ab"),
        ]

    rules = suggested(tmp_path, {job: cases(job) for job in JOBS})
    assert rules == [{"backend": "firefox", "op": ["add", "mul"], "dtype": "f16"}]


def test_a_shared_fault_and_a_lone_one_are_two_rules(tmp_path):
    jobs = {
        job: [case("add/f32/a", "fail"), case("add/f32/b", "fail" if job == JOBS[0] else "pass")]
        for job in JOBS
    }
    rules = suggested(tmp_path, jobs)
    assert rules == [{"case": ["add/f32/a"]}, {"machine": "a", "backend": "chromium", "case": ["add/f32/b"]}]


def test_rules_outlive_the_seed(tmp_path):
    failing = ["add/f32/fuzz-1-0", "add/f32/fuzz-1-5", "add/f32/shrunk-ab12", "mul/f32/a@7"]
    passing = ["add/f32/a", "add/f32/fuzz-1-1", "mul/f32/fuzz-1-2"]
    [rule] = suggested(tmp_path, {JOBS[0]: [*(case(id, "fail") for id in failing), *map(case, passing)]})
    assert rule["case"] == ["add/f32/fuzz-*", "add/f32/shrunk-*", "mul/f32/a"]


def test_odd_ids_are_selected_and_nothing_else(tmp_path):
    failing = [HOSTILE, "t.py::test[a*b]", ' t.py::test["\\😀"] ']
    jobs = {JOBS[0]: [*(case(id, "fail", reason=HOSTILE) for id in failing), case("t.py::test[a--b]")]}
    suggested(tmp_path, jobs)
    assert covered(tmp_path, jobs) == failed(jobs)


def test_a_run_with_no_matrix_is_selected_by_library_and_backend(tmp_path):
    rules = suggested(tmp_path, {"adhoc-123abc.local.wgpu": [case("add/f32/a", "fail")]}, library="builtin")
    assert rules == [{"library": "builtin", "backend": "wgpu", "case": ["add/f32/a"]}]


def test_incomplete_results_get_no_glob_and_a_warning(tmp_path):
    [rule] = suggested(tmp_path, {JOBS[0]: [case("add/f32/a", "fail"), case("add/f32/b", "fail")]}, shards=2)
    assert rule["case"] == ["add/f32/a", "add/f32/b"]
    assert list(problems_beyond_rules(report_of(tmp_path))) == [
        f"an xfail rule cannot cover this, so fix it: {JOBS[0]} 2/2: no results"
    ]
