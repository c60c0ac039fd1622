"""Choosing ops, and the units `op/dtype` that they make."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from functools import cached_property, partial

from ciflow.core.dtypes import BLOCKS, DTYPE_SPELLINGS, DType
from ciflow.core.errors import BadInput
from ciflow.core.ids import Unit
from ciflow.core.names import Vocabulary, is_glob, quoted
from ciflow.core.ops import OPS, Family, Op

BOUND_CACHE = "CIFLOW_BOUND_CACHE"
"""The variable that names the folder in which costly expected values and bounds are kept between runs."""


class Depth(StrEnum):
    SMOKE = "smoke"
    FULL = "full"


class Arithmetic(StrEnum):
    """The precision in which the code under test computes on f16 tensors."""

    F32 = "f32"
    F16 = "f16"


class MatmulPrecision(StrEnum):
    """What a product may round its f32 operands to, as in `torch.set_float32_matmul_precision`."""

    HIGHEST = "highest"
    HIGH = "high"
    """TF32."""
    MEDIUM = "medium"
    """bf16."""


MATMUL_PRECISIONS = Vocabulary(
    "matmul precision",
    MatmulPrecision,
    {
        **dict.fromkeys(["f32", "float32", "ieee"], MatmulPrecision.HIGHEST),
        "tf32": MatmulPrecision.HIGH,
        **dict.fromkeys(["bf16", "bfloat16"], MatmulPrecision.MEDIUM),
    },
)
DEPTHS = Vocabulary("depth", Depth)
ARITHMETICS = Vocabulary("arithmetic", Arithmetic, {"float32": Arithmetic.F32, "float16": Arithmetic.F16})

_OP_SPELLINGS = {
    **dict.fromkeys(["attention", "sdpa"], "scaled_dot_product_attention"),
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "negative": "neg",
    "absolute": "abs",
    "swish": "silu",
    "clip": "clamp",
    "concat": "cat",
    "to": "cast",
}
_FAMILY_SPELLINGS = {
    **{f"{family}s": family.value for family in (Family.REDUCTION, Family.COMPARISON, Family.CONVOLUTION)},
    "norm": Family.NORMALIZATION.value,
    "products": Family.LINALG.value,
    "conv": Family.CONVOLUTION.value,
}


def _with_formats(dtypes: Iterable[DType], own: Sequence[DType]) -> tuple[DType, ...]:
    return (*(dtype for dtype in dtypes if dtype not in own), *own)


class KnownOps(dict[str, Op]):
    """The catalogue's ops and a project's own, which shadow any op, family or alias of the same name."""

    def __init__(self, own: Iterable[Op] = (), formats: Sequence[DType] = ()) -> None:
        """`formats` are the project's block formats. They go to each op that takes blocks."""
        self.dtypes = Vocabulary("dtype", _with_formats(DType, formats), DTYPE_SPELLINGS)
        catalogue = (
            replace(op, dtypes=_with_formats(op.dtypes, formats))
            if formats and BLOCKS[0] in op.dtypes
            else op
            for op in OPS.values()
        )
        super().__init__({op.name: op for op in (*catalogue, *own)})

    @cached_property
    def names(self) -> Vocabulary[str]:
        return Vocabulary("op", self, _OP_SPELLINGS)

    @cached_property
    def names_and_families(self) -> Vocabulary[str]:
        return Vocabulary("op", [*self, *map(str, Family)], _OP_SPELLINGS | _FAMILY_SPELLINGS)


CATALOGUE = KnownOps()


def ops_named(pattern: str, known: KnownOps = CATALOGUE) -> frozenset[str]:
    """The ops that a name, a family or a glob stands for."""
    if is_glob(pattern):
        return known.names.select(pattern)
    name = known.names_and_families.parse(pattern)
    return frozenset([name] if name in known else (op.name for op in known.values() if name in op.families))


def ops_listed_by_name(patterns: Sequence[str], known: KnownOps = CATALOGUE) -> set[str]:
    """The ops that the patterns list by name, rather than by family or glob, and do not exclude."""
    excluded = [rest for excludes, rest in map(split_exclusion, patterns) if excludes]
    named = set(filter(None, map(known.names.find, patterns)))
    for pattern in excluded:
        with suppress(BadInput):  # it may be a model's
            named -= ops_named(pattern, known)
    return named


def split_exclusion(pattern: str) -> tuple[bool, str]:
    """Whether a pattern starts with `!`, and the rest of it."""
    text = pattern.strip()
    return text.startswith("!"), text.removeprefix("!")


def selected(
    patterns: Iterable[str], named: Callable[[str], Iterable[str]], every: Iterable[str]
) -> set[str]:
    """Exclusions win, in any order. A list of only exclusions starts from every name."""
    included: set[str] = set()
    excluded: set[str] = set()
    for excludes, pattern in map(split_exclusion, patterns):
        (excluded if excludes else included).update(named(pattern))
    return (included or set(every)) - excluded


def select_ops(patterns: Iterable[str], known: KnownOps = CATALOGUE) -> tuple[str, ...]:
    return tuple(sorted(selected(patterns, partial(ops_named, known=known), known)))


def units_of(ops: Iterable[str], dtypes: Iterable[DType], known: KnownOps = CATALOGUE) -> tuple[Unit, ...]:
    """Pairs that do not exist, such as softmax on i32, drop out."""
    wanted = set(dtypes)
    return tuple(sorted({Unit.of(op, dtype) for op in ops for dtype in known[op].dtypes if dtype in wanted}))


def parse_unit(text: str, known: KnownOps = CATALOGUE) -> tuple[str, DType]:
    """The op and dtype at the start of a unit or a case id that a user typed, in any spelling."""
    op_text, _, rest = text.partition("/")
    if not rest:
        raise BadInput(f"{quoted(text)} is not a case id", "write OP/DTYPE/NAME, such as add/f32/size-65")
    op, dtype = known.names.parse(op_text), known.dtypes.parse(rest.partition("/")[0])
    if dtype not in known[op].dtypes:
        raise BadInput(f"{op} has no {dtype} cases", f"its dtypes are {', '.join(known[op].dtypes)}")
    return op, dtype
