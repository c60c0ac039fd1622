"""Element types, and the facts about each that need no array library."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any, Self

from ciflow.spec.names import Vocabulary


@dataclass(frozen=True, kw_only=True)
class FloatFormat:
    eps: float
    smallest_normal: float
    largest: float


@dataclass(frozen=True, kw_only=True)
class BlockFormat:
    """Its functions are named as `module:name`, and nothing imports them before a case is made."""

    elements: int
    encode: str
    decode: str
    error: str | None = None
    """How far from its input a right quantizer may land. By default, about as far as `encode` does."""
    folder: Path | None = field(default=None, repr=False)
    """That of the matrix file, if the format is the user's."""


def _gguf(name: str, elements: int) -> tuple[str, BlockFormat]:
    encode, decode, error = (f"ciflow.numerics.gguf:{job}_{name}" for job in ("encode", "decode", "error"))
    return name, BlockFormat(elements=elements, encode=encode, decode=decode, error=error)


class DType(StrEnum):
    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    I32 = "i32"
    U32 = "u32"
    BOOL = "bool"
    Q8_0 = _gguf("q8_0", 32)
    Q4_K = _gguf("q4_k", 256)

    block: BlockFormat | None

    def __new__(cls, name: str, block: BlockFormat | None = None) -> Self:
        self = str.__new__(cls, name)
        self._value_, self.block = name, block
        return self

    def __reduce_ex__(self, protocol: object) -> Any:
        return (own_dtype, (self.value, self.block)) if self.is_own else (DType, (self.value,))

    @property
    def is_own(self) -> bool:
        return bool(self.block and self.block.folder)

    @property
    def is_real(self) -> bool:
        return self in FLOATS or self.block is not None

    @property
    def block_size(self) -> int:
        """What the length of a row must be a multiple of."""
        return self.block.elements if self.block else 1


@cache
def own_dtype(name: str, block: BlockFormat) -> DType:
    """A block format of the user's. It is a DType, though no member of the enum."""
    dtype = str.__new__(DType, name)
    dtype._name_, dtype._value_, dtype.block = name.upper(), name, block
    return dtype


FLOATS = {
    DType.F32: FloatFormat(eps=2.0**-23, smallest_normal=2.0**-126, largest=(2 - 2.0**-23) * 2.0**127),
    DType.F16: FloatFormat(eps=2.0**-10, smallest_normal=2.0**-14, largest=65504.0),
    DType.BF16: FloatFormat(eps=2.0**-7, smallest_normal=2.0**-126, largest=(2 - 2.0**-7) * 2.0**127),
}
INTEGERS = {DType.I32: range(-(2**31), 2**31), DType.U32: range(2**32)}
BLOCKS = tuple(dtype for dtype in DType if dtype.block)

DEFAULT_DTYPES = (DType.F32,)

DTYPE_SPELLINGS = {
    **dict.fromkeys(["float32", "fp32", "float", "single", "torch.float32"], DType.F32),
    **dict.fromkeys(["float16", "fp16", "half", "torch.float16"], DType.F16),
    **dict.fromkeys(["bfloat16", "torch.bfloat16"], DType.BF16),
    **dict.fromkeys(["int32", "int", "torch.int32"], DType.I32),
    **dict.fromkeys(["uint32", "uint", "torch.uint32"], DType.U32),
    **dict.fromkeys(["boolean", "torch.bool"], DType.BOOL),
    "q8": DType.Q8_0,
    "q4": DType.Q4_K,
}
DTYPES = Vocabulary("dtype", DType, DTYPE_SPELLINGS)
