"""Finding what a failure needs, by running the kernel on calls that differ from it in one respect."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ciflow.core.diagnosis.changes import ChangeKind, PassingChange
from ciflow.core.results import Status
from ciflow.kernels.backends.supervisor import Supervisor
from ciflow.kernels.cases.fuzzed import with_gradient
from ciflow.kernels.diagnosis import variations
from ciflow.kernels.diagnosis.variations import Axes, Variation
from ciflow.kernels.numerics.calls import Call, Computed, Task
from ciflow.kernels.numerics.expected import Expected
from ciflow.kernels.numerics.judge import judge

_MOST_ELEMENTS = 1 << 25
"""Over all calls for one failure, each of which counts as at least `_CALL_ELEMENTS`."""
_CALL_ELEMENTS = 1 << 17
_MOST_CHANGES = 3
_LEAST_AGREEING = 0.6


class Sample(NamedTuple):
    call: Call
    expect: Callable[[Call], Expected | None]
    """For this call or one like it. It is None if a rule skips that call, and may raise anything."""


class Probe:
    """For one failure. Nothing that it runs counts as a case."""

    def __init__(self, supervisor: Supervisor, example: Sample, deadline: float) -> None:
        self._supervisor, self._example, self._deadline = supervisor, example, deadline
        self._elements_left = _MOST_ELEMENTS

    def passing_changes(self, others: Sequence[Sample]) -> tuple[PassingChange, ...]:
        """`others` are further failures of the op, against which each change is checked."""
        call = self._example.call
        if self._passes(self._example, call) is not False:
            return ()
        with np.errstate(all="ignore"):
            by_values = self._first_passing(variations.of_values, others)
        kinds = [variations.of_layouts, variations.of_optional_operand]
        # Along another dimension, other values meet.
        names = [name for name in call.attrs if not (by_values and name == "dim")]
        kinds += [partial(variations.of_attribute, name) for name in names]
        found = by_values + [change for vary in kinds for change in self._first_passing(vary, others)]
        # A user's op may take only the shapes that it declares.
        if not (by_values or call.own or call.twice or any(x.dtype.block for x in call.inputs)):
            found += self._shorter()
        return tuple(found[:_MOST_CHANGES])

    def _first_passing(
        self, vary: Callable[[Call], Iterator[Variation]], others: Sequence[Sample]
    ) -> list[PassingChange]:
        """It may be luck, unless most other failures pass with such a change too."""

        def first(sample: Sample) -> PassingChange | None:
            return next((change for change, call in vary(sample.call) if self._passes(sample, call)), None)

        change = first(self._example)
        return (
            [change]
            if change and sum(bool(first(one)) for one in others) >= _LEAST_AGREEING * len(others)
            else []
        )

    def _shorter(self) -> Iterator[PassingChange]:
        call = self._example.call
        for axes in variations.dimensions(call, lambda one: bool(self._task(self._example, one))):
            if limit := self._limit(axes):
                first = min(axes)
                shapes = (
                    variations.cut(call, axes, slice(n)).inputs[first].shape for n in (limit + 1, limit)
                )
                names = (call.operand_names[first],)
                yield PassingChange(ChangeKind.SHORTER, names, *(str(list(one)) for one in shapes))

    def _limit(self, axes: Axes) -> int:
        """A length that passes where the next one fails, or 0. That 1 passes would say little."""
        call = self._example.call

        def passes(span: slice) -> bool | None:
            return self._passes(self._example, variations.cut(call, axes, span))

        length = high = call.inputs[min(axes)].shape[axes[min(axes)]]
        low = 1 << (high - 1).bit_length() - 1
        answer = None
        while low > 1 and (answer := passes(slice(low))) is False:
            low, high = low // 2, low
        if not answer:
            return 0
        middle = low + 1  # most limits are powers of two
        while middle < high:
            if (answer := passes(slice(middle))) is None:
                return 0
            low, high = (middle, high) if answer else (low, middle)
            middle = (low + high + 1) // 2
        # If another part of the tensor has another limit, the values matter, and not the length.
        starts = {(length - low) // 2, length - low}
        if not all(passes(slice(start, start + low)) for start in starts):
            return 0
        return low if passes(slice(-high, None)) is False else 0

    def _passes(self, sample: Sample, call: Call) -> bool | None:
        """None if the call is invalid, nothing was compared, or the budget is spent."""
        if not (prepared := self._task(sample, call)):
            return None
        task, expected = prepared
        self._supervisor.running_host()
        [(_, outcome)] = self._supervisor.work([task])
        if not isinstance(outcome, Computed):
            if outcome.status is Status.ERROR:  # each crash or hang would cost a restart
                self._elements_left = 0
            return None
        if judge(task.call, expected, outcome).status is Status.FAIL:
            return False
        return True if expected.compares_anything and np.isfinite(expected.values).any() else None

    def _task(self, sample: Sample, call: Call) -> tuple[Task, Expected] | None:
        if self._elements_left <= 0 or time.monotonic() > self._deadline:
            return None
        self._elements_left -= max(call.elements, _CALL_ELEMENTS)
        try:
            with warnings.catch_warnings(action="ignore"):
                if call.backward and (
                    call.attrs != sample.call.attrs or _shapes(call) != _shapes(sample.call)
                ):
                    call = with_gradient(call, call.backward.position, call.backward.may_overwrite)
                expected = sample.expect(call)
                return (Task(call, expected.specs), expected.refined()) if expected else None
        except Exception:
            return None


def _shapes(call: Call) -> list[tuple[int, ...]]:
    return [x.shape for x in call.inputs]
