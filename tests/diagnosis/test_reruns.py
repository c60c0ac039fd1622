"""What a shard learns by running a failure again with a changed call, or with an edited shader."""

from dataclasses import replace
from unittest.mock import patch

import pytest

from ciflow.ci.report.causes import by_cause
from ciflow.core.results import Status
from ciflow.kernels.backends.webgpu.loop_limit import LoopLimit
from ciflow.kernels.diagnosis.edits import slips
from ciflow.kernels.libraries.kernel import Shader
from ciflow.suites.ops import rerunning
from ciflow.suites.ops.run import open_shard
from tests.runner import in_process
from tests.runner.in_process import options_for, run_shard

WRONG_WHEN = """
import torch
from ciflow.testing import eager
def run(call):
    x, [y] = call.inputs[0], eager(call)
    noise = torch.arange(y.numel()).view(y.shape).cos()
    return y + noise * (1 + y.abs()) if x.numel() and ({}) else y
"""
SHADER = """@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> count: u32;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= count { return; }
  y[id.x] = FORMULA;
}
"""
TABLE = """[[kernel]]
op = "OP"
when = "input.size < 5000"
file = "OP.wgsl"
bindings = { x = "input", y = "output" }
uniforms.count = "input.size"
workgroups = "ceil(output.size / 64)"
"""


def keys_for(*ops):
    return f'ops = {list(ops)}\ndtypes = "f32"\nnonfinite = false\n'


def leading(results):
    [[example, *_], *_] = by_cause(result for result in results if result.status is Status.FAIL)
    return dict(example.diagnosis.statements())


@pytest.mark.parametrize(
    ("op", "condition", "change"),
    [
        ("neg", "not x.is_contiguous()", "with `input` contiguous in place of"),
        ("neg", "x.abs().max() > 1e4", "with `input` scaled down from a magnitude of"),
        ("neg", "x.ndim == 1 and len(x) > 1000", "with `input` cut to [1000], but not to [1001]"),
        ("tril", "call.attrs['diagonal'] < 0", "with `diagonal`=0 in place of -"),
        ("neg", "True", None),
    ],
)
def test_the_change_that_makes_a_failure_pass_is_named_and_no_other(tmp_path, op, condition, change):
    shard = run_shard(tmp_path, keys_for(op), WRONG_WHEN.format(condition), workers=1)
    passes = leading(shard.results).get("passes")
    assert passes.startswith(change) and "; or" not in passes if change else passes is None


def test_a_kernel_that_crashes_on_changed_calls_keeps_its_verdicts(tmp_path):
    adapter = WRONG_WHEN.format("x.ndim == 1 and len(x) > 1000").replace(
        "    noise", "    if x.shape == (1000,): raise SystemExit\n    noise"
    )
    with patch.object(rerunning.Probe, "passing_changes", lambda *_: ()):
        plain = run_shard(tmp_path, keys_for("neg"), adapter, workers=1)
    probed = run_shard(tmp_path, keys_for("neg"), adapter, workers=1)
    assert (1000,) in [call.inputs[0].shape for call in probed.host.calls[len(plain.host.calls) :]]
    assert (probed.results, probed.execution.problems) == (plain.results, plain.execution.problems)


def test_an_edit_is_named_only_if_it_repairs_the_shader(tmp_path):
    formulas = {"square": "x[id.x] + x[id.x]", "neg": "exp(x[id.x])"}
    for op, formula in formulas.items():
        (tmp_path / f"{op}.wgsl").write_text(SHADER.replace("FORMULA", formula))
    (tmp_path / "k.toml").write_text("".join(TABLE.replace("OP", op) for op in formulas))
    matrix = in_process.MATRIX.replace('"torch"', '"wgpu"').replace("adapter.py", "k.toml")
    with (
        patch.object(in_process, "MATRIX", matrix),
        patch.object(LoopLimit, "note", lambda *_: None),  # it would start one more device
        open_shard(options_for(tmp_path, keys_for(*formulas), workers=1)) as execution,
    ):
        results = list(execution.results)
    square, neg = (leading(result for result in results if result.op == op) for op in formulas)
    assert "at square.wgsl:7, `*` in place of `+`" in square["cause"]
    assert "cause" not in neg


def test_types_attributes_comments_and_declarations_are_not_edited():
    source = "@workgroup_size(8) // a + b\nfn f(v: vec2<f32>) -> f32 {\n  let t = 1.5e-3 * g(2u);\n}"
    shader = Shader("f.wgsl", source, "f")
    lines = {edit.applied_to(shader).source.split("\n")[2] for edit in slips(shader)}
    assert lines == {f"  let t = 1.5e-3 {rest};" for rest in ("/ g(2u)", "+ g(2u)", "* g(1u)", "* g(3u)")}


def test_an_edit_finds_its_line_in_another_variant_of_the_shader():
    shader = Shader("f.wgsl", "a -= b;\na -= b;", "f")
    last, _ = slips(shader)
    assert last.applied_to(replace(shader, source=f"c;\n{shader.source}")).source == "c;\na -= b;\na += b;"
