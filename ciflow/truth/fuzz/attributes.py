"""The attributes of elementwise ops. Those that set a jump are exact in bf16, so no rounding moves it."""

from typing import Any

from ciflow.spec.dtypes import BLOCKS, INTEGERS, DType
from ciflow.spec.ops import Op
from ciflow.truth.fuzz.choices import Choices

_OTHERS: dict[str, tuple[Any, ...]] = {
    "alpha": (2.0, 0.5, 0.375, 2.5),
    "approximate": ("tanh",),
    "beta": (2.0, 0.5, 8.0, 0.125),
    "decimals": (1, -1, 2),
    "lambd": (1.0, 0.0, 0.125, 3.0),
    "max_val": (2.0, 0.0, 0.5, 100.0),
    "min_val": (-2.0, 0.0, -0.25, -100.0),
    "negative_slope": (0.25, 0.0, 1.5, -1.0),
    "rounding_mode": ("trunc", "floor"),
    # Not 0, where an underflow of beta * x would decide on which side of the jump x lies.
    "threshold": (1.0, 2.125, 0.5, 40.0),
}
_WHOLE = (0, 1, -1, 3, -7, 96)
_FRACTIONS = (0.5, -0.375)


def scalar(c: Choices, name: str, dtype: DType) -> int | float:
    if dtype in INTEGERS:
        number = c.one_of(name, *_WHOLE)
        return abs(number) if dtype is DType.U32 else number
    return float(c.one_of(name, *_WHOLE, *_FRACTIONS))


def elementwise_attrs(c: Choices, op: Op, dtype: DType) -> dict[str, Any]:
    """Those that differ from the defaults."""
    if not op.attrs or (op.base == "div" and dtype in BLOCKS):  # blocks cannot keep clear of whole quotients
        return {}
    if op.base == "masked_fill":
        return {"value": scalar(c, "value", dtype)}
    if op.base == "clamp":
        return {key: scalar(c, key, dtype) for key in c.one_of("ends", ["min"], ["max"], ["min", "max"])}
    if op.base in ("add", "sub"):
        others = (2, 0, 3) if dtype in INTEGERS else (2.0, 0.0, -1.0, 0.5, -2.5)
        return {"alpha": c.one_of("alpha", *others)} if c.chance("scaled", 0.3) else {}
    return {key: c.one_of(key, *_OTHERS[key]) for key in op.attrs if c.chance(f"other {key}", 0.4)}
