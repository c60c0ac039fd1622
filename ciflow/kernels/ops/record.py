"""An op's record. Each family's class fills in what its ops share, so that an entry stays short.

Its fields come in four parts, by who reads them:

    Op            core/ops.py      the signature, for everyone
    OpReference   reference.py     the function and its bound, for the oracle
    OpInputSpace  input_space.py   the valid calls, for the fuzzer and the shrinker
    OpRecord      this file        the cases, for the catalogue
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike

from ciflow.core.dtypes import INTEGERS, USUAL_FLOATS, DType
from ciflow.core.ops import ListedCase
from ciflow.core.units import Depth
from ciflow.kernels.inputs.domains import Domain
from ciflow.kernels.inputs.draws import integers, signed, typical, uniform
from ciflow.kernels.inputs.recipe import Recipe
from ciflow.kernels.inputs.shapes import CallSpec, ShapesAndAttrs
from ciflow.kernels.numerics.tensors import Tensor
from ciflow.kernels.ops.input_space import OpInputSpace
from ciflow.kernels.ops.reference import OpReference

FLOAT = (*USUAL_FLOATS, DType.F64)
INTEGER = tuple(INTEGERS)
SIGNED = (*FLOAT, DType.I32, DType.I8, DType.I64)
NUMBER = FLOAT + INTEGER
BITS = (*INTEGER, DType.BOOL)
PLAIN = FLOAT + BITS
STORED = (*PLAIN, DType.F8_E4M3, DType.F8_E5M2)
"""PyTorch moves and casts fp8, and computes nothing in it."""
ENCODED = (DType.Q8_0, DType.Q4_K)
"""The block formats that can hold any values, and not only weights."""


@dataclass(frozen=True, kw_only=True)
class OpRecord(OpReference, OpInputSpace):
    """One entry may name several ops that are alike in all else: "log log2"."""

    has_in_place: bool = False
    special_cases: Callable[[DType], Iterable[Recipe]] = lambda dtype: ()
    """The cases that it adds to those of its family."""
    no_backward: tuple[str, ...] = ()
    """The names of cases that it gets from its family or its table, and that have no gradient cases."""
    promotes: bool = False
    """Its inputs may differ in dtype."""
    signs_zeros: bool = False
    """IEEE 754 defines the sign of a result that is zero."""
    rounds: bool = False
    """It is exact, and yet does arithmetic, as floor does."""
    far_positions: Depth | None = None
    """If a result holds positions, the depth that can afford a row of over 2^24 elements."""
    # The rest name choices that `draw` makes. "side 0" is the size of the last dimension.
    width_dim: str = "side 0"
    """The dimension that gets the widths of real models."""
    row_dim: str | None = None
    """The first dimension of the result, if its rows are computed independently."""
    decode_forms: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """For a product of matrices, the choices of each way to call it, by the end of a case's name.

    Those that begin with "-as-" are only tried with one row.
    """
    serial_dims: tuple[str, ...] = ()
    """The dimensions that most WGSL kernels loop over in one thread, which a driver stops if it runs long."""

    @abstractmethod
    def recipes(self, dtype: DType) -> Iterable[Recipe]:
        """Its hand-written cases."""

    @property
    def short_dims(self) -> Sequence[str]:
        """The dimensions that would cost too much at a size of 2^16."""
        return ()

    @property
    def decode_dims(self) -> Sequence[tuple[str, str]]:
        """For a product of matrices: each dimension that may count tokens, with the weight's outer one."""
        return [("rows", "columns"), ("columns", "rows")] if self.decode_forms else []

    @property
    def keeps_subnormals(self) -> bool:
        return (self.exact and not self.rounds) or self.result is DType.BOOL

    def may_be_scalar(self, position: int, spec: CallSpec) -> bool:
        """Whether the call stays valid if this input has no dimensions."""
        return False

    def real_calls(self) -> Iterable[tuple[str, ShapesAndAttrs]] | None:
        """The calls that real models make, by name. With None, it gets rows of their widths."""
        return None

    def for_backward(self, case: Recipe) -> Recipe | None:
        """The case as its gradient cases use it, or None if it has none."""
        if case.forward_only or case.nonfinite or case.depth is Depth.FULL or case.name in self.no_backward:
            return None
        if case.ordered and not (case.with_gradients or case.layouts or case.is_generated):
            return None
        return case

    def listed_recipe(self, case: ListedCase, dtype: DType) -> Recipe | None:
        """A case of the given shapes, with ordinary values."""
        if not self.has_case(case, dtype):
            return None
        dtypes = [self.operand_dtype(dtype, position) for position in range(len(case.shapes))]
        return self.recipe_for(case.name, CallSpec(dtype, case.shapes, dtypes, case.attrs, (), False))

    def recipe_for(self, name: str, spec: CallSpec) -> Recipe:
        def draw(n: int, rng: RandomState) -> ArrayLike:
            shape, domain = spec.shapes[n], self.domain(spec, n)
            if self.is_index(n) or (spec.dtypes[n] in INTEGERS and domain.high < 100):
                return integers(shape, max(0, int(domain.low)), int(domain.high))(rng)
            if domain.high < 4 and not domain.zero:  # factors of a long product
                return signed(uniform(shape, domain.least, domain.high))(rng)
            values = typical(spec.dtypes[n])(shape)(rng)
            return np.rint(values) if self.result is DType.BOOL else values  # so that some are equal

        def adjust(inputs: Sequence[Tensor]) -> list[Tensor]:
            return self.fit(spec, [self._in_domain(spec, n, x) for n, x in enumerate(inputs)])

        return Recipe(
            name=name,
            draws=[partial(draw, position) for position in range(len(spec.shapes))],
            attrs=spec.attrs,
            elements=spec.elements,
            forward_only=self.lacks_gradient(spec),
            adjust=adjust,
        )

    def _in_domain(self, spec: CallSpec, position: int, x: Tensor) -> Tensor:
        shape, dtype, domain = spec.shapes[position], spec.dtypes[position], self.domain(spec, position)
        if x.dtype is dtype is DType.F32 and x.shape == shape and _is_well_inside(x, domain):
            return x
        return Tensor.of(domain.fit(x.values().reshape(-1)).reshape(shape), dtype)


def _is_well_inside(x: Tensor, domain: Domain) -> bool:
    """If so, `Domain.fit` would change nothing, and take several times as long as this."""
    if not (x.size and domain.zero and domain.low < 0):
        return False
    sizes = np.abs(x.data)
    has_tiny = ((sizes <= domain.least) & (sizes > 0)).any()
    return not has_tiny and float(sizes.max()) <= min(-domain.low, domain.high)
