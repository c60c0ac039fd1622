"""The catalogue's ops: names, families, dtypes and PyTorch's signatures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from ciflow.spec.dtypes import BLOCKS, FLOATS, INTEGERS, DType
from ciflow.spec.errors import BadInput


class Family(StrEnum):
    UNARY = "unary"
    BINARY = "binary"
    COMPARISON = "comparison"
    SELECTION = "selection"
    REDUCTION = "reduction"
    NORMALIZATION = "normalization"
    LINALG = "linalg"
    CONVOLUTION = "convolution"
    POOLING = "pooling"
    TRANSFORMER = "transformer"
    LAYOUT = "layout"
    INDEXING = "indexing"
    QUANTIZATION = "quantization"
    INPLACE = "inplace"


REQUIRED: Any = object()
"""Stands for the default of an attribute that has none."""


class ListedCase(NamedTuple):
    """A [[case]] of matrix.toml."""

    name: str
    shapes: tuple[tuple[int, ...], ...]
    attrs: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Op:
    """`operands` names the tensor arguments: "bias?" is optional and "tensors*" repeats.

    An operand named `index` holds i32, and one named `condition` or `mask` holds bool.
    """

    name: str
    family: Family | None
    """None for an op of the user's."""
    dtypes: tuple[DType, ...]
    operands: tuple[str, ...]
    attrs: Mapping[str, Any]
    cases: tuple[ListedCase, ...] = ()

    @cached_property
    def in_place(self) -> bool:
        return self.family is Family.INPLACE

    @cached_property
    def base(self) -> str:
        """The op that computes the same values: `add` for `add_`."""
        return self.name.removesuffix("_")

    @cached_property
    def elementwise(self) -> bool:
        return OPS[self.base].family in (Family.UNARY, Family.BINARY, Family.COMPARISON, Family.SELECTION)

    @property
    def may_return_view(self) -> bool:
        return self.name in ("permute", "transpose", "slice", "expand", "cast")

    def operand(self, position: int) -> str:
        return self.operands[min(position, len(self.operands) - 1)].rstrip("?*")

    def is_index(self, position: int) -> bool:
        """Whether PyTorch takes it as int64."""
        return self.operand(position) == "index"

    def is_weight(self, position: int) -> bool:
        """Whether this operand arrives as blocks in a quantized case."""
        if self.family is Family.LINALG or self.name == "embedding":
            return position == (0 if self.name == "matmul" else 1)
        return self.name != "quantize"

    def fixed_dtype(self, position: int) -> DType | None:
        """That of an input which does not take the case's."""
        if self.is_index(position):
            return DType.I32
        return DType.BOOL if self.operand(position) in ("condition", "mask") else None

    def operand_dtype(self, dtype: DType, position: int) -> DType:
        """The dtype of an input in a case of `dtype`. An attention mask may also be bool."""
        is_widened = dtype in BLOCKS and not self.is_weight(position)
        return self.fixed_dtype(position) or (DType.F32 if is_widened else dtype)

    def check_shapes(self, shapes: Sequence[Sequence[int]]) -> None:
        if not self.takes(len(shapes)):
            raise BadInput(f"{self.name} takes {', '.join(self.operands)}, and {len(shapes)} are given")

    def takes(self, count: int) -> bool:
        least = sum(not name.endswith("?") for name in self.operands)
        return least <= count and (count <= len(self.operands) or self.operands[-1].endswith("*"))


_FLOAT = tuple(FLOATS)
_INTEGER = tuple(INTEGERS)
_BLOCK = tuple(BLOCKS)
_SIGNED = (*_FLOAT, DType.I32)
_NUMBER = _FLOAT + _INTEGER
_BITS = (*_INTEGER, DType.BOOL)
_PLAIN = _FLOAT + _BITS

_Row = tuple[str, tuple[DType, ...], str, dict[str, Any]]


def _row(names: str, dtypes: tuple[DType, ...], operands: str = "input", /, **attrs: Any) -> _Row:
    return names, dtypes, operands, attrs


