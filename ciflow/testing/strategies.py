"""Hypothesis strategies for an op's inputs. Importing this needs the package hypothesis."""

from hypothesis import assume
from hypothesis import strategies as st

from ciflow.core.fuzzing import fewest_elements
from ciflow.core.ids import CaseId, Unit
from ciflow.core.own_ops import OwnOp
from ciflow.core.units import KnownOps, parse_unit
from ciflow.kernels.cases.case import CaseSource, StoredCase
from ciflow.kernels.cases.fuzzed import CallDraw, random_calls
from ciflow.kernels.cases.oracle import expect
from ciflow.kernels.inputs.choices import Choices, Randomness
from ciflow.kernels.numerics.precision import Precision
from ciflow.kernels.ops import record_of
from ciflow.testing.catalogue import CheckableCase

__all__ = ["op_cases"]


class _HypothesisChoices(Choices):
    def __init__(self, draw: st.DrawFn) -> None:
        super().__init__()
        self._draw = draw

    def up_to(self, name: str, most: int) -> int:
        self.chosen[name] = chosen = self._draw(st.integers(0, most))
        return chosen


def op_cases(op: str | OwnOp, dtype: str = "f32", *, max_side: int = 9) -> st.SearchStrategy[CheckableCase]:
    """Valid calls of an op, with random shapes, attributes, layouts and values. Failures shrink."""
    known = KnownOps([op] if isinstance(op, OwnOp) else [])
    name, parsed = parse_unit(Unit.of(op if isinstance(op, str) else op.name, dtype), known)
    if max_side < 3:
        raise ValueError("max_side must be at least 3")
    max_elements = max_side**4 * fewest_elements(parsed)

    @st.composite
    def calls(draw: st.DrawFn) -> CheckableCase:
        spec = record_of(known[name]).call_spec(_HypothesisChoices(draw), parsed, max_elements, max_side)
        case_name = f"drawn@{draw(st.integers(0, 2**32))}"
        rng = Randomness(CaseId.of(Unit.of(name, parsed), case_name))
        [(call, terms)] = random_calls(known[name], [CallDraw(spec, Choices(), rng)])
        expected = expect(call, Precision(webgpu=False), terms)
        if call.own:  # or its check would skip the whole test
            assume(expected.compares_anything)
        return CheckableCase(StoredCase(case_name, call, CaseSource.FUZZER, expected))

    return calls()
