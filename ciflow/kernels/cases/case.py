"""A test case says what to call. The runner adds its expected result, and then its outcome."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from ciflow.core.dtypes import DType
from ciflow.core.ids import CaseId, Unit
from ciflow.kernels.numerics.calls import Call
from ciflow.kernels.numerics.expected import Expected
from ciflow.kernels.numerics.precision import Precision, Terms
from ciflow.kernels.numerics.tensors import TensorSpec


class CaseSource(Enum):
    CATALOGUE = auto()
    COMBINATION = auto()
    """One of the catalogue's cases that together cover every pair or triple of an op's choices."""
    MATRIX_FILE = auto()
    """A [[case]] of matrix.toml."""
    FIXTURE = auto()
    FUZZER = auto()
    """A fuzzed case, or one that was shrunk from it."""
    OPINFO = auto()


@dataclass(kw_only=True, eq=False)
class Case(ABC):
    """Cheap to list and to send to a worker, because its inputs are generated only by `call`."""

    id: CaseId
    op: str
    dtype: DType
    source: CaseSource
    elements: int
    """The size of its largest input. It is an estimate where only generating the inputs would tell."""
    is_gradient: bool = False
    after: "Case | None" = None
    """A case that runs just before this one, to fill any cache. Its result is not compared."""
    covers: int = 0
    """How many pairs or triples of choices this is the first case to cover."""

    @property
    def unit(self) -> Unit:
        return Unit.of(self.op, self.dtype)

    @abstractmethod
    def call(self) -> Call: ...

    @classmethod
    def calls_of(cls, cases: Sequence[Self]) -> list[Call]:
        """For cases of one unit, whose inputs may be quicker to generate together."""
        return [case.call() for case in cases]

    @property
    def terms(self) -> Terms:
        """How rounding errors may add up on its values."""
        return Terms.FUZZED_ORDERED

    @property
    def can_join(self) -> bool:
        """Whether its expected result may be computed together with those of other cases."""
        return False

    def expected(self, call: Call, precision: Precision) -> Expected:
        from ciflow.kernels.cases.oracle import expect  # listing cases and generating inputs need no torch

        return expect(call, precision, self.terms)

    def output_specs(self, call: Call) -> tuple[TensorSpec, ...]:
        """The dtype and shape of each result, without the cost of its tolerance."""
        from ciflow.kernels.cases.oracle import result_specs

        if call.backward:
            differentiated = call.inputs[call.backward.position]
            return (TensorSpec(differentiated.dtype, differentiated.shape),)
        if call.signature.results == 2:  # values and their indices are exact, so there is nothing to save
            return self.expected(call, Precision(webgpu=False)).specs
        return tuple(result_specs(call))


class StoredCase(Case):
    """A case that holds its inputs: a fixture, a shrunk case, or an example from hypothesis."""

    def __init__(self, name: str, call: Call, source: CaseSource, expected: Expected | None = None) -> None:
        super().__init__(
            id=CaseId.of(Unit.of(call.op, call.dtype), name),
            op=call.op,
            dtype=call.dtype,
            source=source,
            elements=call.elements,
            is_gradient=call.backward is not None,
        )
        self._call, self._expected = call, expected

    def call(self) -> Call:
        return self._call

    def expected(self, call: Call, precision: Precision) -> Expected:
        return self._expected or super().expected(call, precision)
