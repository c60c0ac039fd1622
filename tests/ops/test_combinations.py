"""The cases that cover every pair and triple of an op's choices."""

import itertools
import random
import re

import pytest

from ciflow.core.dtypes import DType
from ciflow.core.errors import BadInput
from ciflow.core.units import Depth
from ciflow.kernels.cases.case import CaseSource
from ciflow.kernels.cases.catalogue import CaseScope, cases_of, find_case
from ciflow.kernels.cases.combinations import (
    _Available,
    _choose_call,
    _decoded,
    _name,
    _result_elements,
    _search,
    _stored,
    combinations,
)
from ciflow.kernels.cases.probing import costly_dims
from ciflow.kernels.inputs.covering import Option, cover, explore
from ciflow.kernels.ops import RECORDS, record_of
from ciflow.testing import define_op
from tests.numerics.test_cases import digest
from tests.runner.in_process import run_shard
from tests.support import ciflow, verdicts

OWN = record_of(define_op(lambda x, w, p: x @ w**p, {"x": "*batch k", "w": "k n"}, attrs={"p": [1, 2, 3]}))


def options(choice, count):
    return tuple(Option(choice, level) for level in range(count))


def ask(pick):
    """`mask` exists only with `masked`, and `c` has fewer levels at the last `a`."""
    a = pick(options("a", 3))
    row = [a, pick(options("b", 4)), pick(options("c", 2 if a.level == 2 else 4)), pick(options("masked", 2))]
    return [*row, pick(options("mask", 3))] if row[-1].level else row


def tuples(rows, size):
    return {frozenset(some) for row in rows for some in itertools.combinations(row, size)}


def random_rows(asking, count):
    rng, rows = random.Random(0), []
    for _ in range(count):
        rows.append([])
        asking(lambda offered: rows[-1].append(rng.choice(offered)) or rows[-1][-1])
    return rows


@pytest.mark.parametrize(("strength", "most_rows"), [(2, 24), (3, 75)])
def test_few_rows_cover_and_count_all_that_can_occur(strength, most_rows):
    rows, possible = cover(ask, explore(ask), strength, (), 200), tuples(random_rows(ask, 5000), strength)
    assert tuples(rows, strength) == possible
    assert sum(rows.values()) == len(possible)
    assert len(rows) <= most_rows


def uncovered(op, depth, size, count):
    """The tuples that random rows have and no case has, and the number of all."""
    dtype = op.dtypes[0]
    rows = [_decoded(op, dtype, one.name)[0] for one in combinations(op, dtype, depth, True)]
    seen = tuples(
        random_rows(lambda pick: _choose_call(op, dtype, pick, _Available(Depth.SMOKE)), count), size
    )
    return seen - tuples(rows, size), len(seen)


@pytest.mark.parametrize("op", [*RECORDS.values(), OWN], ids=lambda op: op.name)
def test_smoke_has_every_pair(op):
    missing, seen = uncovered(op, Depth.SMOKE, 2, 100)
    assert seen and not missing


@pytest.mark.parametrize("op", [RECORDS["softmax"], RECORDS["linear"], OWN], ids=lambda op: op.name)
def test_full_has_every_triple(op):
    missing, seen = uncovered(op, Depth.FULL, 3, 300)
    assert seen and not missing


def test_full_has_a_long_side_with_a_bias_and_a_batch():
    scope = CaseScope(depth=Depth.FULL, nonfinite=False, views=True)
    cases = [case for case in cases_of("linear/f32", scope) if "combo" in case.id and case.elements > 2**16]
    shapes = [[x.shape for x in case.call().inputs] for case in cases]
    for axis in (0, 1):
        assert any(len(x) > 2 and weight[axis] > 2**16 and bias for x, weight, *bias in shapes)


@pytest.mark.parametrize(
    ("reference", "costly"),
    [
        (lambda x, w: x @ w.T, []),
        (lambda x, w: (x @ x.T).softmax(-1) @ x @ w.T, ["side m"]),
        (lambda x, w: sum(x * row for row in w), ["side n"]),
    ],
    ids=["linear", "quadratic", "a loop"],
)
def test_a_dimension_of_an_own_op_gets_long_unless_that_is_costly(reference, costly):
    op = record_of(define_op(reference, {"x": "m k", "w": "n k"}))
    assert costly_dims(op, DType.F32) == costly


