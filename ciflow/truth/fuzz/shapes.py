"""A call without its values: shapes, attributes and layouts, valid whatever the choices are."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from ciflow.spec.dtypes import BLOCKS, DType
from ciflow.spec.ops import OPS, Family, Op
from ciflow.spec.own_ops import OwnOp
from ciflow.truth.calls import Layout
from ciflow.truth.cases.own import LONGEST_INNER
from ciflow.truth.fuzz.attributes import elementwise_attrs, scalar
from ciflow.truth.fuzz.choices import Choices
from ciflow.truth.tensors import Shape

_Parts = tuple[Sequence[Shape], dict[str, Any]]

_VIEWS = (Layout.TRANSPOSED, Layout.STRIDED, Layout.OFFSET, Layout.CHANNELS_LAST, Layout.EXPANDED)
_LONGEST_PRODUCT = 8192
"""Most kernels sum a product in one thread, and a GPU is reset when a thread runs for long."""
_PRODUCTS = (Family.LINALG, Family.CONVOLUTION, Family.POOLING, Family.TRANSFORMER)
_PRODUCT_ROOM = 1 << 18
"""Their work grows faster than their inputs, and a slow case would count as a hang."""


@dataclass(slots=True)
class CallSpec:
    op: Op
    dtype: DType
    shapes: Sequence[Shape]
    dtypes: Sequence[DType]
    attrs: Mapping[str, Any]
    layouts: tuple[Layout, ...]
    twice: bool

    @property
    def elements(self) -> int:
        return max(map(math.prod, self.shapes))


def draw_call_spec(c: Choices, op: Op, dtype: DType, room: int, longest: int | None = None) -> CallSpec:
    """Inputs aim at `room` elements or fewer, and free sides at `longest`. Both may be overshot."""
    room = min(room, _PRODUCT_ROOM) if op.family in _PRODUCTS else room
    d = _Drawing(c, op, dtype, room, longest or room)
    shapes, attrs = (_elementwise if op.elementwise else _FAMILIES[op.family] if op.family else _own)(d)
    dtypes = [op.operand_dtype(dtype, position) for position in range(len(shapes))]
    if op.family and len(shapes) == 4 and op.operand(3) == "attn_mask" and c.chance("bool mask", 0.5):
        dtypes[3] = DType.BOOL
    twice = op.in_place and len(shapes) == 2 and op.base != "div" and c.chance("twice", 0.1)
    layouts: tuple[Layout, ...] = ()
    if c.chance("views", 0.4):
        layouts = tuple(_layout_of(d, n, shape, dtypes[n]) for n, shape in enumerate(shapes))
    if twice:
        shapes, layouts = [shapes[0]] * 2, layouts[:1] * 2
    return CallSpec(op, dtype, shapes, dtypes, {**op.attrs, **attrs}, layouts, twice)


@dataclass(slots=True)
class _Drawing:
    c: Choices
    op: Op
    dtype: DType
    room: int
    longest: int

    @property
    def block(self) -> int:
        return BLOCKS[self.dtype].elements if self.dtype in BLOCKS else 1

    def side(self, name: str, most: int) -> int:
        return self.c.size(name, min(most, self.longest) if most > 0 else 1)

    def shape(self, name: str, least_rank: int, most_rank: int, room: int) -> Shape:
        """One side takes the room that the others leave. They are numbered from the last."""
        if not (rank := self.c.between(f"{name} rank", least_rank, most_rank)):
            return ()
        if rank == 1:
            return (self.side(f"{name} 0", room),)
        long, short = self.c.up_to(f"{name} long", rank - 1), round(room ** (1 / rank)) + 1
        sides = [1] * rank
        for axis in range(rank):
            if axis != long:
                sides[axis] = self.side(f"{name} {axis}", min(short, room))
                room //= sides[axis]
        sides[long] = self.side(f"{name} {long}", room)
        return tuple(reversed(sides))

    def rows(self) -> Shape:
        """Any shape that the dtype can hold."""
        c, block = self.c, self.block
        if block > 1:
            *outer, blocks = self.shape("side", 1, 3, self.room // block)
            return (*outer, blocks * block)
        if c.chance("odd", 0.06):
            shape = self.shape("side", 0, 6, self.room)
            return _resized(shape, self.dim("empty axis", shape), 0) if c.chance("empty", 0.4) else shape
        return self.shape("side", 1, 4, self.room)

    def broadcastable(self, name: str, shape: Shape) -> Shape:
        free = len(shape) - (self.block > 1)
        ones = self.c.up_to(f"{name} ones", 2**free - 1)
        sides = [1 if ones >> axis & 1 else side for axis, side in enumerate(shape)]
        return tuple(sides[self.c.up_to(f"{name} dropped", free) :])

    def dim(self, name: str, shape: Shape) -> int:
        axis = self.c.between(name, 0, len(shape) - 1)
        return axis - len(shape) * self.c.chance(f"{name} negative", 0.4)


def _own(d: _Drawing) -> _Parts:
    """One named dimension takes the room that the others leave."""
    op, c = d.op, d.c
    assert isinstance(op, OwnOp)
    sizes, batch = dict.fromkeys(op.dimensions, 1), cast(Shape, ())

    def room() -> int:
        return max(1, d.room // max(math.prod(one.shape.of(sizes, batch)) for one in op.inputs))

    short = round(d.room ** (1 / (len(sizes) + bool(op.batch) or 1))) + 1
    batch = d.shape("side", 0, 3, min(short, room())) if op.batch else ()
    long = c.one_of("long", *sizes) if sizes else None
    for name in sorted(sizes, key=lambda name: name == long):
        most = short if name != long else d.room if name == op.dimensions[0] else LONGEST_INNER
        sizes[name] = d.side(f"side {name}", min(most, room()))
    attrs = {key: c.one_of(f"attr {key}", *values) for key, values in op.attr_values.items()}
    return [one.shape.of(sizes, batch) for one in op.inputs], attrs


def _layout_of(d: _Drawing, position: int, shape: Shape, dtype: DType) -> Layout:
    if dtype in BLOCKS or not d.c.chance(f"view {position}", 0.7):
        return Layout.CONTIGUOUS
    layout = d.c.one_of(f"layout {position}", *_VIEWS)
    # PyTorch refuses to write to an expanded tensor, and index_copy's indices must differ.
    repeats = bool(shape) and not (d.op.in_place and position == 0) and not d.op.is_index(position)
    return Layout.CONTIGUOUS if layout is Layout.EXPANDED and not repeats else layout


def _resized(shape: Shape, dim: int, length: int) -> Shape:
    return tuple(length if axis == dim % len(shape) else side for axis, side in enumerate(shape))


def _elementwise(d: _Drawing) -> _Parts:
    attrs, shape, count = elementwise_attrs(d.c, d.op, d.dtype), d.rows(), len(d.op.operands)
    shapes = [shape] * count
    if count > 1 and d.c.chance("broadcast", 0.4):
        for n in range(d.op.in_place or d.op.name == "masked_fill", count):
            if d.c.chance(f"smaller {n}", 0.7):
                shapes[n] = d.broadcastable(f"operand {n}", shape)
    return shapes, attrs


def _reduction(d: _Drawing) -> _Parts:
    c, op, shape = d.c, d.op, d.shape("side", 1, 4, d.room)
    dim: int | list[int] | None = d.dim("dim", shape)
    axes = [c.made["dim"]]
    if op.attrs["dim"] is None and c.chance("whole", 0.15):
        dim, axes = None, list(range(len(shape)))
    elif op.name not in ("argmax", "argmin", "prod", "cumsum") and c.chance("several", 0.2):
        dim = axes = sorted({*axes, *(c.up_to(f"dim {n}", len(shape) - 1) for n in (2, 3))})
    attrs: dict[str, Any] = {"dim": dim}
    if "keepdim" in op.attrs:
        attrs["keepdim"] = c.chance("keepdim", 0.4)
    if "correction" in op.attrs:
        attrs["correction"] = min(
            c.one_of("correction", 1, 0, 2), math.prod(shape[axis] for axis in axes) - 1
        )
    return [shape], attrs


def _normalization(d: _Drawing) -> _Parts:
    c, op = d.c, d.op
    if "dim" in op.attrs:
        shape = d.shape("side", 1, 4, d.room)
        return [shape], {"dim": d.dim("dim", shape)}
    attrs: dict[str, Any] = {"eps": c.one_of("eps", op.attrs["eps"], 1e-6, 1e-3, 0.25)}
    if op.name == "group_norm":
        attrs["num_groups"] = groups = d.side("groups", min(8, d.room // 2))
        batch, channels, *rest = d.shape("side", 2, 4, d.room // groups)
        # PyTorch refuses a group of one value.
        channels = 2 if batch * channels * math.prod(rest) == 1 else channels
        shape, row = (batch, groups * channels, *rest), (groups * channels,)
        return [shape, *[row] * c.up_to("weights", 2)], attrs
    shape = d.shape("side", 1, 4, d.room)
    attrs["normalized_shape"] = list(shape[-c.between("normalized", 1, min(3, len(shape))) :])
    return [shape, *[tuple(attrs["normalized_shape"])] * c.up_to("weights", len(op.operands) - 1)], attrs


def _linalg(d: _Drawing) -> _Parts:
    c = d.c
    batch = d.shape("batch", 1, 2, 6) if c.chance("batched", 0.4) else ()
    room = max(1, d.room // math.prod(batch))
    deepest = min(room, _LONGEST_PRODUCT) if c.chance("deep", 0.25) else 2 * math.isqrt(room)
    depth = d.side("depth", deepest // d.block) * d.block
    rows = d.side("rows", room // depth)
    columns = d.side("columns", room // max(depth, rows))
    left, right = (*batch, rows, depth), (*batch, depth, columns)
    if d.op.name == "linear":
        left = (depth,) if c.chance("vector", 0.1) else left
        return [left, (columns, depth), *[(columns,)] * c.chance("bias", 0.5)], {}
    if batch and c.chance("broadcast", 0.5):
        ones = c.up_to("ones", 3)
        sides = [1 if ones >> axis & 1 else side for axis, side in enumerate(batch)]
        fewer = tuple(sides[c.up_to("dropped", len(batch)) :])
        left, right = (
            ((*fewer, rows, depth), right) if c.chance("left", 0.5) else (left, (*fewer, depth, columns))
        )
    return [(depth,) if c.chance("row", 0.08) else left, (depth,) if c.chance("column", 0.08) else right], {}


def _each(d: _Drawing, name: str, least: int, most: Sequence[int]) -> list[int]:
    return [d.c.between(f"{name} {axis}", least, top) for axis, top in enumerate(most)]


def _planes(d: _Drawing, spans: Sequence[int], padding: Sequence[int], room: int) -> Shape:
    """Sides that hold at least one window, once they are padded."""
    free = d.shape("side", len(spans), len(spans), max(1, room))
    return tuple(max(side, span - 2 * pad) for side, span, pad in zip(free, spans, padding, strict=True))


def _convolution(d: _Drawing) -> _Parts:
    c, axes = d.c, 1 if d.op.name == "conv1d" else 2
    kernel = _each(d, "kernel", 1, [5] * axes)
    stride = _each(d, "stride", 1, [3 if c.chance("strided", 0.5) else 1] * axes)
    dilation = _each(d, "dilation", 1, [3 if c.chance("dilated", 0.3) else 1] * axes)
    padding = _each(d, "padding", 0, [3 * c.chance("padded", 0.6)] * axes)
    groups = c.between("groups", 2, 4) if c.chance("grouped", 0.3) else 1
    batch, channels, filters = d.side("batch", 3), d.side("channels", 9), groups * d.side("filters", 9)
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    sides = _planes(d, spans, padding, d.room // (batch * max(filters, groups * channels)))
    shapes = [(batch, groups * channels, *sides), (filters, channels, *kernel)]
    attrs = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return [*shapes, *[(filters,)] * c.chance("bias", 0.5)], attrs


def _pooling(d: _Drawing) -> _Parts:
    c, outer = d.c, (d.side("batch", 3), d.side("channels", 5))
    room = d.room // math.prod(outer)
    if d.op.name == "adaptive_avg_pool2d":
        return [(*outer, *_planes(d, [1, 1], [0, 0], room))], {"output_size": _each(d, "output", 1, [7, 7])}
    kernel = _each(d, "kernel", 1, [5, 5])
    attrs: dict[str, Any] = {"kernel_size": kernel, "ceil_mode": c.chance("ceil", 0.4)}
    if c.chance("strided", 0.7):
        attrs["stride"] = _each(d, "stride", 1, [4, 4])
    dilation, padding = [1, 1], [0, 0]
    # Never both: a dilated window could then hold nothing but padding.
    if d.op.name == "max_pool2d" and c.chance("dilated", 0.25):
        attrs["dilation"] = dilation = _each(d, "dilation", 1, [3, 3])
    elif c.chance("padded", 0.6):
        attrs["padding"] = padding = _each(d, "padding", 0, [size // 2 for size in kernel])
    if d.op.name == "avg_pool2d":
        attrs["count_include_pad"] = not c.chance("without padding", 0.5)
        attrs["divisor_override"] = c.between("divisor", 1, 5) if c.chance("overridden", 0.15) else None
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    return [(*outer, *_planes(d, spans, padding, room))], attrs


def _rope(d: _Drawing) -> _Parts:
    *outer, positions, pairs = d.shape("side", 2, 4, d.room // 2)
    table = (positions, pairs)
    return [(*outer, positions, 2 * pairs), table, table], {"interleaved": d.c.chance("interleaved", 0.5)}


def _attention(d: _Drawing) -> _Parts:
    c = d.c
    batch, heads = d.side("batch", 2), d.side("heads", 3)
    sharing = c.between("sharing", 2, 3) if c.chance("grouped", 0.2) else 1
    room = max(1, d.room // (batch * heads * sharing))
    depth = d.side("depth", min(128, math.isqrt(room)))
    width = d.side("width", min(128, math.isqrt(room))) if c.chance("other width", 0.3) else depth
    keys = d.side("keys", min(room // max(depth, width), _LONGEST_PRODUCT // 8))
    queries = d.side("queries", room // max(depth, width, keys))
    shapes = [
        (batch, heads * sharing, queries, depth),
        (batch, heads, keys, depth),
        (batch, heads, keys, width),
    ]
    masking = c.one_of("masking", None, "causal", "given")
    attrs = {
        "is_causal": masking == "causal",
        "scale": c.one_of("scale", None, 0.5, 0.0625),
        "enable_gqa": sharing > 1,
    }
    mask = c.one_of("mask", (), (batch, 1), (batch, heads * sharing))
    return [*shapes, *[(*mask, queries, keys)] * (masking == "given")], attrs


def _layout(d: _Drawing) -> _Parts:
    c, name = d.c, d.op.name
    shape = d.shape("side", 2 if name in ("tril", "triu") else 1, 5, d.room)
    if name == "cast":
        return [shape], {"dtype": c.one_of("to", *d.op.dtypes).value}
    if name == "expand":
        return [d.broadcastable("operand", shape)], {"size": list(shape)}
    if name == "pad":
        return _pad(d, shape)
    if name in ("tril", "triu"):
        return [shape], {"diagonal": c.up_to("diagonal", max(shape[-2:])) * c.one_of("sign", 1, -1)}
    if name == "permute":
        axes = list(range(len(shape)))
        return [shape], {"dims": [axes.pop(c.up_to(f"dim {n}", len(axes) - 1)) for n in range(len(shape))]}
    dim = d.dim("dim", shape)
    length = shape[dim]
    if name == "cat":
        lengths = [c.up_to(f"length {n}", length) for n in range(c.up_to("others", 3))]
        lengths.insert(c.up_to("place", len(lengths)), length)
        return [_resized(shape, dim, side) for side in lengths], {"dim": dim}
    if name == "transpose":
        return [shape], {"dim0": dim, "dim1": d.dim("other", shape)}
    if name == "flip":
        other = c.up_to("other", len(shape) - 1)
        return [shape], {"dims": [dim] if other == dim % len(shape) else [dim, other]}
    start = c.up_to("start", length - 1) - length * c.chance("start negative", 0.3)
    end = length + 2 - c.up_to("cut", length - start % length + 2) if c.chance("ends", 0.6) else None
    return [shape], {"dim": dim, "start": start, "end": end, "step": c.between("step", 1, 3)}


def _pad(d: _Drawing, shape: Shape) -> _Parts:
    c = d.c
    mode = c.one_of("mode", "constant", "reflect", "replicate", "circular")
    # The other modes pad the last sides of a tensor that has one or two more.
    if mode == "constant" or not 2 <= len(shape) <= 4:
        # A short side may grow sevenfold, which only a small tensor can afford.
        most = [3 if math.prod(shape) < 256 else min(3, side // 2) for side in shape[::-1] for _ in "<>"]
        pad = _each(d, "pad", 0, most[: 2 * c.between("padded", 1, min(3, len(shape)))])
        return [shape], {
            "pad": pad,
            "value": scalar(c, "value", d.dtype) if c.chance("filled", 0.6) else None,
        }
    count = c.between("padded", max(1, len(shape) - 2), min(2, len(shape) - 1))
    most = [min(3, side - 1) for side in shape[: -count - 1 : -1] for _ in "<>"]
    return [shape], {"pad": _each(d, "pad", 0, most), "mode": mode}


def _indexing(d: _Drawing) -> _Parts:
    if d.op.name == "embedding":
        rows, blocks = d.shape("side", 2, 2, d.room // d.block)
        return [d.shape("picks", 0, 2, max(1, d.room // (blocks * d.block))), (rows, blocks * d.block)], {}
    shape = d.shape("side", 1, 4, d.room)
    dim = d.dim("dim", shape)
    if d.op.name == "index_copy":
        count = d.side("picks", shape[dim])
        return [shape, (count,), _resized(shape, dim, count)], {"dim": dim}
    count = d.side("picks", min(2 * shape[dim] + 2, d.room * shape[dim] // math.prod(shape)))
    if d.op.name == "index_select":
        return [shape, (count,)], {"dim": dim}
    fewer = d.c.chance("fewer", 0.3)
    picks = tuple(d.side(f"picks {axis}", side) if fewer else side for axis, side in enumerate(shape))
    return [shape, _resized(picks, dim, count)], {"dim": dim}


_FAMILIES: dict[Family, Callable[[_Drawing], _Parts]] = {
    Family.REDUCTION: _reduction,
    Family.NORMALIZATION: _normalization,
    Family.LINALG: _linalg,
    Family.CONVOLUTION: _convolution,
    Family.POOLING: _pooling,
    Family.TRANSFORMER: lambda d: _rope(d) if d.op is OPS["rope"] else _attention(d),
    Family.LAYOUT: _layout,
    Family.INDEXING: _indexing,
    Family.QUANTIZATION: lambda d: ([d.rows()], {}),
}
