"""A large call is worked out and compared a piece at a time, with the verdict that the whole would get."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from ciflow.core.dtypes import DType
from ciflow.core.ops import OPS
from ciflow.core.results import Status
from ciflow.core.rules import Tolerance
from ciflow.kernels.cases import oracle, pieces
from ciflow.kernels.numerics.calls import Backward, Call, Computed
from ciflow.kernels.numerics.judge import judge
from ciflow.kernels.numerics.precision import Precision
from ciflow.kernels.numerics.tensors import Tensor
from ciflow.testing import define_op

TORCH = Precision(webgpu=False)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(oracle, "_MAX_WHOLE_ELEMENTS", 1000)
    monkeypatch.setattr(pieces, "_PIECE_ELEMENTS", 640)


def random_tensor(*shape):
    return Tensor.of(np.random.RandomState(len(shape)).standard_normal(shape), DType.F32)


def call_of(reference, backward=None):
    op = define_op(reference, {"x": "rows width", "w": "width"})
    inputs = random_tensor(50, 64), random_tensor(64)
    return Call(op=op.name, own=op, dtype=DType.F32, attrs={}, inputs=inputs, backward=backward)


def eager(call):
    return call.own.reference(*(torch.tensor(x.numbers()) for x in call.inputs)).numpy()


def verdict(call, got, rule=None):
    return judge(
        call, oracle.expect(call, TORCH).with_tolerance(rule), Computed(outputs=(Tensor.of(got, DType.F32),))
    )


@pytest.mark.parametrize(
    ("reference", "axes"),
    [
        (lambda x, w: x * w, [1]),
        (lambda x, w: (x * w).softmax(-1), [0]),
        (lambda x, w: (x * w).amax(0), [0]),
        (lambda x, w: (x - x.mean()) * w, None),
        (lambda x, w: x.flip(0, 1) * w, None),
    ],
)
def test_it_is_split_only_along_a_dimension_whose_slices_are_independent(reference, axes):
    call = call_of(reference)
    expected = oracle.expect(call, TORCH)
    assert (expected.pieces and expected.pieces.axes) == axes
    np.testing.assert_allclose(expected.refined().values, eager(call), atol=1e-5)
    assert verdict(call, eager(call)).status is Status.PASS


def test_wrong_elements_are_counted_and_placed_over_all_pieces():
    call = call_of(lambda x, w: (x * w).softmax(-1))
    got = eager(call)
    got[[23, 49], [5, 63]] += 0.01
    assert verdict(call, got).reason.startswith("2 of 3,200 wrong; worst at [23, 5]")
    assert verdict(call, got, Tolerance(name="x", selectors={}, atol=0.02, rtol=0)).status is Status.PASS


def test_a_gradient_is_split_with_its_upstream():
    call = call_of(lambda x, w: x * w, Backward(0, (random_tensor(50, 64),)))
    assert oracle.expect(call, TORCH).pieces
    right = call.backward.upstream[0].values() * call.inputs[1].values()
    assert [verdict(call, got).status for got in (right, right * 1.001)] == [Status.PASS, Status.FAIL]


def convolution(op, *shapes, backward=None, **attrs):
    inputs = tuple(random_tensor(*shape) for shape in shapes)
    return Call(op=op, dtype=DType.F32, attrs={**OPS[op].attrs, **attrs}, inputs=inputs, backward=backward)


@pytest.mark.parametrize("backward", [None, Backward(0, (random_tensor(6, 6, 7, 7),))])
def test_a_convolution_is_split_by_batch_though_its_filters_are_as_many(backward, monkeypatch):
    call = convolution("conv2d", (6, 4, 9, 9), (6, 4, 3, 3), (6,), backward=backward)
    split = oracle.expect(call, TORCH)
    monkeypatch.setattr(oracle, "_MAX_WHOLE_ELEMENTS", 1 << 20)
    assert split.pieces.axes == [0]
    np.testing.assert_allclose(split.refined().values, oracle.expect(call, TORCH).values, atol=1e-12)


def test_no_odd_piece_of_a_convolution_is_tried():
    """In f32, oneDNN corrupted the heap on one row of this input with one row of its weight."""
    call = convolution("conv_transpose2d", (2, 65, 5, 1), (65, 1, 5, 5), stride=[1, 3], output_padding=[0, 2])
    reference = Mock(wraps=torch.conv_transpose2d)
    assert pieces.find_split(call, reference) is None
    reference.assert_not_called()
