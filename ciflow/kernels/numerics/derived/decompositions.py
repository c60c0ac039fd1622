"""Splitting PyTorch's ops into basic ones. It uses private APIs of PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from ciflow.kernels.numerics.derived.dynamo import put_off_loading_dynamo
from ciflow.kernels.numerics.derived.steps import KINDS, StepKind
from ciflow.kernels.numerics.pytorch import as_results

RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")

put_off_loading_dynamo(decomposition_table.values())


class OpFacts:
    """What is known of one overload of an op, whatever its arguments."""

    def __init__(self, op: Any) -> None:
        self.full_name: str = op.overloadpacket.__name__
        self.name = self.full_name.removesuffix("_")
        self.is_random = torch.Tag.nondeterministic_seeded in op.tags
        self.is_pointwise = torch.Tag.pointwise in op.tags
        self.has_dynamic_shape = torch.Tag.dynamic_output_shape in op.tags
        self.is_view: bool = op.is_view or self.name == "_unsafe_view"
        keeps_memory = self.is_view or torch.Tag.inplace_view in op.tags
        self.kind = (
            StepKind.MOVE if keeps_memory else KINDS.get(self.name) if op.namespace == "aten" else None
        )
        self.writes = op._schema.is_mutable and not keeps_memory
        self.outs = [argument.name for argument in op._schema.arguments if argument.is_out]
        self.parts: list[Callable[..., Any]] = []
        """Ways to decompose it. Each may return NotImplemented."""
        if op.namespace == "prims":  # each calls the op of that name, whose decomposition may call it
            self.parts.append(op.impl_aten)
        elif self.outs:
            self.parts.append(partial(_into_outs, op, self.outs))
        elif self.name.startswith("_foreach_"):
            self.parts.append(partial(_for_each, self.full_name.removeprefix("_foreach_")))
        elif op._can_decompose():
            self.parts.append(op.decompose)
        if own := _DECOMPOSITIONS.get(str(op)) or _DECOMPOSITIONS.get(self.name):
            self.parts.append(own)
        self.known_parts = None if self.kind or own else decomposition_table.get(op)
        """PyTorch's own decomposition, which may lead back to the op."""

    def kind_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> StepKind | None:
        if "index_put" in self.name and not any(args[3:4]):
            return StepKind.MOVE
        if self.name == "copy" and args[0].dtype is getattr(args[1], "dtype", None):
            return StepKind.MOVE
        if self.name in ("abs", "sgn") and args[0].is_complex():
            return StepKind.FUNCTION
        if self.name == "scatter_reduce":
            return {"sum": StepKind.SUM, "amax": StepKind.MOVE, "amin": StepKind.MOVE}.get(args[4])
        if self.name == "scatter" and "reduce" in kwargs:
            return StepKind.SUM if kwargs["reduce"] == "add" else None
        return self.kind


facts_of = cache(OpFacts)


def recurrent(name: str, *args: Any) -> Any:
    """PyTorch picks a fused kernel for a recurrent layer before any op is dispatched."""
    overload = "input" if isinstance(args[3], bool) else "data"
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        return decomposition_table[getattr(getattr(torch.ops.aten, name), overload)](*args)
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


def _into_outs(op: Any, names: Sequence[str], *args: Any, **kwargs: Any) -> Any:
    outs = [kwargs.pop(name) for name in names]
    if not any(map(torch.is_tensor, args)):  # as in arange(n, out=out)
        kwargs |= {"dtype": outs[0].dtype, "device": outs[0].device}
    for out, y in zip(outs, as_results(op.overloadpacket(*args, **kwargs)), strict=True):
        (out if out.shape == y.shape else out.resize_(y.shape)).copy_(y)
    return outs[0] if len(outs) == 1 else tuple(outs)


def _for_each(name: str, *args: Any, **kwargs: Any) -> Any:
    results = []
    for place in range(len(args[0])):
        x, *others = (arg[place] if isinstance(arg, list | tuple) else arg for arg in args)
        if name.startswith("addc") and len(others) == 3:
            kwargs["value"] = others.pop()
        results.append(getattr(x, name)(*others, **kwargs))
    return None if name.endswith("_") else results


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _mean(x: torch.Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> torch.Tensor:
    total = _widened(x).sum(dim, keepdim)
    return (total / (x.numel() / max(1, total.numel()))).to(dtype or x.dtype)


def _var_mean(
    x: torch.Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    mean = _widened(x).mean(dim, True)
    total = ((x - mean).abs() if x.is_complex() else x - mean).square().sum(dim, keepdim)
    count = x.numel() / max(1, total.numel()) - (1 if correction is None else correction)
    return (total / max(0, count)).to(x.dtype.to_real()), mean.reshape(total.shape).to(x.dtype)


def _safe_softmax(x: torch.Tensor, dim: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """PyTorch's makes three more tensors of x's size."""
    return x.softmax(dim, dtype).masked_fill_(x.amax(dim, True) == -torch.inf, 0) if x.numel() else x.clone()


def _scaled_mm(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    scale_result: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Any:
    """With a scale for each tensor, or for each row of `a` and column of `b`."""
    is_by_rows = scale_a.shape == (len(a), 1) and scale_b.shape == (1, b.shape[1])
    if scale_result is not None or not (is_by_rows or scale_a.numel() == scale_b.numel() == 1):
        return NotImplemented
    product = a.float() @ b.float() * scale_a * scale_b
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


def _product_in(a: torch.Tensor, b: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return a.to(dtype) @ b.to(dtype)


# PyTorch has none for these, or one that leads back to them.
_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "mean": _mean,
    "var_mean": _var_mean,
    "var": lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    "_safe_softmax": _safe_softmax,
    "_efficientzerotensor": torch.zeros,
    "_scaled_mm": _scaled_mm,
    "aten.mm.dtype": _product_in,
    "aten.bmm.dtype": _product_in,
    # These turn floats into a branch or a shape, by way of bools that can be pinned.
    "equal": lambda a, b: a.shape == b.shape and bool((a == b).all()),
    "allclose": lambda *args, **kwargs: bool(torch.isclose(*args, **kwargs).all()),
    "nonzero": lambda x: NotImplemented if x.dtype is torch.bool else (x != 0).nonzero(),
}
