"""Recipes made of choices: any valid shapes and attributes of an op, where the catalogue has chosen ones.

Every choice is a whole number, and the lowest is the simplest, so whoever makes them can also shrink them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ciflow.spec.dtypes import BLOCKS, FLOATS, DType
from ciflow.spec.ops import OPS, Family, Op
from ciflow.truth.calls import Layout
from ciflow.truth.cases import binary, reduction, unary
from ciflow.truth.cases.recipe import Drawer, Recipe, coins, integers, normal, recipe, typical, uniform
from ciflow.truth.tensors import Shape

Item = TypeVar("Item")
_Parts = tuple[Sequence[Any], dict[str, Any]]
"""The draws of the inputs, and the attributes."""

_LAYOUTS = (Layout.CONTIGUOUS, Layout.TRANSPOSED, Layout.STRIDED, Layout.OFFSET)


@dataclass(frozen=True)
class _Choices:
    op: Op
    dtype: DType
    between: Callable[[int, int], int]
    max_side: int

    @property
    def block(self) -> int:
        return BLOCKS[self.dtype].elements if self.dtype in BLOCKS else 1

    @property
    def values(self) -> Drawer:
        return typical(self.dtype)

    def one_of(self, *options: Item) -> Item:
        return options[self.between(0, len(options) - 1)]

    def side(self, least: int = 1) -> int:
        return self.between(least, max(least, self.max_side))

    def shape(self, least_rank: int, most_rank: int = 3, least_side: int = 1) -> Shape:
        return tuple(self.side(least_side) for _ in range(self.between(least_rank, most_rank)))

    def rows(self) -> Shape:
        """Any shape that the dtype can hold."""
        return (
            self.shape(0, 4, 0) if self.block == 1 else (*self.shape(0, 2), self.block * self.between(1, 3))
        )

    def broadcastable(self, shape: Shape) -> Shape:
        kept = len(shape) - (self.block > 1)
        return (*(self.one_of(side, 1) for side in shape[self.between(0, kept) : kept]), *shape[kept:])

    def dim(self, shape: Shape) -> int:
        return self.between(0, len(shape) - 1) - self.one_of(0, len(shape))


def drawn_recipe(name: str, dtype: DType, between: Callable[[int, int], int], max_side: int) -> Recipe:
    """`between(low, high)` makes each choice, both ends included."""
    op = OPS[name]
    choices = _Choices(op, dtype, between, max_side)
    draws, attrs = (_elementwise if op.elementwise else _FAMILIES[op.family])(choices)
    return replace(recipe("drawn", *draws, **attrs), layouts=tuple(choices.one_of(*_LAYOUTS) for _ in draws))


def _elementwise(c: _Choices) -> _Parts:
    op, attrs = OPS[c.op.base], {}
    drawers = [coins if name in ("condition", "mask") else c.values for name in op.operands]
    if op.family is Family.UNARY and c.dtype in FLOATS:
        drawers = [unary.ordinary(op.name, c.dtype)]
        attrs = c.one_of({}, *unary.ATTRS.get(op.name, {}).values())
    elif op.family in (Family.BINARY, Family.COMPARISON):
        drawers = binary.ordinary(op, c.dtype)
        attrs = {"alpha": c.between(1, 4)} if "alpha" in op.attrs else {}
    elif op.name != "where":
        attrs = {key: c.between(0, 3) - (key == "min") for key in op.attrs if key in ("min", "max", "value")}
    shape = c.rows()
    whole_first = c.op.in_place or op.name == "masked_fill"
    shapes = [shape if n == 0 and whole_first else c.broadcastable(shape) for n in range(len(drawers))]
    return [drawer(shape) for drawer, shape in zip(drawers, shapes, strict=True)], attrs


def _reduction(c: _Choices) -> _Parts:
    shape = c.shape(1, 4, 2 if "correction" in c.op.attrs else 1)
    attrs: dict[str, Any] = {"dim": c.dim(shape)}
    attrs |= {"keepdim": c.one_of(False, True)} if "keepdim" in c.op.attrs else {}
    attrs |= {"correction": c.between(0, 1)} if "correction" in c.op.attrs else {}
    return [reduction.ordinary(c.op.name, c.dtype)(shape)], attrs


def _normalization(c: _Choices) -> _Parts:
    if "dim" in c.op.attrs:
        shape = c.shape(1, 4)
        return [normal(shape, c.one_of(1, 10), c.one_of(0, -100, 100))], {"dim": c.dim(shape)}
    attrs: dict[str, Any] = {"eps": c.one_of(1e-5, 0.25)}
    if c.op.name == "group_norm":
        attrs["num_groups"] = c.between(1, 3)
        row: Shape = (attrs["num_groups"] * c.side(2),)
        shape = (c.side(), *row, *c.shape(0, 2))
    else:
        row = c.shape(1, 2)
        attrs["normalized_shape"], shape = list(row), (*c.shape(0, 2), *row)
    return [normal(shape, 1, c.one_of(0, 3)), *[normal(row)] * c.between(0, len(c.op.operands) - 1)], attrs


def _linalg(c: _Choices) -> _Parts:
    batch, rows, depth, columns = c.shape(0, 2), c.side(), c.side() * c.block, c.side()
    left = normal((*batch, rows, depth))
    if c.op.name == "linear":
        return [left, normal((columns, depth)), *[normal((columns,))] * c.between(0, 1)], {}
    return [
        left,
        normal((*(c.one_of(side, 1) for side in batch[c.between(0, len(batch)) :]), depth, columns)),
    ], {}


def _convolution(c: _Choices) -> _Parts:
    def each(low: int, high: int) -> list[int]:
        return [c.between(low, high) for _ in range(1 if c.op.name == "conv1d" else 2)]

    kernel, dilation, groups, channels = each(1, 3), each(1, 2), c.between(1, 3), c.between(1, 3)
    sides = [(k - 1) * d + c.side() for k, d in zip(kernel, dilation, strict=True)]
    filters = groups * c.between(1, 3)
    draws = [normal((c.between(1, 2), groups * channels, *sides)), normal((filters, channels, *kernel))]
    attrs = {"stride": each(1, 3), "padding": each(0, 2), "dilation": dilation, "groups": groups}
    return [*draws, *[normal((filters,))] * c.between(0, 1)], attrs


def _pooling(c: _Choices) -> _Parts:
    kernel = [c.between(1, 4), c.between(1, 4)]
    x = normal((c.between(1, 2), c.between(1, 3), *(k - 1 + c.side() for k in kernel)))
    if "output_size" in c.op.attrs:
        return [x], {"output_size": kernel}
    attrs = {
        "kernel_size": kernel,
        "stride": [c.between(1, 3), c.between(1, 3)],
        "padding": [c.between(0, k // 2) for k in kernel],
        "ceil_mode": c.one_of(False, True),
    }
    return [x], attrs | ({"count_include_pad": c.one_of(True, False)} if c.op.name == "avg_pool2d" else {})


def _transformer(c: _Choices) -> _Parts:
    batch, positions, depth = c.shape(1, 2), c.side(), c.side()
    if c.op.name == "rope":
        table = uniform((positions, depth), -1, 1)
        return [normal((*batch, positions, 2 * depth)), table, table], {"interleaved": c.one_of(False, True)}
    keys = c.side()
    draws = [
        normal((*batch, positions, depth)),
        normal((*batch, keys, depth)),
        normal((*batch, keys, c.side())),
    ]
    masking = c.one_of(None, "causal", "added")
    attrs = {"is_causal": masking == "causal", "scale": c.one_of(None, 0.5)}
    return [*draws, *[normal((positions, keys))] * (masking == "added")], attrs


def _layout(c: _Choices) -> _Parts:
    name = c.op.name
    shape = c.shape(2 if name in ("tril", "triu") else 1, 4)
    dim = c.dim(shape)
    if name == "cat":
        return [c.values(_resized(shape, dim, c.side(0))) for _ in range(c.between(1, 4))], {"dim": dim}
    if name == "expand":
        return [c.values(c.broadcastable(shape))], {"size": list(shape)}
    if name == "cast":  # values that every dtype can hold
        x = (uniform if c.dtype in FLOATS else integers)(shape, 0, 200)
        return [x], {"dtype": c.one_of(*c.op.dtypes).value}
    axes, length = list(range(len(shape))), shape[dim]
    attrs: dict[str, Callable[[], dict[str, Any]]] = {
        "permute": lambda: {"dims": [axes.pop(c.between(0, len(axes) - 1)) for _ in shape]},
        "transpose": lambda: {"dim0": dim, "dim1": c.dim(shape)},
        "flip": lambda: {"dims": [dim]},
        "slice": lambda: {
            "dim": dim,
            "start": c.between(0, length),
            "end": c.side(0),
            "step": c.between(1, 3),
        },
        "pad": lambda: {"pad": [c.between(0, 3) for _ in range(2 * len(shape))], "value": c.between(0, 3)},
        **dict.fromkeys(["tril", "triu"], lambda: {"diagonal": c.side(0) * c.one_of(1, -1)}),
    }
    return [c.values(shape)], attrs[name]()


def _indexing(c: _Choices) -> _Parts:
    if c.op.name == "embedding":
        rows = c.side()
        return [integers(c.shape(0, 2), 0, rows - 1), c.values((rows, c.side() * c.block))], {}
    shape = c.shape(1, 3)
    dim = c.dim(shape)
    length = shape[dim]
    if c.op.name == "index_copy":
        count = c.between(1, length)
        source = c.values(_resized(shape, dim, count))
        return [c.values(shape), lambda rng: rng.permutation(length)[:count], source], {"dim": dim}
    picks = _resized(shape, dim, c.side()) if c.op.name == "gather" else (c.side(),)
    return [c.values(shape), integers(picks, 0, length - 1)], {"dim": dim}


def _resized(shape: Shape, dim: int, length: int) -> Shape:
    return tuple(length if axis == dim % len(shape) else side for axis, side in enumerate(shape))


_FAMILIES: dict[Family, Callable[[_Choices], _Parts]] = {
    Family.REDUCTION: _reduction,
    Family.NORMALIZATION: _normalization,
    Family.LINALG: _linalg,
    Family.CONVOLUTION: _convolution,
    Family.POOLING: _pooling,
    Family.TRANSFORMER: _transformer,
    Family.LAYOUT: _layout,
    Family.INDEXING: _indexing,
    Family.QUANTIZATION: lambda c: ([normal(c.rows(), c.one_of(1, 0.01, 100))], {}),
}
