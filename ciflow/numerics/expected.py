"""The right answer to a call, and how far from it a result may be."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ciflow.numerics.calls import Call
from ciflow.numerics.tensors import Doubles, TensorSpec
from ciflow.numerics.ties import Ties
from ciflow.spec.dtypes import DType
from ciflow.spec.read_only import read_only
from ciflow.spec.rules import Tolerance


@read_only(kw_only=True, eq=False)
class Expected:
    dtype: DType
    values: Doubles
    allowed: Doubles
    """The error allowed in each element. Where it is infinite, any value will do."""
    origin: str = "the op's own bound"
    """Where `allowed` comes from."""
    is_stated: bool = False
    """Whether the user chose it, in a rule or a fixture."""
    beyond_spec: bool = False
    """WGSL alone would excuse a wrong result here; a model would not."""
    signs_zeros: bool = False
    """Whether -0 and 0 differ."""
    ties: Ties | None = None
    """For indices whose order is partly open. `allowed` is infinite there, and the judge knows better."""
    others: tuple["Expected", ...] = ()
    """The results after the first."""
    refine: Callable[[], "Expected"] | None = None
    """Where `allowed` is a quick estimate, this makes a careful one. It can be pickled."""

    @property
    def results(self) -> tuple["Expected", ...]:
        return self, *self.others

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return tuple(result.form for result in self.results)

    @property
    def is_certain_somewhere(self) -> bool:
        return (self.allowed.size > 0 and math.isfinite(self.allowed.item(0))) or any(
            result.ties or np.isfinite(result.allowed).any() for result in self.results
        )

    def refined(self) -> "Expected":
        return self.refine() if self.refine else self

    @property
    def form(self) -> TensorSpec:
        return TensorSpec(self.dtype, self.values.shape)

    @property
    def is_real(self) -> bool:
        return self.dtype.is_real

    def with_open_ties(self, call: Call) -> "Expected":
        if (
            not call.signature.ranks
            or call.attrs.get("stable")
            or not self.values.size
            or not self.form.shape
        ):
            return self
        if self.others:
            return replace(self, others=(self.others[0].with_open_ties(call),))
        ties = Ties(call.inputs[0].values(), call.attrs["dim"])
        return replace(self, ties=ties, allowed=np.where(ties.open_places(self.values), np.inf, 0))

    def under(self, rule: Tolerance | None) -> "Expected":
        """With a tolerance rule applied. Integers and bools stay exact."""
        if rule is None:
            return self
        refine = partial(_refined_under, self.refine, rule) if self.refine else None
        return replace(
            self._under(rule), others=tuple(other.under(rule) for other in self.others), refine=refine
        )

    def _under(self, rule: Tolerance) -> "Expected":
        if not self.is_real:
            return self
        flat = flat_tolerance(self.values, rule.atol, rule.rtol)
        allowed = (
            np.where(np.isinf(self.allowed), np.inf, flat) if rule.strict else np.maximum(flat, self.allowed)
        )
        return replace(
            self,
            allowed=allowed,
            origin=rule.name,
            is_stated=bool((flat > self.allowed).any()) or self.is_stated,
        )


def _refined_under(refine: Callable[[], Expected], rule: Tolerance) -> Expected:
    return refine().under(rule)


def flat_tolerance(values: Doubles, atol: float, rtol: float) -> Doubles:
    with np.errstate(over="ignore"):
        return np.asarray(atol + rtol * np.where(np.isfinite(values), np.abs(values), 0))
