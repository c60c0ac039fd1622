"""Tolerance, skip and xfail rules, through real runs of a Python adapter."""

import json
from dataclasses import replace

import pytest

from ciflow.core.results import Status
from ciflow.suites.ops.listing import rules_without_cases
from tests.runner.in_process import options_for, run_shard
from tests.support import ciflow, verdicts

ADAPTER = """\
import torch

def run(call):
    y = getattr(torch, call.op)(*call.inputs, **call.attrs)
    return [y * 1.0005 if (call.op, call.dtype) == ("tanh", "f32") else y]
"""

MATRIX = """\
[machines.linux]
os = "linux"
gpu = "software"
[suites.ops]
backends = ["torch"]
library = "adapter.py"
ops = ["tanh", "neg"]
dtypes = ["f32", "f16"]
shards = {shards}
[flows.pr]
suites = ["ops"]
machines = ["linux"]
"""
JOB = "ops.linux.torch"


@pytest.fixture
def run(tmp_path):
    def with_rules(rules, *arguments, shards=1):
        (tmp_path / "adapter.py").write_text(ADAPTER)
        (tmp_path / "matrix.toml").write_text(MATRIX.format(shards=shards) + rules)
        return ciflow("run", JOB, *arguments, cwd=tmp_path)

    return with_rules


def statuses(folder, unit):
    return {line["status"] for case, line in verdicts(folder).items() if case.startswith(f"{unit}/")}


def test_a_failure_carries_a_command_that_repeats_it(run, tmp_path):
    assert run("", "--seed", "5").returncode == 1
    line = verdicts(tmp_path)["tanh/f32/size-65@5"]
    assert line["repro"] == f"ciflow repro tanh/f32/size-65@5 --job {JOB}"
    again = ciflow(*line["repro"].split()[1:], cwd=tmp_path)
    assert again.returncode == 1
    assert line["reason"] in again.stdout
    assert "worst elements first" in again.stdout
    assert ciflow("repro", "tanh/f32/size-65@5", "--backend", "torch", cwd=tmp_path).returncode == 0


def test_the_last_matching_tolerance_wins_and_other_machines_rules_do_not_apply(tmp_path):
    rules = """
[[tolerance]]
rtol = 1e-3
[[tolerance]]
case = "*/size-?"
rtol = 1e-5
[[tolerance]]
gpu = "intel"
rtol = 1e-2
"""
    failed = run_shard(tmp_path, f'ops = "tanh"{rules}', ADAPTER).having(Status.FAIL)
    assert {result.case for result in failed} == {f"tanh/f32/size-{n}" for n in range(1, 6)}


def test_a_tolerance_that_accepts_anything_is_red_and_named(run, tmp_path):
    loose = {
        "neg/f16": ("atol = 1e9", "off by 1"),
        "neg/f32": ("rtol = 1.0", "all zeros"),
        "tanh/f16": ("rtol = 0.3", "25% too small"),
    }
    rules = "".join(f'[[tolerance]]\ncase = "{unit}/*"\n{keys}\n' for unit, (keys, _) in loose.items())
    assert run(f"[[tolerance]]\nrtol = 1e-3\n{rules}").returncode == 1
    assert {line["status"] for line in verdicts(tmp_path).values()} == {"pass"}
    report = json.loads(ciflow("report", "--flow", "pr", "--json", cwd=tmp_path).stdout)
    assert not report["ok"]
    for number, (unit, problem) in enumerate(zip(loose, report["problems"], strict=True), 2):
        assert all(words in problem for words in (unit, f"[[tolerance]] {number}", loose[unit][1]))


def test_a_skip_is_counted_with_its_reason(run, tmp_path):
    done = run('[[skip]]\nop = "tanh"\nreason = "::error::\\tsee the tracker"\n')
    assert done.returncode == 0
    assert statuses(tmp_path, "tanh/f32") == {"skip"}
    assert "skipped: ::error::\tsee the tracker" in done.stdout


def test_comparing_no_number_is_a_problem_and_a_rule_without_cases_gives_a_warning(tmp_path, caplog):
    rules = '[[skip]]\ncase = "!*/empty*"\nreason = "x"\n[[skip]]\ncase = "size-5"\nreason = "x"\n'
    [problem] = run_shard(tmp_path, f'ops = "neg"\n{rules}').execution.problems
    assert "no number was compared" in problem
    assert "[[skip]] 2 matches no case" in caplog.text and "[[skip]] 1" not in caplog.text


def test_only_the_first_shard_names_a_rule_without_cases(tmp_path):
    options = options_for(tmp_path, 'ops = "unary"\nshards = 2\n[[skip]]\ncase = "size-5"\nreason = "x"\n')
    assert [len(rules_without_cases(replace(options, shard=one))) for one in options.job.shards] == [1, 0]


def test_a_job_in_which_nothing_passed_is_red(run):
    done = run('[[skip]]\nreason = "all of it"\n')
    assert done.returncode == 1
    assert "nothing passed" in done.stdout


def test_an_xfail_rule_is_green_while_something_fails_under_it_and_red_once_nothing_does(run, tmp_path):
    done = run(
        '[[xfail]]\nop = "tanh"\nreason = "known"\n[[xfail]]\nop = "neg"\ndtype = "f16"\nreason = "fixed"\n'
    )
    assert done.returncode == 1
    assert statuses(tmp_path, "tanh/f32") == {"pass", "xfail"}
    assert statuses(tmp_path, "tanh/f16") == statuses(tmp_path, "neg/f32") == {"pass"}
    assert statuses(tmp_path, "neg/f16") == {"xpass"}
    assert "nothing failed under [[xfail]] 2" in done.stdout


def test_a_rule_that_spans_shards_is_judged_by_the_report(run, tmp_path):
    rules = '[[xfail]]\nop = "tanh"\nreason = "known"\n[[xfail]]\nop = "neg"\nreason = "fixed"\n'
    assert [run(rules, "--shard", f"{n}/2", shards=2).returncode for n in (1, 2)] == [0, 0]
    report = json.loads(ciflow("report", "--flow", "pr", "--json", cwd=tmp_path).stdout)
    assert not report["ok"]
    assert {(line["op"], line["status"]) for line in report["failures"]} == {("neg", "xpass")}
