"""`builtin` on the torch backend: eager PyTorch, in the form of a Python adapter."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ciflow.libraries.torch_blocks import dequantize, quantize
from ciflow.ops import RECORDS
from ciflow.spec.dtypes import DType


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
    record = RECORDS[op]
    pytorch = getattr(torch.Tensor, op) if record.in_place else record.pytorch()
    weights, gives_blocks = record.weights if dtype.block else (), bool(dtype.block and not record.weights)

    def function(*inputs: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = pytorch(
            *(dequantize(x, dtype) if n in weights else x for n, x in enumerate(inputs)), **attrs
        )
        return quantize(result, dtype) if gives_blocks else result

    return function
