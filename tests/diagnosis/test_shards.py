"""A diagnosis from the shard that finds it to the formats that show it."""

from collections import Counter
from unittest.mock import Mock, patch

from ciflow.ci.report.causes import causes_of
from ciflow.ci.report.diagnosis import when_by_op
from ciflow.ci.report.formats.annotations import as_annotations
from ciflow.ci.report.formats.json import as_json
from ciflow.ci.report.formats.summary import as_summary
from ciflow.ci.report.formats.text import as_text
from ciflow.ci.report.merge import merge
from ciflow.ci.report.model import JobReport
from ciflow.core.ids import JobId, Unit
from ciflow.core.results import CaseResult, Status
from ciflow.kernels.cases.catalogue import CatalogueCase
from ciflow.suites import runner
from ciflow.suites.recording import Provenance, open_attempt, record_shard
from tests.runner import in_process
from tests.runner.in_process import RIGHT, InProcessHost, options_for

DROPS_A_TAIL = """
def run(call):
    a, b = call.inputs
    depth = a.shape[-1] // 4 * 4
    return a[..., :depth] @ b[:, :depth]
"""
RACES = """
import itertools
calls = itertools.count(1)
def run(call):
    return call.inputs[0].abs() * call.inputs[0].sin() * next(calls)
"""
REVERSES_TWICE = """@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> count: u32;
var<workgroup> tile: array<f32, 64>;
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
  let mirrored = group.x * 64 + 63 - lane;
  if mirrored < count {
    tile[63 - lane] = x[mirrored];
  }
  let i = group.x * 64 + lane;
  if i < count { y[i] = -tile[lane]; }
}
"""
TABLE = """[[kernel]]
op = "neg"
when = "input.size < 5000"
file = "neg.wgsl"
bindings = { x = "input", y = "output" }
uniforms.count = "input.size"
workgroups = "ceil(output.size / 64)"
"""


def recorded(folder, op):
    options = options_for(folder, f'ops = "{op}"\ndtypes = "f32"', workers=1)
    attempt = open_attempt(options, Provenance(commit=None))
    record_shard(attempt, (), Mock())
    return merge([attempt.path])


def report_of(folder, op, adapter):
    host = InProcessHost(adapter)
    with patch.object(runner, "host_for", lambda target: host):
        return recorded(folder, op)


def test_every_format_says_where_why_and_when(tmp_path):
    report = report_of(tmp_path, "bmm", DROPS_A_TAIL)
    where, cause, passes, when = map(str, causes_of(report, Status.FAIL)[0].statements)
    assert cause.startswith("cause: a tail is dropped: only the first")
    assert "when the last size of `input` is not a multiple of 4" in when
    for text in ("\n".join(as_text(report)), as_summary(report), "\n".join(as_annotations(report))):
        assert all(" ".join(line.split()) in " ".join(text.split()) for line in (where, cause, passes, when))
    assert when == f"when: {as_json(report)['jobs'][0]['when']['bmm']}"


def test_the_dtypes_that_pass_are_named():
    failure = CaseResult(case="neg/f16/a", op="neg", dtype="f16", status=Status.FAIL)
    ran = Counter({Unit("neg/f16"): 1, Unit("neg/f32"): 1, Unit("neg/bf16"): 0, Unit("abs/i32"): 1})
    job = JobReport(id=JobId("s.box"), shards=1, notable=[failure], ran=ran)
    assert when_by_op(job) == {"neg": "fails in f16, and not in f32"}


def test_a_green_shard_draws_no_case_again(tmp_path):
    with patch.object(CatalogueCase, "call", autospec=True, side_effect=CatalogueCase.call) as draws:
        report = report_of(tmp_path, "neg", RIGHT)
    assert report.ok and report.jobs[0].ends[1].conditions is None
    assert draws.call_count < 1.5 * report.counts.total()


def test_a_result_that_changes_between_calls_is_called_a_race(tmp_path):
    [cause, *_] = causes_of(report_of(tmp_path, "neg", RACES), Status.FAIL)
    assert any("differs from call to call" in statement.text for statement in cause.statements)


def test_a_missing_barrier_is_named_with_its_line(tmp_path):
    (tmp_path / "neg.wgsl").write_text(REVERSES_TWICE)
    (tmp_path / "k.toml").write_text(TABLE)
    matrix = in_process.MATRIX.replace('"torch"', '"wgpu"').replace("adapter.py", "k.toml")
    with patch.object(in_process, "MATRIX", matrix):
        [cause, *_] = causes_of(recorded(tmp_path, "neg"), Status.FAIL)
    assert (
        "cause",
        "a race: the case passes with a workgroupBarrier() after neg.wgsl:10",
    ) in cause.statements
