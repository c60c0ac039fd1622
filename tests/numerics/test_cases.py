import hashlib
import json
import re
import subprocess
import sys
from dataclasses import fields
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from ciflow.core.dtypes import BLOCKS, DType
from ciflow.core.ids import CaseId
from ciflow.core.ops import OPS, REQUIRED, SIGNATURES, Family, Op
from ciflow.core.units import Depth, select_ops, units_of
from ciflow.kernels.cases.catalogue import CaseScope, cases_of, find_case, named_cases
from ciflow.kernels.cases.special_values import special_values
from ciflow.kernels.cases.variations import variations
from ciflow.kernels.inputs.shapes import CallSpec
from ciflow.kernels.inputs.sizes import PAST_DISPATCH, PAST_WORKGROUPS
from ciflow.kernels.numerics.tensors import Tensor
from ciflow.kernels.ops import RECORDS
from ciflow.kernels.ops.__main__ import signatures_text

SMOKE = CaseScope(depth=Depth.SMOKE, nonfinite=True, views=True)
EVERYTHING = CaseScope(depth=Depth.FULL, nonfinite=True, views=True, mixed_dtypes=True, huge=True)
RECORDED = Path(__file__).with_name("recorded_cases.json")


@cache
def all_named_cases(op, dtype):
    return named_cases(f"{op}/{dtype}", EVERYTHING)


def test_the_catalogue_has_a_hundred_ops_without_counting_in_place_forms():
    assert sum(not op.in_place for op in OPS.values()) >= 100


def test_the_signatures_are_those_of_the_entries():
    """If this fails, run tools/update-gallery."""
    assert SIGNATURES.read_text() == signatures_text()
    assert {
        name: Op(**{key.name: getattr(op, key.name) for key in fields(Op)}) for name, op in RECORDS.items()
    } == OPS


def test_cases_are_listed_and_drawn_without_torch():
    code = (
        "from ciflow.kernels.cases.catalogue import find_case; find_case('rope/f16/far').call(); import sys;"
    )
    subprocess.run([sys.executable, "-c", f"{code} assert 'torch' not in sys.modules"], check=True)


