"""The recipe of a [[case]] of a catalogue op: its shapes, and ordinary values within the op's domain."""

from collections.abc import Iterator, Sequence
from functools import partial

from numpy.random import RandomState
from numpy.typing import ArrayLike

from ciflow.spec.dtypes import BLOCKS, DType
from ciflow.spec.ops import Op
from ciflow.truth.cases.recipe import Recipe, integers, typical
from ciflow.truth.fuzz.domains import domains_of, inputs_within
from ciflow.truth.fuzz.shapes import CallSpec
from ciflow.truth.tensors import Tensor


def listed_recipes(op: Op, dtype: DType) -> Iterator[Recipe]:
    """A case whose rows do not fill whole blocks does not exist in a block format."""
    for case in op.cases:
        dtypes = [op.operand_dtype(dtype, position) for position in range(len(case.shapes))]
        stored = [dtype] if op.name == "quantize" else dtypes
        pairs = zip(stored, case.shapes, strict=True)
        if any(one in BLOCKS and (shape or (1,))[-1] % BLOCKS[one].elements for one, shape in pairs):
            continue
        spec = CallSpec(op, dtype, case.shapes, dtypes, case.attrs, (), False)
        draws = [
            partial(_indices, spec, position) if op.is_index(position) else typical(dtypes[position])(shape)
            for position, shape in enumerate(case.shapes)
        ]
        yield Recipe(name=case.name, draws=draws, attrs=case.attrs, adjust=partial(_within_domain, spec))


def _indices(spec: CallSpec, position: int, rng: RandomState) -> ArrayLike:
    return integers(spec.shapes[position], 0, int(domains_of(spec)[position].high))(rng)


def _within_domain(spec: CallSpec, inputs: Sequence[Tensor]) -> list[Tensor]:
    return inputs_within(spec, domains_of(spec), [x.values().reshape(-1) for x in inputs])
