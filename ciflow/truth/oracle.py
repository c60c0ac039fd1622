"""The oracle: PyTorch on the CPU in float64, on its own copy of the inputs as the device sees them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from ciflow.spec.dtypes import BLOCKS, FLOATS, INTEGERS, DType
from ciflow.spec.ops import Family
from ciflow.truth.bounds import allowed_error, beyond_spec, is_exact
from ciflow.truth.bounds.problem import BoundInputs
from ciflow.truth.calls import Call, result_dtype
from ciflow.truth.expected import Expected, Precision, Terms
from ciflow.truth.gradients import expect_gradient
from ciflow.truth.pytorch import call_pytorch
from ciflow.truth.tensors import Doubles, Shape, Tensor, TensorSpec

_PIECE = 1 << 17
"""A bound takes a dozen float64 arrays of the input's size, so a large case is worked out in pieces."""


def expect(call: Call, precision: Precision, terms: Terms = Terms.ORDERED) -> Expected:
    if call.own:
        from ciflow.truth.derived import derive

        return derive(call.own, call, precision, terms)
    if call.elements > _PIECE and _splits_by_column(call):
        pieces = [_expect(piece, precision, terms) for piece in _pieces(call)]
        return replace(
            pieces[0],
            values=np.concatenate([piece.values for piece in pieces], axis=-1),
            allowed=np.concatenate([piece.allowed for piece in pieces], axis=-1),
            beyond_spec=any(piece.beyond_spec for piece in pieces),
        )
    return _expect(call, precision, terms)


def _splits_by_column(call: Call) -> bool:
    """Whether each place of the last dimension is a problem of its own."""
    shape = call.inputs[0].shape
    if call.dtype in BLOCKS or call.backward or any(tensor.shape != shape for tensor in call.inputs):
        return False
    op = call.record
    return op.elementwise or (op.family is Family.REDUCTION and len(shape) > 1 and call.attrs["dim"] == 0)


def _pieces(call: Call) -> Iterator[Call]:
    for start in range(0, call.inputs[0].shape[-1], _PIECE):
        columns = [x.data.reshape(x.shape)[..., start : start + _PIECE] for x in call.inputs]
        inputs = (
            Tensor(x.dtype, part.shape, part.reshape(-1))
            for x, part in zip(call.inputs, columns, strict=True)
        )
        yield replace(call, inputs=tuple(inputs))


def expect_each(calls: Sequence[Call], precision: Precision, terms: Sequence[Terms]) -> list[Expected]:
    """As `expect` gives them, but quicker: small calls of one elementwise op are worked out as one."""
    answers: dict[int, Expected] = {}
    alike: dict[object, list[int]] = defaultdict(list)
    for place, call in enumerate(calls):
        if call.record.elementwise and not call.backward and call.elements <= _PIECE:
            alike[call.op, call.dtype, *call.attrs.items()].append(place)
        else:
            answers[place] = expect(call, precision, terms[place])
    for places in alike.values():
        answers.update(zip(places, _expect_joined([calls[n] for n in places], precision), strict=True))
    return [answers[place] for place in range(len(calls))]


def _expect_joined(calls: Sequence[Call], precision: Precision) -> Iterator[Expected]:
    shapes = [_common_shape(call) for call in calls]
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    inputs = []
    for position, first in enumerate(calls[0].inputs):
        joined = np.empty(ends[-1])
        with np.errstate(invalid="ignore"):  # a signalling NaN
            for call, shape, span in zip(calls, shapes, spans, strict=True):
                joined[span].reshape(shape)[...] = call.inputs[position].numbers()
        inputs.append(_as_operand(joined, first.dtype))
    whole, beyond = _answer(calls[0], inputs, precision, Terms.ORDERED)
    for shape, span in zip(shapes, spans, strict=True):
        yield Expected(
            dtype=whole.dtype,
            values=whole.values[span].reshape(shape),
            allowed=whole.allowed[span].reshape(shape),
            beyond_spec=beyond is not None and bool(beyond[span].any()),
        )


def _common_shape(call: Call) -> Shape:
    shapes = {tensor.shape for tensor in call.inputs}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _expect(call: Call, precision: Precision, terms: Terms) -> Expected:
    if call.op == "rms_norm" and call.attrs["eps"] is None:  # that of f32, and not of the oracle's float64
        call = replace(call, attrs={**call.attrs, "eps": FLOATS[DType.F32].eps})
    inputs = [_widened(tensor) for tensor in call.inputs]
    return expect_gradient(call, inputs) if call.backward else _answer(call, inputs, precision, terms)[0]


def _answer(
    call: Call, inputs: Sequence[torch.Tensor], precision: Precision, terms: Terms
) -> tuple[Expected, NDArray[np.bool_] | None]:
    """For `inputs` in the place of the call's own. Also which of their elements are beyond the spec."""
    op, dtype = call.record, result_dtype(call)
    # What a conversion should give is the value itself, which is then rounded like any other result.
    converts = op.family is Family.QUANTIZATION or op.name == "cast"
    result = inputs[0] if converts else call_pytorch(op.base, inputs, call.attrs)
    if is_exact(call, dtype, precision):
        values = Tensor.of(result.numpy(), dtype).values()
        return Expected(dtype=dtype, values=values, allowed=np.zeros_like(values)), None
    problem = BoundInputs(
        call=call, inputs=inputs, y=result.double(), dtype=dtype, precision=precision, terms=terms
    )
    values = problem.y.numpy().copy()
    if dtype in FLOATS and (np.abs(values) > FLOATS[dtype].largest).any():
        rounded = Tensor.of(values, dtype).values()
        values = np.where(np.isinf(rounded), rounded, values)
    beyond = beyond_spec(problem) if precision.webgpu and dtype not in BLOCKS else None
    marked = None if beyond is None else beyond.numpy()
    is_beyond = marked is not None and bool(marked.any())
    allowed = allowed_error(problem).numpy()
    return Expected(dtype=dtype, values=values, allowed=allowed, beyond_spec=is_beyond), marked


def result_specs(call: Call) -> list[TensorSpec]:
    if call.own:
        from ciflow.truth.derived import own_result_specs

        return own_result_specs(call.own, call)
    result = call_pytorch(call.op, [_widened(tensor) for tensor in call.inputs], call.attrs)
    return [TensorSpec(result_dtype(call), tuple(result.shape))]


def _widened(tensor: Tensor) -> torch.Tensor:
    return _as_operand(tensor.values(), tensor.dtype)


def _as_operand(values: Doubles, dtype: DType) -> torch.Tensor:
    wide = torch.from_numpy(values)
    return wide.long() if dtype in INTEGERS else wide.bool() if dtype is DType.BOOL else wide
