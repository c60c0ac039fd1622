"""Which of a unit's cases are also run backward."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ciflow.spec.dtypes import FLOATS, DType
from ciflow.spec.ops import Family, Op
from ciflow.spec.units import Depth
from ciflow.truth.cases.recipe import Recipe, then

_WITHOUT_GRADIENT = ("argmax", "argmin", "floor_divide", "cast")
_CONSTANT_OPERANDS = ("index", "condition", "mask", "attn_mask")

# Extreme magnitudes test the forward formula; PyTorch's own backward formulas make no promise there.
_EXTREME = {
    "tiny",
    "small",
    "large",
    "huge",
    "wide",
    "narrow",
    "offset",
    "spread",
    "apart",
    "negative",
    "scores",
}
_PATTERNS = {"sweep", "signs", "ties", "zeros", "rope"}

# At a pole the derivative overflows f16 long before the op does, so inputs are moved away from it.
_AWAY_FROM_POLES = {
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10"], (0.05, None)),
    **dict.fromkeys(["asin", "acos", "atanh"], (-0.95, 0.95)),
    "tan": (-1.4, 1.4),
    "acosh": (1.05, None),
    "log1p": (-0.95, None),
}


def backward_recipes(op: Op, dtype: DType, recipes: Iterable[Recipe]) -> Iterator[Recipe]:
    """A recipe for the gradient of each operand."""
    if dtype not in FLOATS or op.in_place or op.family is Family.COMPARISON or op.name in _WITHOUT_GRADIENT:
        return
    for case in recipes:
        words = {op.name, *case.name.split("-")}
        is_plain = not words & _EXTREME and (not case.ordered or bool(words & _PATTERNS))
        # Scaled by its own spread, a row this short is a constant, and its gradient is all rounding error.
        if case.name in ("size-1", "size-2") and op.name in ("std", "layer_norm"):
            continue
        if op.name in _AWAY_FROM_POLES:
            low, high = _AWAY_FROM_POLES[op.name]
            case = replace(case, draws=[then(case.draws[0], partial(np.clip, a_min=low, a_max=high))])
        if (is_plain or case.layouts) and case.depth is Depth.SMOKE and not case.nonfinite:
            for position in range(len(case.draws)):
                if op.operand(position) not in _CONSTANT_OPERANDS:
                    yield replace(case, name=f"{case.name}-grad-{position}", gradient=position)
