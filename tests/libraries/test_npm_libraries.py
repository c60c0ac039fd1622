"""The shipped adapters and the jax-js example, against the real packages in node_modules."""

import functools
import math
from pathlib import Path

import onnx
import pytest

from ciflow.ci.matrix.load import load_matrix
from ciflow.core.ops import OPS
from ciflow.core.rules import attr_facts, case_facts, last_match
from ciflow.core.units import Depth
from ciflow.kernels.cases.catalogue import CaseScope, cases_of, find_case
from ciflow.kernels.libraries.javascript import ScriptCall
from ciflow.kernels.libraries.onnxruntime import request_for
from ciflow.kernels.numerics.calls import Computed, Task
from ciflow.kernels.numerics.judge import judge
from ciflow.kernels.numerics.precision import Precision
from tests.backends.direct import outcomes, shared_chromium, target
from tests.libraries.confirm import agrees, confirm
from tests.support import REPO

SMOKE = CaseScope(depth=Depth.SMOKE, nonfinite=False, views=False)

# For each library: its example, and cases with the verdict that each must get.
NAMED = {
    "onnxruntime-web": (
        "onnxruntime-web",
        {"layer_norm/f32/constant": "fail", "round/f32/size-65": "fallback"},
    ),
    "onnxruntime-web/webgpu": ("onnxruntime-web", {"layer_norm/f32/offset": "fail"}),
    "tfjs": (
        "tfjs",
        {
            "argmax/f32/ties": "fail",
            "matmul/f32/inner-0": "error",
            "layer_norm/f32/constant": "skip",
            "linear/f32/15x17x33": "pass",  # it loads past the end of a buffer, and multiplies that by zero
        },
    ),
    "adapter.mjs": (
        "jax-js",
        {"matmul/f32/batched-right": "fail", "add/f32/scalar": "pass", "add/f32/empty": "pass"},
    ),
}


@pytest.fixture(scope="module")
def browser():
    with shared_chromium() as browser:
        yield browser


@functools.cache
def typical_cases():
    return [typical_case(op.name) for op in OPS.values() if "f32" in op.dtypes]


def task_of(case):
    call = case.call()
    expected = case.expected(call, Precision(webgpu=True))
    return Task(call, expected.specs), expected


def verdicts(library, folder, cases, backend="chromium"):
    tasks, expected = zip(*map(task_of, cases), strict=True)
    _, results = outcomes(target(folder, library, backend), tasks)
    found = {}
    for case, task, right, outcome in zip(cases, tasks, expected, results, strict=True):
        found[case.id] = (
            judge(task.call, right, outcome) if isinstance(outcome, Computed) else outcome
        ).status
    return found


def typical_case(op):
    """The first that has a few elements."""
    return next(case for case in cases_of(f"{op}/f32", SMOKE) if case.call().elements > 8)


@pytest.mark.parametrize(
    ("library", "least_passes"),
    [("onnxruntime-web", 50), ("onnxruntime-web/webgpu", 50), ("tfjs", 70), ("adapter.mjs", 50)],
)
def test_a_case_of_every_op_passes_unless_the_example_says_why_not(browser, library, least_passes):
    example, named = NAMED[library]
    folder = REPO / "examples" / example
    cases = [*typical_cases(), *map(find_case, named)]
    found = verdicts(library, folder, cases)
    assert {case: found[case] for case in named} == named
    assert list(found.values()).count("pass") >= least_passes
    rules = load_matrix(folder / "matrix.toml").rules.xfail
    for case in cases:
        if found[case.id] not in ("pass", "skip"):
            facts = case_facts(case.id, case.op, case.dtype) | attr_facts(case.call().attrs)
            assert last_match(rules, {**facts, "library": library}), case.id


def test_f16_reaches_onnxruntime_in_firefox():
    found = verdicts("onnxruntime-web", REPO, [find_case("mul/f16/size-65")], "firefox")
    assert found == {"mul/f16/size-65": "pass"}


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_every_model_is_valid_onnx_of_the_right_size():
    """ONNX's own shape inference holds the builders to PyTorch, with no browser."""
    inferred = 0
    for op in OPS.values():
        for case in [] if op.elementwise or "f32" not in op.dtypes else cases_of(f"{op.name}/f32", SMOKE):
            task, _ = task_of(case)
            if not isinstance(request := request_for(task), ScriptCall):
                assert request.status == "skip", (case.id, request)
                continue
            model = onnx.shape_inference.infer_shapes(onnx.load_from_string(request.model), strict_mode=True)
            result = model.graph.output[0].type.tensor_type
            if result.HasField("shape") and not task.call.attrs.get("ceil_mode"):  # opset 21 rounds otherwise
                assert math.prod(size.dim_value for size in result.shape.dim) == task.output.size, case.id
                inferred += 1
    assert inferred > 500


def test_an_adapter_takes_under_40_lines():
    assert len(Path(REPO, "examples/jax-js/adapter.mjs").read_text().splitlines()) < 40


@pytest.mark.parametrize("library", ["onnxruntime-web", "onnxruntime-web/webgpu", "tfjs", "jax-js"])
def test_each_finding_shows_with_its_library_alone(browser, library):
    rows = confirm(browser, library, ["webgpu"])
    assert len(rows) > 5
    assert [name for name, right, got in rows if agrees(got, right)] == []
