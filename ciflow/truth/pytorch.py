"""How a call is put to PyTorch. The oracle does so in float64, and the eager library on the device."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ciflow.spec.dtypes import DTYPES, DType

# Said of a tensor with no rows, which is a case of its own.
warnings.filterwarnings("ignore", r"(var|std)\(\): degrees of freedom")

TORCH_DTYPES = {
    DType.F32: torch.float32,
    DType.F16: torch.float16,
    DType.BF16: torch.bfloat16,
    DType.I32: torch.int32,
    DType.U32: torch.uint32,
    DType.BOOL: torch.bool,
}

Function = Callable[..., torch.Tensor]


def _rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, interleaved: bool) -> torch.Tensor:
    """PyTorch has no such op. It turns pairs of the last dimension: neighbours, or one from each half."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    first, second = (wide[..., 0::2], wide[..., 1::2]) if interleaved else wide.chunk(2, -1)
    turned = [first * cos - second * sin, first * sin + second * cos]
    return (torch.stack(turned, -1).flatten(-2) if interleaved else torch.cat(turned, -1)).to(x.dtype)


def _prod(x: torch.Tensor, dim: int | None, keepdim: bool) -> torch.Tensor:
    return torch.prod(x).reshape([1] * x.ndim * keepdim) if dim is None else torch.prod(x, dim, keepdim)


def _weights_after(function: Function, attribute: str) -> Function:
    """For the norms, whose second argument is no tensor."""
    return lambda x, *weights, eps, **attrs: function(x, attrs[attribute], *weights, eps=eps)


_SPECIAL: dict[str, Function] = {
    "cast": lambda x, dtype: x.to(TORCH_DTYPES[DTYPES.parse(dtype)]),
    "cat": lambda *tensors, dim: torch.cat(tensors, dim),
    "embedding": F.embedding,
    "expand": lambda x, size: x.expand(size),
    "gather": lambda x, index, dim: torch.gather(x, dim, index),
    "group_norm": _weights_after(F.group_norm, "num_groups"),
    "index_copy": lambda x, index, source, dim: torch.index_copy(x, dim, index, source),
    "index_select": lambda x, index, dim: torch.index_select(x, dim, index),
    "layer_norm": _weights_after(F.layer_norm, "normalized_shape"),
    "max_pool2d": F.max_pool2d,
    "prod": _prod,
    "rms_norm": _weights_after(F.rms_norm, "normalized_shape"),
    "rope": _rope,
    "slice": lambda x, dim, start, end, step: torch.ops.aten.slice(x, dim, start, end, step),
}


def call_pytorch(op: str, inputs: Sequence[torch.Tensor], attrs: Mapping[str, Any]) -> torch.Tensor:
    """Any op but `quantize` and `dequantize`, on inputs that are not blocks."""
    if op.endswith("_"):
        function: Function = getattr(torch.Tensor, op)
    else:
        function = _SPECIAL.get(op) or getattr(torch, op, None) or getattr(F, op)
    return function(*inputs, **attrs)


def gradients_of(
    results: Sequence[torch.Tensor], leaves: Sequence[torch.Tensor], upstream: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """A result that takes no gradient, such as an index, adds nothing."""
    if len(results) != len(upstream):
        raise TypeError(f"returned {len(results)} tensors, expected {len(upstream)}")
    pairs = [(y, weights) for y, weights in zip(results, upstream, strict=True) if y.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in leaves]
    outputs, weights = zip(*pairs, strict=True)
    return list(torch.autograd.grad(outputs, leaves, weights, materialize_grads=True))