def test_the_stored_cases_of_every_unit_are_valid_and_counted():
    """If this fails, run `python -m ciflow.kernels.cases`."""
    checked = set()
    for op, on_torch in itertools.product(RECORDS.values(), (False, True)):
        for dtype in op.dtypes:
            cases = tuple(combinations(op, dtype, Depth.SMOKE, on_torch))
            if (op.name, cases) not in checked:
                checked.add((op.name, cases))
                replayed = [_decoded(op, dtype, case.name) for case in cases]
                assert [_name(row, spec) for row, spec, _ in replayed] == [case.name for case in cases]
                assert sum(case.covers for case in cases) == len(tuples([row for row, _, _ in replayed], 2))


def test_the_stored_cases_for_full_begin_with_those_for_smoke_and_are_valid():
    """If this or the next test fails, run `python -m ciflow.kernels.cases`."""
    pairs, triples = _stored(Depth.SMOKE), _stored(Depth.FULL)
    assert pairs.keys() == triples.keys()
    for key, rows in triples.items():
        assert [row[:2] for row in rows[: len(pairs[key])]] == [row[:2] for row in pairs[key]]
        op, dtype, *_ = key.split("/")
        for name, _, _ in rows[-1::-500]:
            assert _name(*_decoded(RECORDS[op], DType(dtype), name)[:2]) == name


@pytest.mark.parametrize(("name", "on_torch"), [("softmax", True), ("linear", False)])
def test_the_stored_cases_for_full_are_what_the_search_finds(name, on_torch):
    op = RECORDS[name]
    pairs = combinations(op, DType.F32, Depth.SMOKE, on_torch)
    found = _search(op, DType.F32, Depth.FULL, on_torch, pairs)
    assert combinations(op, DType.F32, Depth.FULL, on_torch) == found


@pytest.mark.parametrize("name", ["conv_transpose2d", "unfold"])
def test_no_stored_case_has_a_result_past_the_limit(name):
    op = RECORDS[name]
    cases = combinations(op, DType.F32, Depth.FULL, on_torch=True)
    assert 1 << 22 < max(_result_elements(op, DType.F32, case.name) for case in cases) <= 1 << 23


def test_a_planned_id_is_found_again_with_the_same_inputs():
    scope = CaseScope(depth=Depth.SMOKE, nonfinite=True, views=True, gradients=True, seed=3)
    cases = [case for case in cases_of("sub/f16", scope) if case.source is CaseSource.COMBINATION]
    assert {case.is_gradient for case in cases} == {False, True}
    for case in cases:
        assert digest(find_case(case.id)) == digest(case)


@pytest.mark.parametrize(
    "change", [lambda name: name[:-1], lambda name: name + "0", lambda name: name[:-1] + "z"]
)
def test_a_damaged_id_is_refused(change):
    name = combinations(RECORDS["add"], DType.F32, Depth.SMOKE, True)[0].name
    with pytest.raises(BadInput, match="has no case"):
        find_case(f"add/f32/{change(name)}")


def test_a_run_prints_its_share_and_a_failure_its_call(tmp_path):
    (tmp_path / "adapter.py").write_text(
        "def supports(call): return call.inputs[0].is_contiguous() or call.inputs[0].ndim < 4\n"
        "def run(call): return -call.inputs[0] * (1 + (call.inputs[0].shape[-2:] == (8, 67)))\n"
    )
    (tmp_path / "whole").mkdir()
    size, covered, total = run_shard(tmp_path / "whole", 'ops = "neg"').execution.combinations
    assert size == 2 and covered == total > 0
    part = ciflow(
        "run", "--backend", "torch", "--op", "neg", "--library", "adapter.py", "--out", "part", cwd=tmp_path
    )
    assert 50 < int(part.stdout.partition("covered ")[2].partition("%")[0]) < 100
    reasons = [line["reason"] for line in verdicts(tmp_path / "part").values() if line["status"] == "fail"]
    assert reasons and all(re.search(r"\nthe call: neg\(.*8, 67\]\)$", reason) for reason in reasons)
