import hashlib
import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from ciflow.cases.catalogue import Scope, cases_of, find_case
from ciflow.inputs.recipe import PAST_DISPATCH, PAST_WORKGROUPS
from ciflow.ops import RECORDS
from ciflow.ops.__main__ import signatures_text
from ciflow.spec.dtypes import BLOCKS, DType
from ciflow.spec.ops import OPS, REQUIRED, SIGNATURES, Family, Op
from ciflow.spec.units import Depth, units_of

SMOKE = Scope(depth=Depth.SMOKE, nonfinite=True, views=True)
FULL = Scope(depth=Depth.FULL, nonfinite=True, views=True)
RECORDED = Path(__file__).with_name("recorded_cases.json")


def test_the_catalogue_has_a_hundred_ops_without_counting_in_place_forms():
    assert sum(not op.in_place for op in OPS.values()) >= 100


def test_the_signatures_are_those_of_the_entries():
    """If this fails, run tools/update-gallery."""
    assert SIGNATURES.read_text() == signatures_text()
    assert {
        name: Op(**{key.name: getattr(op, key.name) for key in fields(Op)}) for name, op in RECORDS.items()
    } == OPS


def test_cases_are_listed_and_drawn_without_torch():
    code = "from ciflow.cases.catalogue import find_case; find_case('rope/f16/far').call(); import sys;"
    subprocess.run([sys.executable, "-c", f"{code} assert 'torch' not in sys.modules"], check=True)


def test_ids_are_unique_and_safe_to_type():
    for unit in units_of(OPS, DType):
        ids = [case.id for case in cases_of(unit, FULL)]
        assert ids
        assert len(set(ids)) == len(ids), unit
        assert all(
            case_id.translate(dict.fromkeys(b"/_-")).isalnum() and case_id.islower() for case_id in ids
        )


@pytest.mark.parametrize("family", Family)
def test_a_call_has_every_attribute_as_json(family):
    for op in (op for op in OPS.values() if op.family is family):
        for case in cases_of(f"{op.name}/{op.dtypes[0]}", FULL):
            attrs = {**op.attrs, **case.recipe.attrs}
            assert attrs.keys() == op.attrs.keys(), case.id
            assert REQUIRED not in attrs.values(), case.id
            assert json.loads(json.dumps(attrs, allow_nan=case.recipe.nonfinite)) == attrs, case.id


def test_only_tagged_cases_have_operands_that_are_not_finite():
    for unit in units_of(OPS, [DType.F32, DType.F16, *BLOCKS]):
        for case in cases_of(unit, Scope(depth=Depth.SMOKE, nonfinite=False, views=False)):
            if case.recipe.ordered or "mask" in case.id:
                values = np.concatenate([tensor.values().reshape(-1) for tensor in case.call().inputs])
                assert np.isfinite(values[values != -np.inf] if "mask" in case.id else values).all(), case.id


def test_every_op_has_a_case_past_the_dispatch_limit_at_full_only():
    assert PAST_DISPATCH > 65_535 * 64
    assert PAST_WORKGROUPS > 65_535
    for op in OPS.values():
        unit = f"{op.name}/{op.dtypes[0]}"
        bulk = {case.recipe.name for case in cases_of(unit, FULL)} - {
            c.recipe.name for c in cases_of(unit, SMOKE)
        }
        assert any(name.startswith(("past-dispatch", "many-")) for name in bulk), unit


def digest(case):
    call = case.call()
    facts = [call.attrs, call.layouts, call.twice, [(x.dtype, x.shape) for x in call.inputs]]
    data = json.dumps(facts, sort_keys=True).encode() + b"".join(x.data.tobytes() for x in call.inputs)
    return hashlib.sha256(data).hexdigest()[:12]


def test_a_released_id_still_recreates_its_inputs():
    """If this fails, a recipe has changed: restore it, and give the new one a new name."""
    recorded = json.loads(RECORDED.read_text())
    assert {case_id.partition("/")[0] for case_id in recorded} == OPS.keys()
    assert {case_id: digest(find_case(case_id)) for case_id in recorded} == recorded


def test_a_seed_draws_other_values_and_stands_in_the_id():
    seeded = cases_of("add/f32", Scope(depth=Depth.SMOKE, nonfinite=False, views=False, seed=7))[5]
    assert seeded.id.endswith("@7")
    assert digest(find_case(seeded.id)) == digest(seeded) != digest(find_case(seeded.name))
