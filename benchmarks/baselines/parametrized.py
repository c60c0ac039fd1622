"""The same cases as parametrized pytest tests: the op in f32, held against itself in float64."""

import os

import pytest
import torch
from workload import case_at

from ciflow.truth.pytorch import call_pytorch


@pytest.mark.parametrize("place", range(int(os.environ["BENCHMARK_CASES"])))
def test_op(place):
    call = case_at(place).call()
    inputs = [torch.from_numpy(tensor.values()) for tensor in call.inputs]
    got = call_pytorch(call.op, [x.float() for x in inputs], call.attrs)
    torch.testing.assert_close(got, call_pytorch(call.op, inputs, call.attrs).float(), rtol=1e-2, atol=1e-2)