def test_a_bound_is_derived_without_dynamo_and_stays_the_same_once_that_is_loaded():
    code = """
import sys
from ciflow.kernels.cases.catalogue import find_case
from ciflow.kernels.numerics.precision import Precision
case = find_case("cross_entropy/f32/smoothing")
before = case.expected(case.call(), Precision(webgpu=False)).allowed
assert "torch._dynamo" not in sys.modules
import torch._dynamo
assert case.expected(case.call(), Precision(webgpu=False)).allowed == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("value", [0, -0.0, 0.5, 2.0**-14, 2.0**-15, -1e-30, 1024, -1025, np.inf, np.nan])
def test_a_drawn_input_is_moved_into_its_domain_as_a_fuzzed_one_is(value):
    op, attrs = RECORDS["cross_entropy"], {"ignore_index": -100}
    spec = CallSpec(DType.F32, [(1, 2), (1,)], [DType.F32, DType.I32], attrs, (), False)
    inputs = [Tensor.of([[1, value]], DType.F32), Tensor.of([1], DType.I32)]
    fuzzed = op.inputs_in_domain(spec, [x.values().reshape(-1) for x in inputs])
    assert op.recipe_for("", spec).adjust(inputs)[0].data.tobytes() == fuzzed[0].data.tobytes()


def test_no_recipe_is_dropped_for_its_name_and_ids_are_safe_to_type():
    for op in RECORDS.values():
        for dtype in {op.dtypes[0], op.dtypes[-1]}:
            own = [case.name for case in op.recipes(dtype)]
            assert len(set(own)) == len(own), f"{op.name}/{dtype}"
            generated = [*variations(op, dtype, Depth.FULL), *special_values(op, dtype, on_torch=True)]
            ids = {case.id for case in all_named_cases(op.name, dtype)}
            assert len(ids) == len(own) + sum(not case.upstream for case in generated), f"{op.name}/{dtype}"
            assert all(re.fullmatch(r"[a-z0-9_/-]+", case_id) for case_id in ids)


def test_bmm_has_both_its_many_rows_and_its_many_batches():
    shapes = [find_case(f"bmm/f32/many-{name}").call().inputs[0].shape for name in ("rows", "batches")]
    assert shapes == [(1, 65_539, 1), (65_539, 2, 3)]


@pytest.mark.parametrize(
    ("family", "members"),
    [
        ("convolution", "conv1d conv2d conv3d conv_transpose1d conv_transpose2d"),
        ("normalization", "batch_norm group_norm layer_norm log_softmax normalize rms_norm softmax"),
        ("linalg", "addmm bmm linear matmul outer"),
        ("pooling", "adaptive_avg_pool2d avg_pool1d avg_pool2d max_pool1d max_pool2d"),
        ("scattering", "index_add index_copy scatter scatter_add"),
    ],
)
def test_a_family_has_all_its_members(family, members):
    assert select_ops([family]) == tuple(members.split())


def test_an_op_may_be_in_several_families():
    assert all("max" in select_ops([family]) for family in ("sorting", "reduction"))


@pytest.mark.parametrize("family", Family)
def test_a_call_has_every_attribute_as_json(family):
    for op in (op for op in OPS.values() if op.family is family):
        unit = f"{op.name}/{op.dtypes[0]}"
        for case in (*all_named_cases(op.name, op.dtypes[0]), *cases_of(unit, SMOKE)):
            attrs = {**op.attrs, **case.recipe.attrs}
            assert attrs.keys() == op.attrs.keys(), case.id
            assert REQUIRED not in attrs.values(), case.id
            assert json.loads(json.dumps(attrs, allow_nan=case.recipe.nonfinite)) == attrs, case.id


def test_only_tagged_cases_have_operands_that_are_not_finite():
    for unit in units_of(OPS, [DType.F32, DType.F16, *BLOCKS]):
        for case in named_cases(unit, CaseScope(depth=Depth.SMOKE, nonfinite=False, views=False)):
            if case.recipe.ordered or "mask" in case.id:
                values = np.concatenate([tensor.values().reshape(-1) for tensor in case.call().inputs])
                assert np.isfinite(values[values != -np.inf] if "mask" in case.id else values).all(), case.id


def test_every_op_has_a_case_past_the_dispatch_limit_at_full_only():
    assert PAST_DISPATCH > 65_535 * 64
    assert PAST_WORKGROUPS > 65_535
    for op in OPS.values():
        names = [
            case.recipe.name
            for case in all_named_cases(op.name, op.dtypes[0])
            if not SMOKE.includes(case.recipe)
        ]
        assert any(name.startswith(("past-dispatch", "many-")) for name in names), op.name


def digest(case):
    call = case.call()
    facts = [call.attrs, call.layouts, call.twice, [(x.dtype, x.shape) for x in call.inputs]]
    data = json.dumps(facts, sort_keys=True).encode() + b"".join(x.data.tobytes() for x in call.inputs)
    return hashlib.sha256(data).hexdigest()[:12]


def test_a_released_id_still_recreates_its_inputs():
    """If this fails, a recipe has changed: restore it, and give the new one a new name."""
    recorded = json.loads(RECORDED.read_text())
    assert {CaseId(case_id).unit.op for case_id in recorded} == OPS.keys()
    assert {case_id: digest(find_case(case_id)) for case_id in recorded} == recorded


def test_a_seed_draws_other_values_and_stands_in_the_id():
    seeded = cases_of("add/f32", CaseScope(depth=Depth.SMOKE, nonfinite=False, views=False, seed=7))[5]
    assert seeded.id.endswith("@7")
    assert digest(find_case(seeded.id)) == digest(seeded) != digest(find_case(seeded.id.without_seed))
