"""Finding the line of a shader that is wrong, by running the kernel again with one edit."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from ciflow.core.diagnosis.causes import CauseKind, LikelyCause
from ciflow.core.errors import CiflowError
from ciflow.core.results import Status
from ciflow.kernels.backends.host import Adapter, BatchRefused, HostLost, Target
from ciflow.kernels.backends.webgpu.host import kernel_library
from ciflow.kernels.backends.webgpu.software_device import SoftwareDevice
from ciflow.kernels.diagnosis.edits import Edit, barriers, slips
from ciflow.kernels.libraries.kernel import Device, Kernel, Shader
from ciflow.kernels.numerics.calls import Call, Computed, NotComputed, Task
from ciflow.kernels.numerics.expected import Expected
from ciflow.kernels.numerics.judge import judge

_MOST_BARRIERS = 16
_MOST_SLIPS = 256
"""For a whole shard, since each is compiled."""
_SECONDS = 20

Trial = tuple[Call, Expected]


class RepairSearch:
    """It has a software device of its own, where a race repeats and a bad edit can do no harm."""

    def __init__(self, target: Target, adapter: Adapter) -> None:
        self._library = kernel_library(target)
        self._device = Device(frozenset(adapter.features), adapter.limits)
        self._software = SoftwareDevice(target, self._kernel)
        self._edit: Edit | None = None
        self._found: set[Edit | None] = set()
        self.slips_left = _MOST_SLIPS

    def missing_barrier(self, failure: Trial) -> LikelyCause | None:
        edit = self._first_repair(self._edits(barriers, failure)[:_MOST_BARRIERS], [failure])
        return LikelyCause(CauseKind.MISSING_BARRIER, edit.place) if edit else None

    def slip(self, trials: Sequence[Trial]) -> LikelyCause | None:
        """The first of the trials is a failure, and all must pass with the edit."""
        # One slip often shows in several ways, or in several ops.
        edits = sorted(self._edits(slips, trials[0]), key=lambda one: one not in self._found)[
            : self.slips_left
        ]
        edit = self._first_repair(edits, trials)
        self._found.add(edit)
        self.slips_left -= edits.index(edit) + 1 if edit else len(edits)
        return LikelyCause(CauseKind.SLIP, str(edit), (len(trials),)) if edit else None

    def close(self) -> None:
        self._software.close()

    def _edits(self, edits_of: Callable[[Shader], Iterable[Edit]], trial: Trial) -> list[Edit]:
        call, expected = trial
        kernel = self._library(Task(call, expected.specs), self._device)
        shaders = dict.fromkeys(one.shader for one in kernel.dispatches) if isinstance(kernel, Kernel) else ()
        return list(dict.fromkeys(edit for shader in shaders for edit in edits_of(shader)))

    def _first_repair(self, edits: Sequence[Edit], trials: Sequence[Trial]) -> Edit | None:
        with suppress(CiflowError, HostLost):  # there may be no software driver, and an edit may hang
            if not edits or self._passes(None, trials[0]):
                return None
            return next((edit for edit in edits if all(self._passes(edit, one) for one in trials)), None)
        self.close()
        return None

    def _passes(self, edit: Edit | None, trial: Trial) -> bool:
        call, expected = trial
        self._edit = edit
        try:
            # What the compiler logs of an edited shader would only confuse.
            outcome = self._software.run(Task(call, expected.specs), _SECONDS, is_quiet=True)
        except BatchRefused:
            return False
        return isinstance(outcome, Computed) and judge(call, expected, outcome).status is Status.PASS

    def _kernel(self, task: Task, _: Device) -> Kernel | NotComputed:
        kernel, edit = self._library(task, self._device), self._edit
        if not (edit and isinstance(kernel, Kernel)):
            return kernel
        dispatches = (one._replace(shader=edit.applied_to(one.shader)) for one in kernel.dispatches)
        return replace(kernel, dispatches=tuple(dispatches))
