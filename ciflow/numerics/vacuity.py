"""Proving that a unit's check could have failed: its tolerance must refuse answers that are plainly wrong."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ciflow.numerics.calls import Call
from ciflow.numerics.expected import Expected
from ciflow.numerics.judge import excess
from ciflow.numerics.tensors import Doubles

_PLAINLY_WRONG = 0.1
"""An answer is plainly wrong where it is off by more than this share of the true value."""


def _echo(call: Call, right: Doubles) -> Doubles | None:
    # For a result in blocks, the input is the best answer.
    if (
        not call.inputs
        or (call.dtype.block and not call.signature.weights)
        or call.inputs[0].shape != right.shape
    ):
        return None
    return call.inputs[0].values()


# Two perturbations, since a huge value hides one that is added and a tiny value one that is multiplied.
_DECOYS: dict[str, Callable[[Call, Doubles], Doubles | None]] = {
    "all zeros": lambda call, right: np.zeros_like(right),
    "the echoed input": _echo,
    "an answer that is 25% too small": lambda call, right: np.asarray(right * 0.75),
    "an answer that is off by 1": lambda call, right: np.asarray(right + 1),
}


class _Subject(NamedTuple):
    op: str
    dtype: str
    is_gradient: bool
    result: int | None

    def __str__(self) -> str:
        number = "" if self.result is None else f"result {self.result} of "
        return f"{number}{'the gradients of ' * self.is_gradient}{self.op}/{self.dtype}"


@dataclass
class _Unit:
    refused: set[str] = field(default_factory=set)
    accepted: dict[str, set[str]] = field(default_factory=dict)
    """By decoy, the origins of the tolerances that let it through."""


class VacuityTracker:
    """Tries the decoys on each case that was judged, until the unit has refused them all.

    A sharp case says nothing of another's tolerance, so each that the user states must refuse one by itself.
    """

    def __init__(self) -> None:
        self._units: dict[_Subject, _Unit] = {}
        self._stated: dict[tuple[_Subject, str], bool] = {}
        """By unit and origin: whether it has refused any."""

    def observe(self, call: Call, expected: Expected) -> None:
        for number, result in enumerate(expected.results):
            subject = _Subject(call.op, call.dtype, bool(call.backward), number if expected.others else None)
            self._observe(subject, call, result)

    def _observe(self, subject: _Subject, call: Call, expected: Expected) -> None:
        unit = self._units.setdefault(subject, _Unit())
        right, source = expected.values, (subject, expected.origin)
        for name, make in _DECOYS.items():
            is_unproven = expected.is_stated and not self._stated.get(source)
            if (name in unit.refused and not is_unproven) or (decoy := make(call, right)) is None:
                continue
            # Any tolerance refuses a number in the place of a NaN, which says nothing of the tolerance.
            finite = np.isfinite(right) & np.isfinite(decoy)
            wrong = finite & (excess(decoy, right, _PLAINLY_WRONG * np.abs(right)) > 1)
            if is_refused := bool((wrong & (excess(decoy, right, expected.allowed) > 1)).any()):
                unit.refused.add(name)
                unit.accepted.pop(name, None)
            elif wrong.any() and name not in unit.refused:
                unit.accepted.setdefault(name, set()).add(expected.origin)
            if is_unproven and wrong.any():
                self._stated[source] = is_refused

    def doubts(self, op: str, dtype: str) -> bool:
        doubted = [name for name, unit in self._units.items() if unit.accepted]
        doubted += [name for (name, _), has_refused in self._stated.items() if not has_refused]
        return any((name.op, name.dtype) == (op, dtype) for name in doubted)

    def problems(self) -> Iterator[str]:
        for name, unit in self._units.items():
            if unit.accepted:
                origins = sorted({origin for origins in unit.accepted.values() for origin in origins})
                yield (
                    f"vacuous check on {name}: the tolerance of {', '.join(origins)} would accept "
                    f"{' and '.join(unit.accepted)} on every case"
                )
        for (name, origin), has_refused in self._stated.items():
            if not has_refused and not self._units[name].accepted:
                yield f"vacuous check on {name}: the tolerance of {origin} would accept any wrong answer"
