"""`builtin` on the torch backend: eager PyTorch, in the form of a Python adapter."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ciflow.core.dtypes import DType
from ciflow.kernels.libraries.torch_blocks import FORMATS, dequantize, quantize
from ciflow.kernels.numerics.pytorch import TORCH_DTYPES
from ciflow.kernels.ops import RECORDS

_CONVOLUTIONS = ("conv2d", "conv3d", "conv_transpose2d")
_PARTLY_SUPPORTED = {DType.U32: "UInt32", DType.F8_E4M3: "Float8", DType.F8_E5M2: "Float8"}


def supports(call: Any) -> bool | str:
    """PyTorch stores some dtypes but computes little in them, and that differs by device and release."""
    dtype = DType(call.dtype)
    if dtype.block and dtype not in FORMATS:
        return f"ciflow's builtin library has no kernel for {dtype}"
    if call.op == "scaled_dot_product_attention" and call.inputs[0].is_cuda and is_misaligned(*call.inputs):
        # It is no known failure, since it crashes, and a few crashes in a row end the op's other cases.
        link = "https://github.com/pytorch/pytorch/issues/183484"
        return f"PyTorch's fused attention crashes on a view that is not aligned to 16 bytes; see {link}"
    if call.op in _CONVOLUTIONS and _upsets_onednn(call.inputs, call.attrs):
        return "on the CPU, PyTorch may crash or be wrong on a channels-last convolution of width 1"
    if dtype not in _PARTLY_SUPPORTED:
        return True
    try:
        run(call)  # on the inputs as they are, since the layout counts too; none of these ops is in place
    except RuntimeError as error:
        if _PARTLY_SUPPORTED[dtype] in str(error) and re.search("not (implemented|supported)", str(error)):
            name = str(TORCH_DTYPES[dtype]).removeprefix("torch.")
            return f"PyTorch does not implement {call.op} for {name} on this device"
    return True


def _upsets_onednn(inputs: Sequence[torch.Tensor], attrs: Mapping[str, Any]) -> bool:
    """docs/findings.md has an example of each of the two faults."""
    x, weight = inputs[:2]
    if not x.is_cpu or x.dtype is torch.float64 or not x.shape[-1] == weight.shape[-1] == 1:
        return False
    channels = 1 - weight.ndim
    has_channels_last = any(one.shape[channels] > 1 and one.stride(channels) == 1 for one in (x, weight))
    stride, padding, dilation = (int(np.ravel(attrs[key])[-1]) for key in ("stride", "padding", "dilation"))
    may_crash = stride > 1 and padding > 0 and dilation > 1
    return has_channels_last and (may_crash or (attrs["groups"] > 1 and not weight.is_contiguous()))


def is_misaligned(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *mask: torch.Tensor) -> bool:
    """The fused kernels take an input as it is if its rows are dense, and a whole number of 16-byte loads."""

    def is_aligned(x: torch.Tensor, *elements: int | torch.SymInt) -> bool:
        return not any(count * x.element_size() % 16 for count in elements)

    dense = [x for x in (query, key, value) if x.stride(-1) == 1 and is_aligned(x, x.shape[-1])]
    if not all(is_aligned(x, *x.stride()[:-1]) for x in dense):
        return True
    return not all(is_aligned(x, x.storage_offset()) for x in (*dense, *mask))


def run(call: Any) -> list[torch.Tensor]:
    return as_list(function_for(call.op, DType(call.dtype), call.attrs)(*call.inputs))


def as_list(returned: torch.Tensor | tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
    return list(returned) if isinstance(returned, tuple) else [returned]


def function_for(op: str, dtype: DType, attrs: Mapping[str, Any]) -> Callable[..., torch.Tensor]:
    """A function of the tensors alone, which a compiler can trace."""
    record = RECORDS[op]
    pytorch = getattr(torch.Tensor, op) if record.in_place else record.pytorch()
    weights = record.weights if dtype.block else ()
    gives_blocks = bool(dtype.block) and not record.weights

    def function(*inputs: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = pytorch(
            *(dequantize(x, dtype) if n in weights else x for n, x in enumerate(inputs)), **attrs
        )
        return quantize(result, dtype) if gives_blocks else result

    return function
