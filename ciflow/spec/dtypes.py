"""Element types, and the facts about each that need no array library."""

from dataclasses import dataclass
from enum import StrEnum

from ciflow.spec.names import Vocabulary


class DType(StrEnum):
    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    I32 = "i32"
    U32 = "u32"
    BOOL = "bool"
    Q8_0 = "q8_0"
    Q4_K = "q4_k"


@dataclass(frozen=True, kw_only=True)
class FloatFormat:
    eps: float
    smallest_normal: float
    largest: float


@dataclass(frozen=True, kw_only=True)
class BlockFormat:
    elements: int
    bytes: int


FLOATS = {
    DType.F32: FloatFormat(eps=2.0**-23, smallest_normal=2.0**-126, largest=(2 - 2.0**-23) * 2.0**127),
    DType.F16: FloatFormat(eps=2.0**-10, smallest_normal=2.0**-14, largest=65504.0),
    DType.BF16: FloatFormat(eps=2.0**-7, smallest_normal=2.0**-126, largest=(2 - 2.0**-7) * 2.0**127),
}
INTEGERS = {DType.I32: range(-(2**31), 2**31), DType.U32: range(2**32)}
BLOCKS = {
    DType.Q8_0: BlockFormat(elements=32, bytes=34),
    DType.Q4_K: BlockFormat(elements=256, bytes=144),
}

DEFAULT_DTYPES = (DType.F32,)

DTYPES = Vocabulary(
    "dtype",
    DType,
    {
        **dict.fromkeys(["float32", "fp32", "float", "single", "torch.float32"], DType.F32),
        **dict.fromkeys(["float16", "fp16", "half", "torch.float16"], DType.F16),
        **dict.fromkeys(["bfloat16", "torch.bfloat16"], DType.BF16),
        **dict.fromkeys(["int32", "int", "torch.int32"], DType.I32),
        **dict.fromkeys(["uint32", "uint", "torch.uint32"], DType.U32),
        **dict.fromkeys(["boolean", "torch.bool"], DType.BOOL),
        "q8": DType.Q8_0,
        "q4": DType.Q4_K,
    },
)
