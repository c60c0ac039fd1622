"""Cases that cover every pair of an op's choices, and at `full` every triple.

The choices are those that the op's `draw` asks for, then the layout of each input, and the kind of values. A
case's name has a digit for each, in that order. So it keeps its inputs if the covering is ever found another
way, as long as levels are only added at the end of their lists.
"""

import gzip
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from ciflow.core.dtypes import INTEGERS, DType
from ciflow.core.errors import BadInput
from ciflow.core.names import quoted
from ciflow.core.ops import Family
from ciflow.core.units import Depth
from ciflow.kernels.cases.probing import costly_dims
from ciflow.kernels.inputs.choices import Choices, OptionValue
from ciflow.kernels.inputs.covering import RANDOM_ROWS, Option, OptionRow, Pick, cover, explore
from ciflow.kernels.inputs.draws import Draw
from ciflow.kernels.inputs.recipe import Recipe
from ciflow.kernels.inputs.shapes import CallSpec
from ciflow.kernels.numerics.calls import Layout
from ciflow.kernels.numerics.lazy import torch
from ciflow.kernels.ops import RECORDS
from ciflow.kernels.ops.record import OpRecord

_NAME = re.compile(r"(?:view-)?combo-[0-9a-z]{2,}")
_PAIRS, _TRIPLES = Path(__file__).with_name("pairs.json"), Path(__file__).with_name("triples.json.gz")
"""`python -m ciflow.kernels.cases` writes them."""

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_SPEC_ELEMENTS = 1 << 18
_MOST_ELEMENTS = 1 << 23
"""In any input or result. A worker needs about 70 bytes for each."""
_RANDOM_ROWS_FOR_PAIRS = 3000
_MAJOR_NUMBERS = ("dim", "weights")
"""Like ranks and switches, and unlike a stride or a shift, these choose among a kernel's paths."""
_NOT_VARIED = ("views", "twice", "odd", " long")


class _SizeClass(NamedTuple):
    width: int
    """The size of the dimension along which an op's rows run."""
    blocks: int
    """Its number of blocks, in a block format."""
    other: int
    depth: Depth = Depth.SMOKE


_SIZES = (
    _SizeClass(5, 2, 2),
    _SizeClass(1, 1, 1),
    _SizeClass(64, 4, 8),  # whole vectors and tiles
    _SizeClass(67, 5, 11),  # a few past them
    _SizeClass(4864, 19, 4096, Depth.FULL),  # as in real models
    _SizeClass(65_537, 257, 65_537, Depth.FULL),  # past 15 and 16 bits
)
_LARGE = 4
"""The first level of the large sizes."""


class _LayoutClass(NamedTuple):
    layout: Layout
    axes: tuple[int, ...] = ()
    """Unless these are longer than 1, it is the same as an earlier layout."""
    depth: Depth = Depth.SMOKE


_LAYOUTS = (
    _LayoutClass(Layout.CONTIGUOUS),
    _LayoutClass(Layout.DETACHED),
    _LayoutClass(Layout.STRIDED, (-1,)),
    _LayoutClass(Layout.EXPANDED, (0,)),
    _LayoutClass(Layout.TRANSPOSED, (-2, -1)),
    _LayoutClass(Layout.GAPS, (-2,), Depth.FULL),
    _LayoutClass(Layout.SWAPPED, (0, 1, -3), Depth.FULL),
    _LayoutClass(Layout.OFFSET, (), Depth.FULL),
    _LayoutClass(Layout.CHANNELS_LAST, (1, -4), Depth.FULL),
    _LayoutClass(Layout.PERMUTED, (-4, -3, -2), Depth.FULL),
    _LayoutClass(Layout.REVERSED, (0, -3, -1), Depth.FULL),
)

_MAGNITUDES = 2.0 ** np.arange(-8, 6)
_ValueChange = Callable[[NDArray[Any], RandomState], ArrayLike]
_REAL_VALUES: Sequence[_ValueChange] = (
    lambda x, rng: x,
    lambda x, rng: np.rint(2 * x) / 2,  # ties and zeros
    lambda x, rng: x * _MAGNITUDES.take(rng.randint(len(_MAGNITUDES), size=x.shape)),
)
_INTEGER_VALUES: Sequence[_ValueChange] = (
    lambda x, rng: x,
    lambda x, rng: x // 32,
    lambda x, rng: x * 2 ** rng.randint(0, 24, x.shape),
)


