"""The oracle: PyTorch on the CPU in float64, on its own copy of the inputs as the device sees them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from ciflow.spec.dtypes import BLOCKS, FLOATS, INTEGERS, DType
from ciflow.spec.ops import OPS, Family
from ciflow.truth.bounds import allowed_error, beyond_spec, is_exact
from ciflow.truth.bounds.problem import Problem
from ciflow.truth.calls import Call, result_dtype
from ciflow.truth.expected import Expected, Standard
from ciflow.truth.gradients import expect_gradient
from ciflow.truth.pytorch import call_pytorch
from ciflow.truth.tensors import Shape, Tensor

_PIECE = 1 << 17
"""A bound takes a dozen float64 arrays of the input's size, so a large case is worked out in pieces."""


def expect(call: Call, standard: Standard, *, ordered: bool = True) -> Expected:
    """`ordered` is False only for inputs known to be random, whose rounding errors mostly cancel."""
    if call.elements > _PIECE and _splits_by_column(call):
        pieces = [_expect(piece, standard, ordered) for piece in _pieces(call)]
        return replace(
            pieces[0],
            values=np.concatenate([piece.values for piece in pieces], axis=-1),
            allowed=np.concatenate([piece.allowed for piece in pieces], axis=-1),
            beyond_spec=any(piece.beyond_spec for piece in pieces),
        )
    return _expect(call, standard, ordered)


def _splits_by_column(call: Call) -> bool:
    """Whether each place of the last dimension is a problem of its own."""
    shape = call.inputs[0].shape
    if call.dtype in BLOCKS or call.backward or any(tensor.shape != shape for tensor in call.inputs):
        return False
    op = OPS[call.op]
    return op.elementwise or (op.family is Family.REDUCTION and len(shape) > 1 and call.attrs["dim"] == 0)


def _pieces(call: Call) -> Iterator[Call]:
    for start in range(0, call.inputs[0].shape[-1], _PIECE):
        columns = [x.data.reshape(x.shape)[..., start : start + _PIECE] for x in call.inputs]
        inputs = (
            Tensor(x.dtype, part.shape, part.reshape(-1))
            for x, part in zip(call.inputs, columns, strict=True)
        )
        yield replace(call, inputs=tuple(inputs))


def _expect(call: Call, standard: Standard, ordered: bool) -> Expected:
    op, dtype = OPS[call.op], result_dtype(call)
    if op.name == "rms_norm" and call.attrs["eps"] is None:  # that of f32, and not of the oracle's float64
        call = replace(call, attrs={**call.attrs, "eps": FLOATS[DType.F32].eps})
    inputs = [_widened(tensor) for tensor in call.inputs]
    if call.backward:
        return expect_gradient(call, inputs)
    # What a conversion should give is the value itself, which is then rounded like any other result.
    converts = op.family is Family.QUANTIZATION or op.name == "cast"
    result = inputs[0] if converts else call_pytorch(op.base, inputs, call.attrs)
    if is_exact(call, dtype, standard):
        values = Tensor.of(result.numpy(), dtype).values()
        return Expected(dtype=dtype, values=values, allowed=np.zeros_like(values))
    problem = Problem(
        call=call, inputs=inputs, y=result.double(), dtype=dtype, standard=standard, ordered=ordered
    )
    values = problem.y.numpy().copy()
    if dtype in FLOATS and (np.abs(values) > FLOATS[dtype].largest).any():
        rounded = Tensor.of(values, dtype).values()
        values = np.where(np.isinf(rounded), rounded, values)
    return Expected(
        dtype=dtype,
        values=values,
        allowed=allowed_error(problem).numpy(),
        beyond_spec=standard.webgpu and dtype not in BLOCKS and beyond_spec(problem),
    )


def result_shape(call: Call) -> Shape:
    return tuple(call_pytorch(call.op, [_widened(tensor) for tensor in call.inputs], call.attrs).shape)


def _widened(tensor: Tensor) -> torch.Tensor:
    values = torch.from_numpy(tensor.values())
    if tensor.dtype in INTEGERS:
        return values.long()
    return values.bool() if tensor.dtype is DType.BOOL else values
