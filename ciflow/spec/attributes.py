"""Checking the attributes of a call that a user wrote, and filling in PyTorch's defaults."""

from collections.abc import Mapping
from typing import Any

from ciflow.spec.dtypes import DTYPES
from ciflow.spec.errors import BadInput
from ciflow.spec.names import quoted, suggestion
from ciflow.spec.ops import REQUIRED, Op

_CHOICES = {
    "approximate": ("none", "tanh"),
    "rounding_mode": (None, "floor", "trunc"),
    "mode": (
        *("constant", "reflect", "replicate", "circular"),
        *("nearest", "nearest-exact", "linear", "bilinear", "bicubic"),
    ),
    "reduction": ("mean", "sum", "none"),
    "align_corners": (None, False, True),
    "sorted": (True,),
    "dropout_p": (0,),
}
_REALS = ("value", "min", "max")
_LISTS = ("dims", "size", "pad", "normalized_shape", "repeats", "shifts")
_ONE_OR_MORE = ("dim", "kernel_size", "stride", "padding", "dilation", "output_size", "output_padding")


def checked_attrs(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    for key in sorted(given.keys() - op.attrs.keys()):
        raise BadInput(f"attrs.{key}: {op.name} has no such attribute", suggestion(key, op.attrs))
    attrs = {**op.attrs, **given}
    for key, value in attrs.items() if op.family else ():  # what a user's op takes is up to its reference
        if value is REQUIRED:
            raise BadInput(f"attrs.{key}: {op.name} has no default for it")
        if key == "dtype":
            attrs[key] = DTYPES.parse(value).value
        elif key in _REALS and value in ("NaN", "Infinity", "-Infinity"):
            attrs[key] = float(value)
        elif value is not op.attrs[key] and (wanted := _unmet(key, value, op.attrs[key])):
            raise BadInput(f"attrs.{key}: must be {wanted}, not {quoted(value)}")
    return attrs


def _unmet(key: str, value: Any, default: Any) -> str | None:
    """What the value should have been, if it is not."""
    whole_numbers = isinstance(value, list) and all(type(item) is int for item in value)
    if key in _CHOICES:
        return None if value in _CHOICES[key] else f"one of {', '.join(map(str, _CHOICES[key]))}"
    if key in _LISTS:
        return None if whole_numbers else "a list of whole numbers"
    if key in _ONE_OR_MORE:
        return None if whole_numbers or type(value) is int else "a whole number or a list of them"
    if isinstance(default, bool):
        return None if isinstance(value, bool) else "true or false"
    return None if type(value) in (int, float) else "a number"
