"""The cache of expected values and bounds may save time, and must change nothing else."""

import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import ciflow
from ciflow.core.platforms import Gpu
from ciflow.core.results import Status
from ciflow.core.units import Depth, KnownOps, MatmulPrecision
from ciflow.kernels.cases import bound_cache, oracle
from ciflow.kernels.cases.catalogue import CaseScope, cases_of, find_case
from ciflow.kernels.numerics.calls import Computed
from ciflow.kernels.numerics.judge import judge
from ciflow.kernels.numerics.precision import Precision, Terms
from ciflow.kernels.numerics.tensors import Tensor
from ciflow.testing import define_op
from tests.render.linters import lint
from tests.render.projects import Project, matrix_text

PRECISION = Precision(webgpu=False)
CASE = find_case("cross_entropy/f32/smoothing-grad-0")
CALL = CASE.call()


@pytest.fixture
def computing(tmp_path, monkeypatch):
    """Turns the cache on, and counts what is computed."""
    monkeypatch.setenv("CIFLOW_BOUND_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(ciflow, "_imported_at", time.time())
    monkeypatch.setattr(bound_cache, "expect", Mock(wraps=oracle.expect))
    return bound_cache.expect


@pytest.fixture
def file(tmp_path, computing):
    return tmp_path / f"cache/ciflow-bounds-{bound_cache._software_digest()}.sqlite"


def assert_right(case=CASE):
    call = case.call()
    got, right = case.expected(call, PRECISION), oracle.expect(call, PRECISION, case.terms)
    assert (got.specs, got.origin) == (right.specs, right.origin)
    np.testing.assert_array_equal([got.values, got.allowed], [right.values, right.allowed])


def test_a_case_is_computed_once(computing):
    assert_right()
    assert_right(find_case(CASE.id))
    assert computing.call_count == 1


@pytest.mark.parametrize(
    "change",
    [
        {"call": replace(CALL, attrs={**CALL.attrs, "label_smoothing": 0.5})},
        {
            "call": replace(
                CALL, inputs=(Tensor.of(CALL.inputs[0].values() + 1, CALL.dtype), *CALL.inputs[1:])
            )
        },
        {"call": replace(CALL, backward=replace(CALL.backward, upstream=(Tensor.of(3, CALL.dtype),)))},
        {"precision": replace(PRECISION, gpu=Gpu.NVIDIA)},
        {"precision": replace(PRECISION, matmul_precision=MatmulPrecision.HIGH)},
        {"terms": Terms.FUZZED},
    ],
    ids=["attribute", "input", "upstream", "gpu", "matmul precision", "terms"],
)
def test_any_change_to_a_case_is_computed(computing, change):
    arguments = {"call": CALL, "precision": PRECISION, "terms": Terms.RANDOM}
    for one in (arguments, arguments | change) * 2:
        bound_cache.cached_expect(**one)
    assert computing.call_count == 2


def test_other_source_or_another_torch_starts_anew(computing, tmp_path, monkeypatch):
    monkeypatch.setattr(bound_cache, "_SOURCE", tmp_path)
    monkeypatch.setattr(bound_cache, "_software_digest", bound_cache._software_digest.__wrapped__)
    for count, (source, version) in enumerate([("a = 1", "2.7"), ("a = 2", "2.7"), ("a = 2", "2.8")], 1):
        (tmp_path / "bounds.py").write_text(source)
        monkeypatch.setattr(torch.version, "git_version", version)
        monkeypatch.setattr(ciflow, "_imported_at", time.time() + 10)
        assert_right()
        assert_right()
        assert computing.call_count == count
    assert len(list(tmp_path.glob("cache/*"))) == 1


def test_nothing_is_stored_if_the_source_was_edited_during_the_run(computing, file, monkeypatch):
    monkeypatch.setattr(bound_cache, "_software_digest", bound_cache._software_digest.__wrapped__)
    monkeypatch.setattr(ciflow, "_imported_at", 0)
    assert_right()
    assert not file.parent.exists()


def test_a_users_reference_is_never_stored(computing, file):
    op = define_op(lambda x: x * 2, {"x": "m n"}, name="double")
    scope = CaseScope(depth=Depth.SMOKE, nonfinite=False, views=False)
    assert_right(cases_of("double/f32", scope, KnownOps([op]))[0])
    assert not file.parent.exists()


def test_a_failure_comes_from_a_bound_that_is_computed(computing):
    right = CASE.expected(CALL, PRECISION).values
    for factor, status, count in ((1, Status.PASS, 1), (1.01, Status.FAIL, 2)):
        computed = Computed(outputs=(Tensor.of(right * factor, CALL.dtype),))
        assert judge(CALL, CASE.expected(CALL, PRECISION), computed).status is status
        assert computing.call_count == count


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, value: data.replace(value, bytes(len(value))),
        lambda data, value: data[: len(data) // 2],
        lambda data, value: b"not a database" * 100,
    ],
    ids=["a number", "cut off", "overwritten"],
)
def test_a_damaged_file_is_not_believed_and_is_repaired(computing, file, damage):
    value = CASE.expected(CALL, PRECISION).values.flat[0].tobytes()
    file.write_bytes(damage(file.read_bytes(), value))
    assert_right()
    assert_right()
    assert computing.call_count == 2


def test_a_locked_file_or_a_folder_that_cannot_be_made_is_harmless(computing, file, monkeypatch):
    assert_right()
    with closing(sqlite3.connect(file)) as other_worker:
        other_worker.execute("BEGIN EXCLUSIVE")
        assert_right()
    assert_right()
    monkeypatch.setenv("CIFLOW_BOUND_CACHE", str(file / "folder"))
    assert_right()
    assert computing.call_count == 3


def test_the_oldest_entries_make_room(computing, file, monkeypatch):
    monkeypatch.setattr(bound_cache, "_MAX_BYTES", 2000)
    cases = [find_case(f"{CASE.id}@{seed}") for seed in range(1, 9)]
    for case in (*cases, cases[-1], cases[-2]):
        assert_right(case)
    assert computing.call_count == len(cases)
    assert_right(cases[0])
    assert computing.call_count == len(cases) + 1


def test_a_workflow_keeps_it_for_gradients_unless_the_user_chose_a_folder(tmp_path):
    project = Project(tmp_path)

    def steps(keys):
        project.render(matrix_text(suite=keys))
        (job,) = (job for name, job in project.workflow("gpu")["jobs"].items() if name.startswith("test"))
        return {step.get("name"): step for step in job["steps"]}

    name = "Cache the expected gradients"
    assert name not in steps("")
    assert name not in steps('gradients = true\nenv.CIFLOW_BOUND_CACHE = "/cache"')
    cached = steps("gradients = true")
    assert cached[name]["with"]["path"] == cached["Test"]["env"]["CIFLOW_BOUND_CACHE"]
    lint(project.root)
