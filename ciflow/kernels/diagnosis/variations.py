"""Calls that differ from a failing one in one respect. Some may be invalid, which the reference will tell."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ciflow.core.diagnosis.changes import ChangeKind, PassingChange
from ciflow.core.dtypes import DType
from ciflow.core.ops import REQUIRED
from ciflow.kernels.numerics.calls import Call, Layout, possible_layouts
from ciflow.kernels.numerics.tensors import Doubles, Tensor

Variation = tuple[PassingChange, Call]
Axes = Mapping[int, int]
"""One dimension of a call, as its axis in each input that has it."""

_ORDINARY = 16
"""Magnitudes from its inverse up to it are not scaled."""
_MOST_AXES = 12


def of_layouts(call: Call) -> Iterator[Variation]:
    if call.twice:
        yield PassingChange(ChangeKind.SEPARATE, _names(call, [0])), replace(call, twice=False)
    views = [n for n, layout in enumerate(call.layouts) if layout is not Layout.CONTIGUOUS]
    for group in _each_then_all(call, views):
        layouts = tuple(Layout.CONTIGUOUS if n in group else old for n, old in enumerate(call.layouts))
        before = " and ".join(dict.fromkeys(call.layouts[n] for n in group))
        yield (
            PassingChange(ChangeKind.CONTIGUOUS, _names(call, group), before),
            replace(call, layouts=layouts),
        )


def of_optional_operand(call: Call) -> Iterator[Variation]:
    last = len(call.inputs) - 1
    if f"{call.operand_names[last]}?" in call.signature.operands:
        shorter = replace(call, inputs=call.inputs[:last], layouts=call.layouts[:last])
        yield PassingChange(ChangeKind.LEFT_OUT, _names(call, [last])), shorter


def of_attribute(name: str, call: Call) -> Iterator[Variation]:
    """The smallest change comes first."""
    value, rank = call.attrs.get(name), len(call.inputs[0].shape)
    items = value if isinstance(value, list) and value else [value]
    plainest = 0.0 if name == "eps" else call.signature.attrs.get(name, REQUIRED)
    others: list[Any] = []
    if name == "dim":  # its default is often another computation altogether
        if isinstance(value, int) and rank:
            others = [other for other in dict.fromkeys([value % rank, rank - 1]) if other != value]
    else:
        if any(item != items[0] for item in items):
            others.append([items[0]] * len(items))
        if plainest not in (REQUIRED, value) and any(item != plainest for item in items):
            others.append(plainest)
    for other in others:
        changed = replace(call, attrs={**call.attrs, name: other})
        yield PassingChange(ChangeKind.ATTRIBUTE, (name,), repr(value), repr(other)), changed


def of_values(call: Call) -> Iterator[Variation]:
    """Each makes the values more ordinary. Indices and masks stay as they are."""
    values = {
        n: x.values()
        for n, x in enumerate(call.inputs)
        if x.size and x.dtype is not DType.BOOL and not call.signature.is_index(n)
    }
    changes = {n: dict(_more_ordinary(x, call)) for n, x in values.items()}
    for kind in ChangeKind:
        for group in _each_then_all(call, [n for n in changes if kind in changes[n]]):
            inputs = list(call.inputs)
            for n in group:
                inputs[n] = Tensor.of(changes[n][kind][1](), inputs[n].dtype)
            if possible_layouts(call.layouts, inputs) == call.layouts:
                before = f"{max((changes[n][kind][0] for n in group), key=abs):.3g}"
                yield PassingChange(kind, _names(call, group), before), replace(call, inputs=tuple(inputs))


def _more_ordinary(
    x: Doubles, call: Call
) -> Iterator[tuple[ChangeKind, tuple[float, Callable[[], Doubles]]]]:
    """Each change that applies, with a measure of what it takes away."""
    is_finite = np.isfinite(x)
    if not is_finite.all():
        yield ChangeKind.FINITE, (0, lambda: np.where(is_finite, x, 0.75))
    finite = x[is_finite] if is_finite.any() else np.ones(1)
    mean, largest = float(finite.mean()), float(abs(finite).max())
    if abs(mean) > 4 * finite.std() > 0:
        yield ChangeKind.CENTRED, (mean, lambda: x - mean)
    if largest > _ORDINARY or 0 < largest < 1 / _ORDINARY:
        kind = ChangeKind.SCALED_DOWN if largest > 1 else ChangeKind.SCALED_UP
        yield kind, (largest, lambda: np.ldexp(x, 2 - np.frexp(largest)[1]))
    if not x.all():
        yield ChangeKind.NONZERO, (0, lambda: np.where(x == 0, 1.0, x))
    if (x < 0).any():
        yield ChangeKind.NONNEGATIVE, (0, lambda: abs(x))
    if (call.signature.returns_positions or call.backward) and len(np.unique(x)) < x.size:
        yield ChangeKind.DISTINCT, (0, lambda: _ranks(x))


def _ranks(x: Doubles) -> Doubles:
    return np.array(x.argsort(None, "stable").argsort().reshape(x.shape) + 1, np.float64)


def dimensions(call: Call, is_valid: Callable[[Call], bool]) -> Iterator[Axes]:
    """Axes of equal length are one dimension if the op refuses to have fewer of them cut."""
    places = [(n, axis) for n, x in enumerate(call.inputs) for axis, size in enumerate(x.shape) if size > 1]
    taken: set[tuple[int, int]] = set()
    counts = range(1, len(call.inputs) + 1)
    for count in counts[::-1] if call.signature.elementwise else counts:  # it would broadcast a size of 1
        for group in itertools.combinations(places[:_MOST_AXES], count):
            length, *others = {call.inputs[n].shape[axis] for n, axis in group}
            is_new = not others and len(dict(group)) == count and taken.isdisjoint(group)
            if is_new and is_valid(cut(call, dict(group), slice(length - 1))):
                taken.update(group)
                yield dict(group)


def cut(call: Call, axes: Axes, span: slice) -> Call:
    inputs = tuple(x.part(axes[n], span) if n in axes else x for n, x in enumerate(call.inputs))
    attrs = dict(call.attrs)
    if "normalized_shape" in attrs:
        attrs["normalized_shape"] = list(inputs[0].shape[-np.size(attrs["normalized_shape"]) :])
    return replace(call, inputs=inputs, attrs=attrs)


def _each_then_all(call: Call, positions: list[int]) -> list[list[int]]:
    alone = [] if call.twice else [[n] for n in positions]
    return [*alone, positions] if len(positions) > 1 else alone


def _names(call: Call, positions: list[int]) -> tuple[str, ...]:
    return tuple(call.operand_names[n] for n in positions)