@cache
def _options(choice: str, count: int, is_minor: bool) -> OptionRow:
    return tuple(Option(choice, level, is_minor=is_minor) for level in range(count))


@cache
def _size_options(choice: str, block: int | None, depth: Depth) -> OptionRow:
    """`block` is given for the width: the elements of a block, or 1."""
    classes = [size for size in _SIZES if size.depth in (Depth.SMOKE, depth)]
    if block is None:
        sizes = [size.other for size in classes]
        if depth is Depth.SMOKE:
            sizes.pop()  # the small class is no multiple of a tile either
        # Neighbouring dimensions differ, so that no kernel can mistake one for the other.
        sizes[0] += sum(choice.encode()) % 2
    else:
        sizes = [size.width if block == 1 else size.blocks * block for size in classes]
    outermost = r"side [4-9]" if depth is Depth.FULL else r"side [3-9]"
    if re.fullmatch(rf"{outermost}|(?!side)\w+ [1-9]", choice):
        sizes = sizes[:1]
    options = [Option(choice, level, size, is_minor=level < _LARGE) for level, size in enumerate(sizes)]
    if block is None and re.fullmatch(r"side [0-9]", choice):  # no model has such a width there
        del options[_LARGE : _LARGE + 1]
    return tuple(options)


@cache
def _layout_options(position: int, is_long: tuple[bool, ...], depth: Depth, may_expand: bool) -> OptionRow:
    return tuple(
        Option(f"layout {position}", level, is_minor=True)
        for level, one in enumerate(_LAYOUTS)
        if one.depth in (Depth.SMOKE, depth)
        and all(-len(is_long) <= axis < len(is_long) and is_long[axis] for axis in one.axes)
        and (may_expand or one.layout is not Layout.EXPANDED)
    )


_VALUE_OPTIONS = tuple(Option("values", level, is_minor=True) for level in range(len(_REAL_VALUES)))


class _Available(NamedTuple):
    """Which options there are. By default, all that a name can hold."""

    depth: Depth = Depth.FULL
    on_torch: bool = True
    short_dimensions: Sequence[str] = ()
    """These get only the sizes of `smoke`."""


