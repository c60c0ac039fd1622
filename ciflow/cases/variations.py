"""The kinds of case that every op gets, the user's too. Each is a rule that steers the op's own `draw`.

As with any recipe, what a name draws must never change.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ciflow.inputs.real_models import PROMPT_TOKENS, TRANSFORMERS
from ciflow.inputs.recipe import Recipe, bulk, integers, uniform
from ciflow.inputs.shapes import CallSpec
from ciflow.inputs.steering import SideLength, Steered
from ciflow.numerics.calls import Layout
from ciflow.ops.record import FLOAT, OpRecord
from ciflow.spec.dtypes import USUAL_FLOATS, DType
from ciflow.spec.ops import ListedCase
from ciflow.spec.units import Depth

_LARGE, _LARGER = 5000, 100_000
_PAST_16_BITS = 65_537
_MOST_ELEMENTS = 1 << 22
_LAST = 99
_PLAIN = {"side long": 0, "dim": _LAST, "normalized": 0}
"""Long rows along the last dimension."""


@dataclass(frozen=True)
class _Steering:
    op: OpRecord
    dtype: DType
    length: SideLength
    room: int = _LARGE

    def call(self, record: Mapping[str, int], rank: int = 2) -> tuple[Steered, CallSpec]:
        c = Steered({**_PLAIN, **record}, self.length)
        return c, self.op.call_spec(c, self.dtype, self.room, rank=rank)

    def neighbours(
        self, record: Mapping[str, int], rank: int = 2, known: Iterable[str] = ()
    ) -> Iterator[tuple[CallSpec, CallSpec]]:
        """Each call that differs in one choice, after the call that it differs from; then those it opens."""
        c, base = self.call(record, rank)
        changes = [
            {**record, name: others[turn]}
            for turn in range(max(map(len, c.others.values()), default=0))
            for name, others in c.others.items()
            if name not in known and turn < len(others)
        ]
        yield from ((base, self.call(changed, rank)[1]) for changed in changes)
        for changed in changes:
            yield from self.neighbours(changed, rank, c.others)

    def fullest(self, rank: int) -> CallSpec:
        """With all optional inputs."""
        specs = [self.call({}, rank)[1], *(spec for _, spec in self.neighbours({}, rank))]
        return max(specs, key=lambda spec: len(spec.shapes))

    def recipe(self, name: str, spec: CallSpec, **facts: Any) -> Recipe:
        return replace(self.op.of_spec(name, spec), is_varied=True, **facts)


def _tiny(name: str, most: int) -> int:
    return 2 + sum(name.encode()) % 2


def _small(name: str, most: int) -> int:
    return 3 + sum(name.encode()) % 4


def _large_and_odd(name: str, most: int) -> int:
    return min(most, 3) if most < 32 or (name.startswith("side") and most < 100) else most - 1 + most % 2


def variations(op: OpRecord, dtype: DType, depth: Depth, room: int, room_on_torch: int) -> Iterator[Recipe]:
    """`smoke` has room for so many more cases, and the rest are at `full`."""
    steering = partial(_Steering, op, dtype)
    large = list(_one_thing_changed(steering(_large_and_odd), "large"))
    ranks = list(_high_ranks(steering(_tiny), 6))
    kinds = () if dtype.block else (_layouts, _zero_signs, _mixed_dtypes)
    on_torch = [case for kind in kinds for case in kind(steering(_small))]
    room_on_torch -= sum(case.depth is Depth.SMOKE and not case.upstream for case in on_torch)
    for place, case in enumerate([*large[:1], *ranks[:1], *large[1:], *ranks[1:]]):
        yield case if place < min(room, room_on_torch) else bulk(case)
    yield from on_torch
    if depth is Depth.FULL:
        others = (
            _one_thing_changed(steering(_large_and_odd, _LARGER), "larger"),
            _high_ranks(steering(_tiny), 5),
            _long_sides(steering(_tiny)),
            _real_shapes(steering(_tiny)),
            _past_int32(steering(_small)),
        )
        yield from map(bulk, itertools.chain(*others))


def _one_thing_changed(steering: _Steering, prefix: str, **record: int) -> Iterator[Recipe]:
    """Other attributes and operands. Each runs after the call that it differs from, to fill any cache."""
    rank = record.pop("rank", 2)
    first = steering.call(record, rank)[1]
    cases = {repr(first): steering.recipe(prefix, first)}
    names = {prefix}
    for before, spec in steering.neighbours(record, rank):
        name = "-".join([prefix, *_differences(steering.op, first, spec)])
        if repr(spec) not in cases and name not in names and spec.elements <= _MOST_ELEMENTS:
            names.add(name)
            cases[repr(spec)] = steering.recipe(name, spec, after=cases.get(repr(before)))
    yield from cases.values()


def _differences(op: OpRecord, first: CallSpec, spec: CallSpec) -> list[str]:
    if attrs := [f"{key}-{word(value)}" for key, value in spec.attrs.items() if value != first.attrs[key]]:
        return attrs
    forms = itertools.zip_longest(*(zip(one.shapes, one.dtypes, strict=True) for one in (first, spec)))
    changed = [(op.operand(n), new) for n, (old, new) in enumerate(forms) if old != new]
    return [
        word(f"no-{name}" if not new else f"{'bool-' * (new[1] is DType.BOOL)}{name}-{word(new[0])}")
        for name, new in changed[:2]
    ]


def word(value: object) -> str:
    """Part of a case's name."""
    if isinstance(value, list | tuple):
        return "x".join(map(word, value)) or "scalar"
    return re.sub(r"[^a-z0-9_-]", "_", re.sub("^-", "minus-", str(value).lower()))


