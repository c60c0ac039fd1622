"""Hypothesis strategies for an op's inputs. Importing this needs the package hypothesis."""

from hypothesis import strategies as st

from ciflow.spec.units import parse_unit
from ciflow.testing.catalogue import Case
from ciflow.truth.cases import CatalogueCase
from ciflow.truth.cases.drawn import drawn_recipe

__all__ = ["op_cases"]


def op_cases(op: str, dtype: str = "f32", *, max_side: int = 9) -> st.SearchStrategy[Case]:
    """Valid calls of an op, with drawn shapes, attributes, layouts and values. Failures shrink."""
    name, parsed = parse_unit(f"{op}/{dtype}")
    if max_side < 3:
        raise ValueError("max_side must be at least 3")

    @st.composite
    def calls(draw: st.DrawFn) -> Case:
        recipe = drawn_recipe(name, parsed, lambda low, high: draw(st.integers(low, high)), max_side)
        return Case(CatalogueCase(name, parsed, recipe, seed=draw(st.integers(0, 2**32))))

    return calls()
