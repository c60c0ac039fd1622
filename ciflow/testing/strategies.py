"""Hypothesis strategies for an op's inputs. Importing this needs the package hypothesis."""

from hypothesis import strategies as st

from ciflow.spec.fuzzing import fewest_elements
from ciflow.spec.ops import OPS
from ciflow.spec.units import parse_unit
from ciflow.testing.catalogue import Case
from ciflow.truth.fuzz.case import filled
from ciflow.truth.fuzz.choices import Choices
from ciflow.truth.fuzz.randomness import Randomness
from ciflow.truth.fuzz.shapes import draw_call_spec

__all__ = ["op_cases"]


class _Drawn(Choices):
    def __init__(self, draw: st.DrawFn) -> None:
        super().__init__()
        self._draw = draw

    def up_to(self, name: str, most: int) -> int:
        self.made[name] = chosen = self._draw(st.integers(0, most))
        return chosen


def op_cases(op: str, dtype: str = "f32", *, max_side: int = 9) -> st.SearchStrategy[Case]:
    """Valid calls of an op, with drawn shapes, attributes, layouts and values. Failures shrink."""
    name, parsed = parse_unit(f"{op}/{dtype}")
    if max_side < 3:
        raise ValueError("max_side must be at least 3")
    room = max_side**4 * fewest_elements(parsed)

    @st.composite
    def calls(draw: st.DrawFn) -> Case:
        spec = draw_call_spec(_Drawn(draw), OPS[name], parsed, room, max_side)
        case_id = f"{name}/{parsed}/drawn@{draw(st.integers(0, 2**32))}"
        return Case(filled(case_id, spec, Choices(), Randomness(case_id), nonfinite=False))

    return calls()
