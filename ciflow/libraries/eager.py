"""`builtin` on the torch backend: eager PyTorch, in the form of a Python adapter."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ciflow.libraries.torch_blocks import dequantize, quantize
from ciflow.spec.dtypes import BLOCKS, DType
from ciflow.spec.ops import OPS
from ciflow.truth.pytorch import call_pytorch


def supports(call: Any) -> bool | str:
    """PyTorch stores uint32 but computes little in it, and which ops do differs by device and release."""
    if call.dtype != DType.U32:
        return True
    try:
        run(call)  # on the inputs as they are, since the layout counts too; no op on u32 is in place
    except RuntimeError as error:
        if "UInt32" in str(error) and ("not implemented" in str(error) or "not supported" in str(error)):
            return f"PyTorch has no {call.op} for uint32 on this device"
    return True


def run(call: Any) -> list[torch.Tensor]:
    return [function_for(call.op, DType(call.dtype), call.attrs)(*call.inputs)]


def function_for(op: str, dtype: DType, attrs: Mapping[str, Any]) -> Callable[..., torch.Tensor]:
    """A function of the tensors alone, which a compiler can trace."""
    in_blocks = [dtype in BLOCKS and OPS[op].is_weight(position) for position in range(len(OPS[op].operands))]

    def function(*inputs: torch.Tensor) -> torch.Tensor:
        if op == "quantize":
            return quantize(inputs[0], dtype)
        if any(in_blocks):
            inputs = tuple(dequantize(x, dtype) if in_blocks[n] else x for n, x in enumerate(inputs))
        return inputs[0] if op == "dequantize" else call_pytorch(op, inputs, attrs)

    return function
