"""The answer to a call of a user's op, and a bound that is derived from its reference alone.

docs/own-ops.md explains the method.
"""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ciflow.spec.dtypes import FLOATS, DType
from ciflow.spec.errors import BadInput
from ciflow.spec.own_ops import OwnOp
from ciflow.truth.calls import Call
from ciflow.truth.derived.errors import ErrorModel
from ciflow.truth.derived.recording import CannotFollow, record
from ciflow.truth.derived.replaying import Replay
from ciflow.truth.expected import Expected, Precision, Terms
from ciflow.truth.explain import signature
from ciflow.truth.pytorch import TORCH_DTYPES, gradients_of
from ciflow.truth.tensors import Tensor, TensorSpec

_FIRST_RUNS = 6
_MORE_RUNS = 100
_SPREADS = 6
"""How many times its spread over the runs an element may be off."""

_DTYPES = {torch_dtype: dtype for dtype, torch_dtype in TORCH_DTYPES.items()} | {torch.int64: DType.I32}
_NOT_THE_USERS = (Path(torch.__file__).parent, Path(__file__).parents[2])


def derive(op: OwnOp, call: Call, precision: Precision, terms: Terms) -> Expected:
    with _located(call):
        inputs = [_as_torch(tensor) for tensor in call.inputs]
        upstream = [_as_torch(tensor) for tensor in call.backward.upstream] if call.backward else []
        function = op.function()
        recording = record(lambda: _results(call, function, inputs, upstream))
        replay = Replay(recording, ErrorModel(TORCH_DTYPES[call.dtype], precision, terms))
    eager = [y for _, y in recording.results]

    def estimated(runs: int) -> Expected:
        with _located(call):
            first, *others = _expected(replay, eager, runs)
        return replace(first, others=tuple(others))

    return replace(estimated(_FIRST_RUNS), refine=lambda: estimated(_MORE_RUNS))


def own_result_specs(op: OwnOp, call: Call) -> list[TensorSpec]:
    with _located(call):
        results = _results(call, op.function(), [_as_torch(tensor) for tensor in call.inputs], [])
    return [TensorSpec(_DTYPES[y.dtype], tuple(y.shape)) for y in results]


def _as_torch(tensor: Tensor) -> torch.Tensor:
    is_real = tensor.dtype in FLOATS or tensor.dtype is DType.BOOL
    return torch.from_numpy(tensor.values()).to(TORCH_DTYPES[tensor.dtype] if is_real else torch.int64)


def _results(
    call: Call, function: Callable[..., Any], inputs: Sequence[torch.Tensor], upstream: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    wanted = inputs[call.backward.position].requires_grad_() if call.backward else None
    with torch.set_grad_enabled(wanted is not None):
        returned = function(*inputs, **call.attrs)
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    for name, x in zip(call.record.operands, inputs, strict=True):
        if x._version:
            raise CannotFollow(f"it changes its input {name}; work on a clone")
    for y in results or [returned]:
        if not isinstance(y, torch.Tensor):
            raise CannotFollow(f"it must return a tensor or a tuple of them, and gave {type(y).__name__}")
        if y.dtype not in _DTYPES:
            raise CannotFollow(f"it returns {y.dtype}; convert that to the dtype that the kernel returns")
    return results if wanted is None else gradients_of(results, [wanted], upstream)


def _expected(replay: Replay, eager: Sequence[torch.Tensor], runs: int) -> Iterator[Expected]:
    exact = [y.detach().double() for y in replay.exact]
    squares, most = ([torch.zeros_like(y) for y in exact] for _ in range(2))
    for results in replay.disturbed(runs if replay.rounds else 0):
        for y, moved, total, worst in zip(exact, results, squares, most, strict=True):
            gap = (moved - y).abs_().masked_fill_(moved == y, 0).nan_to_num_(torch.inf, torch.inf)
            total.addcmul_(gap, gap)
            torch.maximum(worst, gap, out=worst)
    for y, given, total, worst in zip(exact, eager, squares, most, strict=True):
        dtype = _DTYPES[given.dtype]
        # A jump that few runs took is allowed in full. An integer that any run changed could be anything.
        allowed = torch.maximum(_SPREADS * (total / runs).sqrt(), 2 * worst)
        if dtype not in FLOATS:
            allowed.masked_fill_(worst > 0, torch.inf)
        elif replay.rounds:
            allowed += y.abs().nan_to_num(0, 0, 0) * FLOATS[dtype].eps + FLOATS[dtype].smallest_normal
        # An infinity that the reference merely writes, as a mask does, must be met.
        is_written = (given == y) & (not replay.meets_pole)
        allowed.masked_fill_(~(y.isfinite() & given.isfinite() | is_written), torch.inf)
        yield Expected(
            dtype=dtype, values=y.numpy().copy(), allowed=allowed.numpy(), origin="the reference's bound"
        )


@contextmanager
def _located(call: Call) -> Iterator[None]:
    """Whatever goes wrong becomes an error that names the line of the reference."""
    try:
        yield
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).is_file()
            and not any(map(Path(frame.filename).is_relative_to, _NOT_THE_USERS))
        ][-1:]
        where = "".join(f"\n  --> {frame.filename}:{frame.lineno}\n   | {frame.line}" for frame in frames)
        cause = error if isinstance(error, CannotFollow | BadInput) else f"{type(error).__name__}: {error}"
        raise BadInput(
            f"the reference of {call.op} cannot be used: {cause}{where}", f"the call was {signature(call)}"
        ) from error