class _ClassChoices(Choices):
    """Turns each choice of a `draw` into a few classes, and lets `pick` choose among them."""

    def __init__(self, op: OpRecord, dtype: DType, pick: Pick, available: _Available) -> None:
        super().__init__()
        self._op, self._dtype, self._pick = op, dtype, pick
        self._depth, self._on_torch, self._short_dimensions = available

    def up_to(self, name: str, most: int) -> int:
        if name == "side rank":
            numbers = [1, 0, 2, 3, 4] if self._depth is Depth.FULL else [1, 0, 2, 3]
        elif name.endswith(" rank"):
            numbers = [0, 1]
        elif name == "dim" or self._depth is Depth.FULL:
            numbers = [1, 0, max(2, most), 2 if most > 2 else 3]
        else:
            numbers = [1, 0, max(2, most)]
        is_minor = name not in _MAJOR_NUMBERS and not name.endswith(" rank")
        return self._one(name, [number for number in numbers if number <= most], is_minor)

    def chance(self, name: str, share: float) -> bool:
        return self._one(name, (0, 1)) == 1

    def one_of(self, name: str, *options: OptionValue) -> OptionValue:
        return options[self._one(name, range(min(len(options), len(_DIGITS))))]

    def part(self, name: str, most: int) -> int:
        return self._one(name, list(dict.fromkeys([most - most // 3, most])))

    def size(self, name: str, most: int) -> int:
        depth = Depth.SMOKE if name in self._short_dimensions else self._depth
        if name != self._op.width_dim:
            return self._pick(_size_options(name, None, depth)).size
        block = self._dtype.block_size
        return self._pick(_size_options(name, block, depth)).size // block

    def layout(self, position: int, spec: CallSpec) -> Layout:
        is_long = tuple(size > 1 for size in spec.shapes[position])
        options = _layout_options(position, is_long, self._depth, self._op.may_expand(position))
        has_views = self._on_torch and not spec.dtypes[position].block
        return _LAYOUTS[self._pick(options if has_views else options[:1]).level].layout

    def values(self) -> int:
        return self._pick(_VALUE_OPTIONS[:1] if self._dtype is DType.BOOL else _VALUE_OPTIONS).level

    def _one(self, name: str, numbers: Sequence[int], is_minor: bool = False) -> int:
        if name.endswith(_NOT_VARIED):
            self.chosen[name] = 0
        elif len(numbers) == 1:
            self.chosen[name] = numbers[0]
        elif self.chosen.get(name) not in numbers:  # a `draw` may ask twice under one name
            self.chosen[name] = numbers[self._pick(_options(name, len(numbers), is_minor)).level]
        return self.chosen[name]


def _choose_call(op: OpRecord, dtype: DType, pick: Pick, available: _Available) -> tuple[CallSpec, int]:
    """The call, and the kind of its values."""
    classes = _ClassChoices(op, dtype, pick, available)
    spec = op.call_spec(classes, dtype, _SPEC_ELEMENTS)
    layouts = tuple(classes.layout(position, spec) for position in range(len(spec.shapes)))
    spec.layouts = layouts if set(layouts) != {Layout.CONTIGUOUS} else ()
    return spec, classes.values()


class ChoiceCombination(NamedTuple):
    name: str
    elements: int
    covers: int
    """How many pairs of choices, or at `full` triples, it is the first to have."""
    depth: Depth = Depth.SMOKE


def combinations(op: OpRecord, dtype: DType, depth: Depth, on_torch: bool) -> Sequence[ChoiceCombination]:
    """The list for `full` begins with the list for `smoke`."""
    if op.is_own or dtype.is_own:
        pairs = _search(op, dtype, Depth.SMOKE, on_torch)
        return pairs if depth is Depth.SMOKE else _search(op, dtype, depth, on_torch, pairs)
    key = _key(op.name, dtype, on_torch)
    in_smoke = {name for name, _, _ in _stored(Depth.SMOKE)[key]}
    return [
        ChoiceCombination(name, elements, covers, Depth.SMOKE if name in in_smoke else Depth.FULL)
        for name, elements, covers in _stored(depth)[key]
    ]


_search_cache: dict[object, list[ChoiceCombination]] = {}
"""Most ops have the same choices as another, as sin and cos do."""


def _search(
    op: OpRecord,
    dtype: DType,
    depth: Depth,
    on_torch: bool,
    start: Sequence[ChoiceCombination] = (),
    random_rows: int = RANDOM_ROWS,
) -> list[ChoiceCombination]:
    short_dimensions = [] if on_torch else list(op.serial_dims)
    if op.is_own and depth is Depth.FULL:
        short_dimensions += costly_dims(op, dtype)
    available = _Available(depth, on_torch, short_dimensions)

    def ask(pick: Pick) -> object:
        return _choose_call(op, dtype, pick, available)

    reaches = explore(ask)
    key = type(op), op.name if op.is_own else None, op.max_budget, depth, *start, *reaches.items()
    if op.is_own or key not in _search_cache:
        first = [_decoded(op, dtype, one.name)[0] for one in start]
        _search_cache[key] = []
        for row, count in cover(ask, reaches, 3 if depth is Depth.FULL else 2, first, random_rows).items():
            _, spec, _ = _decoded(op, dtype, _digits(row))
            if spec.elements <= _MOST_ELEMENTS:
                name = _name(row, spec)
                is_pair = depth is Depth.SMOKE or any(one.name == name for one in start)
                found = ChoiceCombination(name, spec.elements, count, Depth.SMOKE if is_pair else Depth.FULL)
                _search_cache[key].append(found)
    return _search_cache[key]


def _key(op: str, dtype: DType, on_torch: bool) -> str:
    return f"{op}/{dtype}/torch" if on_torch else f"{op}/{dtype}"


@cache
def _stored(depth: Depth) -> dict[str, list[list[Any]]]:
    text = _PAIRS.read_bytes() if depth is Depth.SMOKE else gzip.decompress(_TRIPLES.read_bytes())
    return {key: rows for keys, rows in json.loads(text) for key in keys.split()}


def store(depth: Depth) -> None:
    """Searches for the cases of every unit. Those for `full` start from the stored ones for `smoke`."""
    text = _stored_text(depth).encode()
    if depth is Depth.SMOKE:
        _PAIRS.write_bytes(text)
    else:
        _TRIPLES.write_bytes(gzip.compress(text, mtime=0))


def _stored_text(depth: Depth) -> str:
    """A line for each list of cases, with the units that have it."""
    units = defaultdict(list)
    for op, on_torch in itertools.product(RECORDS.values(), (False, True)):
        for dtype in op.dtypes:
            if depth is Depth.SMOKE:
                cases = _search(op, dtype, depth, on_torch, random_rows=_RANDOM_ROWS_FOR_PAIRS)
            else:
                cases = _search(op, dtype, depth, on_torch, combinations(op, dtype, Depth.SMOKE, on_torch))
            if op.family is Family.CONVOLUTION or op.name == "unfold":  # their results outgrow their inputs
                cases = [one for one in cases if _result_elements(op, dtype, one.name) <= _MOST_ELEMENTS]
            units[tuple((one.name, one.elements, one.covers) for one in cases)].append(
                _key(op.name, dtype, on_torch)
            )
    lines = (json.dumps([" ".join(keys), rows], separators=(",", ":")) for rows, keys in units.items())
    return "[\n" + ",\n".join(lines) + "\n]\n"


def _result_elements(op: OpRecord, dtype: DType, name: str) -> int:
    _, spec, _ = _decoded(op, dtype, name)
    inputs = (torch.empty(shape, device="meta") for shape in spec.shapes)
    return int(op.pytorch()(*inputs, **spec.attrs).numel())


def _digits(row: OptionRow) -> str:
    return "".join(_DIGITS[option.level] for option in row)


def _name(row: OptionRow, spec: CallSpec) -> str:
    return f"view-combo-{_digits(row)}" if spec.layouts else f"combo-{_digits(row)}"


def _decoded(op: OpRecord, dtype: DType, name: str) -> tuple[OptionRow, CallSpec, int]:
    """The options that a name's digits stand for, the call, and the kind of its values."""
    levels = map(_DIGITS.index, name.rpartition("-")[2])
    row: list[Option] = []

    def pick(options: OptionRow) -> Option:
        level = next(levels, None)
        row.append(next((option for option in options if option.level == level), options[0]))
        return row[-1]

    spec, kind = _choose_call(op, dtype, pick, _Available())
    return tuple(row), spec, kind


def parse_combination(op: OpRecord, dtype: DType, name: str) -> ChoiceCombination | None:
    """None for a name of another form."""
    if not _NAME.fullmatch(name):
        return None
    row, spec, _ = _decoded(op, dtype, name)
    if name != _name(row, spec) or spec.elements > _MOST_ELEMENTS:
        raise BadInput(f"{op.name}/{dtype} has no case {quoted(name)}", "copy the whole id again")
    return ChoiceCombination(name, spec.elements, covers=0)


def recipe_of(op: OpRecord, dtype: DType, combination: ChoiceCombination) -> Recipe:
    _, spec, kind = _decoded(op, dtype, combination.name)
    case = op.recipe_for(combination.name, spec)
    return replace(
        case,
        depth=combination.depth,
        draws=[_filling(op, spec, position, draw, kind) for position, draw in enumerate(case.draws)],
        layouts=spec.layouts,
        ordered=kind > 0 or Layout.EXPANDED in spec.layouts,
        forward_only=case.forward_only or kind > 0,
        is_generated=True,
    )


def _filling(op: OpRecord, spec: CallSpec, position: int, draw: Draw, kind: int) -> Draw:
    dtype = spec.dtypes[position]

    def filled(rng: RandomState) -> ArrayLike:
        values = np.asarray(draw(rng))
        if not op.fixed_dtype(position) and dtype is not DType.BOOL:
            values = np.asarray((_INTEGER_VALUES if dtype in INTEGERS else _REAL_VALUES)[kind](values, rng))
        if spec.layouts and spec.layouts[position] is Layout.EXPANDED:
            return np.repeat(values[:1], len(values), axis=0)
        return values

    return filled