_FAMILIES: dict[Family, list[_Row]] = {
    Family.UNARY: [
        _row("abs neg square relu", _SIGNED + _BLOCK),
        _row("sign", _SIGNED),
        _row("exp tanh sigmoid silu", _FLOAT + _BLOCK),
        _row("gelu", _FLOAT + _BLOCK, approximate="none"),
        _row("sqrt rsqrt reciprocal exp2 expm1 log log2 log10 log1p erf", _FLOAT),
        _row("sin cos tan asin acos atan sinh cosh asinh acosh atanh", _FLOAT),
        _row("floor ceil trunc frac", _FLOAT),
        _row("round", _FLOAT, decimals=0),
        _row("relu6 selu mish softsign logsigmoid hardswish hardsigmoid tanhshrink", _FLOAT),
        _row("elu celu", _FLOAT, alpha=1.0),
        _row("leaky_relu", _FLOAT, negative_slope=0.01),
        _row("softplus", _FLOAT, beta=1.0, threshold=20.0),
        _row("hardtanh", _FLOAT, min_val=-1.0, max_val=1.0),
        _row("hardshrink softshrink", _FLOAT, lambd=0.5),
        _row("bitwise_not", _BITS),
        _row("logical_not", (DType.BOOL,)),
    ],
    Family.BINARY: [
        _row("add sub", _NUMBER + _BLOCK, "input other", alpha=1),
        _row("mul maximum minimum", _NUMBER + _BLOCK, "input other"),
        _row("div", _FLOAT + _BLOCK, "input other", rounding_mode=None),
        _row("remainder fmod floor_divide", _NUMBER, "input other"),
        _row("pow", _FLOAT, "input exponent"),
        _row("atan2 hypot copysign logaddexp", _FLOAT, "input other"),
        _row("bitwise_and bitwise_or bitwise_xor", _BITS, "input other"),
        _row("bitwise_left_shift bitwise_right_shift", _INTEGER, "input other"),
        _row("logical_and logical_or logical_xor", (DType.BOOL,), "input other"),
    ],
    Family.COMPARISON: [
        _row("eq ne", _PLAIN, "input other"),
        _row("lt le gt ge", _NUMBER, "input other"),
    ],
    Family.SELECTION: [
        _row("where", _PLAIN, "condition input other"),
        _row("clamp", _SIGNED, min=None, max=None),
        _row("masked_fill", _SIGNED, "input mask", value=REQUIRED),
    ],
    Family.REDUCTION: [
        _row("sum amax amin argmax argmin", _NUMBER, dim=None, keepdim=False),
        _row("mean prod", _FLOAT, dim=None, keepdim=False),
        _row("var std", _FLOAT, dim=None, correction=1, keepdim=False),
        _row("logsumexp", _FLOAT, dim=REQUIRED, keepdim=False),
        _row("cumsum", _NUMBER, dim=REQUIRED),
        _row("any all", (DType.BOOL,), dim=None, keepdim=False),
    ],
    Family.NORMALIZATION: [
        _row("softmax log_softmax", _FLOAT, dim=REQUIRED),
        _row("layer_norm", _FLOAT, "input weight? bias?", normalized_shape=REQUIRED, eps=1e-5),
        _row("rms_norm", _FLOAT, "input weight?", normalized_shape=REQUIRED, eps=None),
        _row("group_norm", _FLOAT, "input weight? bias?", num_groups=REQUIRED, eps=1e-5),
    ],
    Family.LINALG: [
        _row("matmul", _FLOAT + _BLOCK, "input other"),
        _row("linear", _FLOAT + _BLOCK, "input weight bias?"),
    ],
    Family.CONVOLUTION: [
        _row("conv1d conv2d", _FLOAT, "input weight bias?", stride=1, padding=0, dilation=1, groups=1),
    ],
    Family.POOLING: [
        _row("max_pool2d", _FLOAT, kernel_size=REQUIRED, stride=None, padding=0, dilation=1, ceil_mode=False),
        _row(
            "avg_pool2d",
            _FLOAT,
            kernel_size=REQUIRED,
            stride=None,
            padding=0,
            ceil_mode=False,
            count_include_pad=True,
            divisor_override=None,
        ),
        _row("adaptive_avg_pool2d", _FLOAT, output_size=REQUIRED),
    ],
    Family.TRANSFORMER: [
        _row(
            "scaled_dot_product_attention",
            _FLOAT,
            "query key value attn_mask?",
            dropout_p=0.0,
            is_causal=False,
            scale=None,
            enable_gqa=False,
        ),
        _row("rope", _FLOAT, "input cos sin", interleaved=False),
    ],
    Family.LAYOUT: [
        _row("permute flip", _PLAIN, dims=REQUIRED),
        _row("transpose", _PLAIN, dim0=REQUIRED, dim1=REQUIRED),
        _row("slice", _PLAIN, dim=0, start=None, end=None, step=1),
        _row("expand", _PLAIN, size=REQUIRED),
        _row("cat", _PLAIN, "tensors*", dim=0),
        _row("pad", _SIGNED, pad=REQUIRED, mode="constant", value=None),
        _row("tril triu", _PLAIN, diagonal=0),
        _row("cast", _PLAIN, dtype=REQUIRED),
    ],
    Family.INDEXING: [
        _row("gather index_select", _PLAIN, "input index", dim=REQUIRED),
        _row("index_copy", _PLAIN, "input index source", dim=REQUIRED),
        _row("embedding", _FLOAT + _BLOCK, "index weight"),
    ],
    Family.QUANTIZATION: [_row("quantize dequantize", _BLOCK)],
}

_IN_PLACE = ("abs", "neg", "square", "relu", "exp", "tanh", "sigmoid", "add", "sub", "mul", "div", "clamp")


def _catalogue() -> Iterator[Op]:
    for family, rows in _FAMILIES.items():
        for names, dtypes, operands, attrs in rows:
            for name in names.split():
                op = Op(
                    name=name, family=family, dtypes=dtypes, operands=tuple(operands.split()), attrs=attrs
                )
                yield op
                if name in _IN_PLACE:
                    writable = tuple(dtype for dtype in dtypes if dtype in _SIGNED)
                    yield replace(op, name=f"{name}_", family=Family.INPLACE, dtypes=writable)


OPS: Mapping[str, Op] = {op.name: op for op in sorted(_catalogue(), key=lambda op: op.name)}
