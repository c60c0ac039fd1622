"""Finding the earlier call that a failure needs, as when a kernel cache's key lacks something."""

import time
from collections.abc import Callable, Sequence

from ciflow.cases.fuzzed import DrawnCase
from ciflow.runner.loop import Runner
from ciflow.spec.results import FAILED

_SECONDS = 90


class EarlierCalls:
    def __init__(self, runner: Runner, before: Callable[[DrawnCase], Sequence[DrawnCase]]) -> None:
        """`before` makes the cases of the same unit that ran before one."""
        self._runner, self._before = runner, before
        self._used: set[str] | None = None
        """The ops that the host has met, if it was started here. A restart takes seconds."""

    def forget(self) -> None:
        """Others have used the host."""
        self._used = None

    def needed_by(self, case: DrawnCase, deadline: float) -> DrawnCase | None:
        """By halving, and first among those of the same shape. None if it fails alone, or never again."""
        if self._fails_after([], case):
            return None
        deadline, earlier = min(deadline, time.monotonic() + _SECONDS), self._before(case)
        alike = [one for one in earlier if one.drawn.inputs[0].shape == case.drawn.inputs[0].shape]
        suspects = next((some for some in (alike, earlier) if some and self._fails_after(some, case)), ())
        while len(suspects) > 1 and time.monotonic() < deadline:
            first, rest = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            suspects = first if self._fails_after(first, case) else rest
        return suspects[0] if len(suspects) == 1 and self._fails_after(suspects, case) else None

    def _fails_after(self, earlier: Sequence[DrawnCase], case: DrawnCase) -> bool:
        if self._used is None or case.op in self._used:
            self._runner.supervisor.renew()
            self._used = set()
        self._used.add(case.op)
        return any(
            one.id == case.id and result.status in FAILED
            for one, result in self._runner.attempt([*earlier, case])
        )