def _high_ranks(steering: _Steering, rank: int) -> Iterator[Recipe]:
    """With dims that count from the end."""
    record = {"dim": rank - 2, "dim negative": 1, "other negative": 1, "batched": 1}
    spec = steering.call(record, rank)[1]
    if max(map(len, spec.shapes)) > max(map(len, steering.call(record)[1].shapes)):
        for case in _one_thing_changed(steering, f"{rank}d", rank=rank, **record):
            yield replace(case, after=None)


def _long_sides(steering: _Steering) -> Iterator[Recipe]:
    """One side is past 16 bits, and the others are tiny."""
    op, record = steering.op, {"dim": 1, "batched": 1}
    for side in steering.call(record, 3)[0].sides:
        step = steering.dtype.block_size if side == op.width_side else 1  # that side counts blocks
        spec = steering.call({**record, side: -(-_PAST_16_BITS // step)}, 3)[1]
        if side not in op.short_sides and spec.elements <= _MOST_ELEMENTS:
            yield steering.recipe(
                f"long-{word(side.replace(' ', '-'))}", spec, torch_only=side in op.serial_sides
            )


def _real_shapes(steering: _Steering) -> Iterator[Recipe]:
    op, dtype = steering.op, steering.dtype
    if (own := op.real_calls()) is not None:
        cases = (ListedCase(name, tuple(shapes), {**op.attrs, **attrs}) for name, (shapes, attrs) in own)
        found = filter(None, (op.listed(case, dtype) for case in cases))
        yield from (replace(case, is_varied=True) for case in found)
        return
    rows: dict[tuple[int, int], str] = {}
    for name, model in TRANSFORMERS.items():
        for part in ("hidden", "intermediate", "vocabulary"):
            rows.setdefault((1, getattr(model, part)), f"{name}-{part}")
        rows.setdefault((model.tokens or PROMPT_TOKENS, model.hidden), f"{name}-prefill")
    for (tokens, width), name in rows.items():
        c, spec = steering.call(
            {op.width_side: width // dtype.block_size, op.row_side or "side 1": tokens}, 2 if op.family else 1
        )
        if op.width_side in c.sides and not width % dtype.block_size and spec.elements <= _MOST_ELEMENTS:
            yield steering.recipe(name, spec)


def _layouts(steering: _Steering) -> Iterator[Recipe]:
    spec = steering.fullest(4)
    count = len(spec.shapes)
    for layout in (Layout.GAPS, Layout.PERMUTED):
        yield steering.recipe(f"view-{layout}", spec, layouts=(layout,) * count)
    vectors = steering.fullest(1)
    yield steering.recipe("view-vectors", vectors, layouts=(Layout.STRIDED,) * len(vectors.shapes))
    for position in range(count) if count > 1 else ():
        layouts = tuple(Layout.GAPS if n == position else Layout.CONTIGUOUS for n in range(count))
        yield bulk(steering.recipe(f"view-gaps-in-{position}", spec, layouts=layouts))
    for layout in (Layout.EXPANDED, Layout.TRANSPOSED, Layout.GAPS):
        yield steering.recipe(f"upstream-{layout}", spec, upstream=layout)


def _zero_signs(steering: _Steering) -> Iterator[Recipe]:
    op = steering.op
    if steering.dtype in FLOAT and (op.signs_zeros or op.only_moves):
        case = steering.recipe("zero-signs", spec := steering.call({})[1], adjust=list)
        values = ([-0.0, 0.0, -0.25, -0.0, 0.25], [-0.0, 0.0, -2.0, 2.0])
        draws = [
            draw if op.fixed_dtype(n) else lambda _, n=n: np.resize(values[n % 2], spec.shapes[n])
            for n, draw in enumerate(case.draws)
        ]
        yield replace(case, draws=draws, nonfinite=True, torch_only=True, signs_zeros=True)


def _mixed_dtypes(steering: _Steering) -> Iterator[Recipe]:
    """The last input has another dtype, and PyTorch's promotion gives that of the result."""
    op, dtype = steering.op, steering.dtype
    if not op.promotes or dtype not in (*FLOAT, DType.I32, DType.I64) or (op.in_place and dtype not in FLOAT):
        return
    case = steering.recipe("", spec := steering.call({})[1], torch_only=True, forward_only=True, adjust=list)
    real = DType.F16 if dtype is DType.F32 or op.in_place else DType.F32
    others = {str(real): real, "u8": DType.U8, "scalar-f32": DType.F32, "scalar-i32": DType.I32}
    for name, other in others.items():
        shape = () if "scalar" in name and op.elementwise else spec.shapes[-1]
        if other is not dtype and ("scalar" in name) == (not shape):
            # Whole numbers are the same in every dtype, which a scalar is rounded to.
            last = uniform(shape, 0.5, 4) if other is real and shape else integers(shape, 2, 5)
            draws = [*case.draws[:-1], last]
            yield replace(
                case, name=f"mixed-{name}", draws=draws, dtypes=(*spec.dtypes[:-1], other), mixed=True
            )


def _past_int32(steering: _Steering) -> Iterator[Recipe]:
    """The device repeats the rows until there are 2^31 elements, so that the oracle needs only these."""
    op = steering.op
    if op.row_side and steering.dtype in USUAL_FLOATS:
        spec, double = (
            steering.call({op.row_side: rows, op.width_side: 1021}, 2 if op.family else 1)[1]
            for rows in (7, 14)
        )
        pairs = enumerate(zip(spec.shapes, double.shapes, strict=True))
        repeated = tuple(n for n, (shape, other) in pairs if shape != other)
        yield steering.recipe("past-int32", spec, torch_only=True, repeated=repeated)
