"""The known failures of `builtin`, against the arithmetic of PyTorch's CUDA kernels."""

import json
from dataclasses import replace

import pytest

from ciflow.core.libraries import Shipped
from ciflow.core.platforms import Backend
from ciflow.core.results import NOT_RUN, CaseResult, Status
from ciflow.kernels.backends.host import Target
from ciflow.kernels.backends.torch import service
from ciflow.kernels.libraries.known_failures import known_failures
from ciflow.suites.recording import with_xfails
from tests.runner.in_process import InProcessHost, run_shard

COPIED = "from tests.devices.cuda_arithmetic import run"
LISTED = """
[[case]]
name = "listed"
op = "interpolate"
shapes = [[1, 1, 28]]
attrs = { size = [4] }
[[case]]
name = "listed"
op = "cross_entropy"
shapes = [[4000, 2, 1], [4000, 1]]
"""


class CudaHost(InProcessHost):
    def __init__(self, source=COPIED, version="2.13.0+cu130"):
        super().__init__(source)
        self.known = known_failures("cuda", version)

    def start(self):
        return replace(super().start(), known_failures=self.known)


def run(folder, op, dtype, cases, host, rules=""):
    keys = f'ops = "{op}"\ndtypes = "{dtype}"\ngradients = true\n'
    others = json.dumps(["*", *(f"!*/{case}" for case in cases)])
    listed = LISTED if "listed" in cases[0] else ""
    return run_shard(folder, f'{keys}{listed}[[skip]]\ncase = {others}\nreason = "slow"\n{rules}', host=host)


def statuses(finished):
    return {result.status for result in finished.results} - {Status.SKIP}


@pytest.mark.parametrize(
    ("op", "dtype", "failing", "passing", "link"),
    [
        ("cumsum", "f16", "size-257", "size-1", "180150"),
        ("group_norm", "bf16", "offset", "zeros", "183946"),
        ("group_norm", "f16", "offset", "zeros", "183946"),
        ("std", "f32", "past-squares*", "huge", "180156"),
        ("round", "bf16", "large-decimals-1", "halves", "UnaryFractionKernels.cu"),
        ("cross_entropy", "bf16", "listed", "image-weights", "29429"),
        ("nll_loss", "f32", "view-permuted-grad-0", "plain-grad-0", "175084"),
        ("interpolate", "f32", "listed-grad-0", "nearest-up-grad-0", "UpSample.cuh"),
    ],
)
def test_the_fault_is_expected_and_the_cases_that_pass_are_not_stale(
    tmp_path, op, dtype, failing, passing, link
):
    finished = run(tmp_path, op, dtype, [failing, passing], CudaHost())
    assert statuses(finished) == {Status.XFAIL, Status.PASS}
    assert all(link in result.reason and result.repro for result in finished.having(Status.XFAIL))
    assert not any(result.rule for result in finished.having(Status.PASS))


def test_it_is_red_in_a_release_that_has_the_fix(tmp_path):
    finished = run(tmp_path, "group_norm", "bf16", ["offset"], CudaHost(version="2.14.0.dev20260801+cu130"))
    assert statuses(finished) == {Status.FAIL}


@pytest.mark.parametrize(
    ("op", "case", "body", "status"),
    [
        ("cumsum", "size-257", "return [call.inputs[0].cumsum_(-1)]", Status.FAIL),
        ("round", "halves", "return [(call.inputs[0] + 0.5).floor()]", Status.FAIL),
        ("cumsum", "size-257", "raise RuntimeError('out of memory')", Status.ERROR),
        ("cumsum", "size-257", "raise SystemExit", Status.ERROR),
    ],
)
def test_another_fault_in_the_same_op_is_red(tmp_path, op, case, body, status):
    assert statuses(run(tmp_path, op, "f16", [case], CudaHost(f"def run(call): {body}"))) == {status}


def test_the_cases_that_are_given_up_after_crashes_are_never_excused(tmp_path):
    host = CudaHost("def run(call): raise SystemExit")
    host.known = (replace(host.known[0], symptom=""),)
    failures = run(tmp_path, "cumsum", "f16", ["size-*"], host).having(Status.ERROR)
    assert failures and all(result.has(NOT_RUN) for result in failures)


def test_an_xfail_rule_for_the_same_fault_does_not_turn_stale(tmp_path):
    rule = '[[xfail]]\nop = "cumsum"\nreason = "ours"\n'
    finished = run(tmp_path, "cumsum", "f16", ["size-1", "size-257"], CudaHost(), rule)
    rules = finished.options.job.rules
    results = list(with_xfails(finished.results, rules, [rules.xfail[0].name]))
    assert {result.status for result in results} == {Status.SKIP, Status.PASS, Status.XFAIL}


@pytest.mark.parametrize(("library", "is_excused"), [(Shipped.BUILTIN, True), ("mine.py", False)])
def test_only_builtin_is_excused(tmp_path, monkeypatch, library, is_excused):
    (tmp_path / "mine.py").write_text(COPIED)
    monkeypatch.syspath_prepend(tmp_path)  # restores the path that loading an adapter extends
    monkeypatch.setattr(service, "known_failures", lambda _, version: known_failures("cuda", version))
    adapter, _ = service.serve(Target(backend=Backend.TORCH, library=library, folder=tmp_path))
    assert bool(adapter.known_failures) == is_excused


def test_on_the_cpu_only_a_channels_last_group_norm_is_excused():
    [known] = known_failures("cpu", "2.13.0")
    reason = "6 of 12 wrong; worst at [0]\nthe call: group_norm({} f32[3, 4, 1, 1], num_groups=2)"
    for layout, is_excused in [("channels-last", True), ("strided", False)]:
        failure = CaseResult(
            case="group_norm/f32/view-combo-01", status=Status.FAIL, reason=reason.format(layout)
        )
        assert known.explains(failure) is is_excused
