"""Calls an adapter with guarded inputs, and reports its results and what it did to memory."""

import contextlib
import copy
from collections.abc import Callable, Container, Iterator, Sequence
from types import ModuleType

import torch

from ciflow.core.dtypes import INTEGERS, DType
from ciflow.core.results import Status
from ciflow.kernels.backends.torch import repeated
from ciflow.kernels.backends.torch.adapter import AdapterCall, is_users
from ciflow.kernels.backends.torch.allocations import guard_for
from ciflow.kernels.backends.torch.device import synchronize
from ciflow.kernels.backends.torch.example import GuardedExample, with_written
from ciflow.kernels.backends.torch.fallbacks import CopyMonitor
from ciflow.kernels.backends.torch.memory import GuardedTensor, stored_shape, to_numpy
from ciflow.kernels.backends.torch.poison import InputMargin, Margin, count_nans, stray_read
from ciflow.kernels.numerics.calls import Call, Computed, ExampleCall, Layout, NotComputed, OffDevice, Task
from ciflow.kernels.numerics.pytorch import TORCH_DTYPES, gradients_of
from ciflow.kernels.numerics.tensors import Tensor, TensorSpec, WrittenSpec

_DTYPES = {torch_dtype: dtype for dtype, torch_dtype in TORCH_DTYPES.items()}
_NOT_ON_MPS = {DType.F64, DType.F8_E4M3, DType.F8_E5M2}


def prepare(
    library: ModuleType, task: Task, device: torch.device
) -> "GuardedCall | GuardedExample | NotComputed":
    """The call, unless the device or the adapter does not support it."""
    if task.call.dtype in _NOT_ON_MPS and device.type == "mps":
        return NotComputed(Status.SKIP, f"MPS does not support {task.call.dtype}")
    call = guarded(library, task, device)
    support = library.supports(call.arguments) if hasattr(library, "supports") else True
    if support is None:
        return NotComputed(Status.ERROR, "`supports` returned None; it must return True, False or a reason")
    if isinstance(support, str) or not support:
        return NotComputed(Status.SKIP, support or "the adapter does not support it")
    return call


def guarded(library: ModuleType, task: Task, device: torch.device) -> "GuardedCall | GuardedExample":
    kind = GuardedExample if isinstance(task.call, ExampleCall) else GuardedCall
    return kind(library, task, device)


class GuardedCall:
    """One call. Making it puts the inputs on the device, so that `run` runs only the code under test."""

    def __init__(
        self,
        library: ModuleType,
        task: Task,
        device: torch.device,
        is_poisoned: Callable[[InputMargin], bool] | None = None,
    ) -> None:
        self._library, self._task, self._device = library, task, device
        self._guard = guard_for(device) if is_users(library) else None
        self._is_poisoned = is_poisoned
        self._names: list[str] = []
        call, op = task.call, task.call.signature
        self._written = [spec.position for spec in task.outputs if isinstance(spec, WrittenSpec)]
        self._placed: list[GuardedTensor] = []
        for n, tensor in enumerate(call.inputs):
            layout = call.layouts[n] if call.layouts else Layout.CONTIGUOUS
            if n in self._written and layout is Layout.EXPANDED:
                layout = Layout.CONTIGUOUS
            self._placed.append(self._place(f"input {n}", tensor, layout, op.is_index(n)))
        if call.twice:
            self._placed = [self._placed[0], self._placed[0]]
        inputs = [x.tensor for x in self._placed]
        self._upstream: list[GuardedTensor] = []
        if backward := call.backward:
            self._upstream = [
                self._place(f"the gradient of result {n}", x, backward.layout)
                for n, x in enumerate(backward.upstream)
            ]
            for n, x in enumerate(inputs):
                inputs[n] = x.detach().requires_grad_(x.is_floating_point() and not op.is_constant(n))
        if call.repeated:
            self._copies = repeated.copies_for(inputs, call.repeated)
            inputs = [
                repeated.repeat(x, self._copies) if n in call.repeated else x for n, x in enumerate(inputs)
            ]
        attrs = {
            key: copy.deepcopy(value) if isinstance(value, list) else value
            for key, value in call.attrs.items()
        }
        self.arguments = AdapterCall(call.op, str(call.dtype), attrs, inputs)
        self._inputs = tuple(inputs)
        self._results: list[torch.Tensor] = []
        self._unwritten: list[str] = []
        self._returned: list[torch.Tensor] = []
        self._gradients: dict[int, torch.Tensor] = {}

    def _place(self, name: str, tensor: Tensor, layout: Layout, is_index: bool = False) -> GuardedTensor:
        self._names.append(name)
        is_poisoned = self._is_poisoned
        zeroed = [margin for margin in Margin if not is_poisoned((name, margin))] if is_poisoned else ()
        return GuardedTensor(tensor, layout, self._device, is_index, len(self._names), zeroed)

    def run(self) -> None:
        if self._guard:
            with self._guard.watching():
                self._take(self._run_watched())
        else:
            self._take(self._library.run(self.arguments))
        if self._task.call.repeated:
            pairs = zip(self._results, self._task.outputs, strict=True)
            self._results = [repeated.extremes(y, self._copies, spec.shape) for y, spec in pairs]

    def _take(self, returned: object) -> None:
        """Finds the results to compare, which for a gradient takes the backward pass."""
        items = returned if isinstance(returned, (list, tuple)) else [returned]
        results = self._tensors([y for y in items if y is not None] if self._written else items)
        if self._written:
            results, self._unwritten = with_written(results, self._inputs, self._task.outputs)
        self._results = self._returned = results
        if backward := self._task.call.backward:
            self._gradients = self._run_backward()
            self._results = self._tensors([self._gradients[backward.position]])

    def outcome(self) -> Computed:
        call = self._task.call
        faults = self._guard.faults(self._named()) if self._guard else []
        outputs, mistyped = self._outputs()
        faults += mistyped + self._unwritten
        if not call.repeated:
            faults += _memory_faults(call, self._placed, self._results, self._written)
        for x in self._upstream:
            changed, overrun = x.changes()
            if overrun or (changed and not _may_overwrite(call)):
                faults.append("the backward pass changed the gradient that it was given")
                break
        nans = count_nans(outputs) if self._guard and not call.repeated else 0
        if nans:
            outputs = copy.deepcopy(outputs)  # the adapter may use its result's memory again
            with contextlib.suppress(Exception):  # the NaN is then reported as a wrong value
                if fault := stray_read(self._names, nans, self._nans_with):
                    faults.append(fault)
        return Computed(outputs=outputs, faults=tuple(faults))

    def _named(self) -> dict[str, torch.Tensor]:
        """What the adapter returned, by the name that a message gives it."""
        results = {f"result {n}": y for n, y in enumerate(self._returned)}
        return results | {f"the gradient of input {n}": y for n, y in self._gradients.items()}

    def _outputs(self) -> tuple[tuple[Tensor, ...], list[str]]:
        """The results that can be read, and what is wrong with the others."""
        specs, outputs, faults = self._task.outputs, [], []
        for number, result in enumerate(self._results):
            read = _read(result, specs[number if number < len(specs) else 0])
            if isinstance(read, str):
                faults.append(read)
            else:
                outputs.append(read)
        return tuple(outputs), faults

    def _nans_with(self, poisoned: InputMargin | None) -> int:
        again = GuardedCall(self._library, self._task, self._device, lambda place: place == poisoned)
        again.run()
        synchronize(self._device)
        guard_for(self._device).faults({})  # they are known, and must not be left to the next case
        return count_nans(again._outputs()[0])

    def _run_backward(self) -> dict[int, torch.Tensor]:
        """Every operand's gradient is computed, as in training, and the case checks one of them."""
        results = self._returned
        if self._task.call.signature.results and not any(y.requires_grad for y in results):
            raise RuntimeError("the result is cut off from autograd, so it has no gradient")
        leaves = {position: x for position, x in enumerate(self._inputs) if x.requires_grad}
        gradients = gradients_of(results, list(leaves.values()), [x.tensor for x in self._upstream])
        return dict(zip(leaves, gradients, strict=True))

    def _run_watched(self) -> object:
        if self._device.type == "cpu":
            return self._library.run(self.arguments)
        data = [x for n, x in enumerate(self._inputs) if not self._task.call.signature.is_index(n)]
        monitor = CopyMonitor(data)
        with monitor:
            returned = self._library.run(self.arguments)
        if monitor.left_device:
            raise OffDevice("the adapter copied an input to the CPU")
        return returned

    def _tensors(self, results: Sequence[object]) -> list[torch.Tensor]:
        tensors = []
        for result in results:
            if not isinstance(result, torch.Tensor):
                raise TypeError(
                    f"`run` must return a list of tensors, but it returned {type(result).__name__}"
                )
            if result.device.type != self._device.type:
                raise OffDevice(f"the result is on {result.device}, not on {self._device}")
            tensors.append(result)
        return tensors


def _read(result: torch.Tensor, expected: TensorSpec) -> Tensor | str:
    """The result, or a fault if ciflow does not know its dtype."""
    shape = tuple(result.shape)
    if expected.dtype.block and result.dtype is torch.uint8:
        right = shape == stored_shape(expected.dtype, expected.shape)
        return Tensor(expected.dtype, expected.shape if right else shape, to_numpy(result))
    dtype = _DTYPES.get(result.dtype)
    if result.dtype is torch.int64 and expected.dtype in INTEGERS:
        dtype = expected.dtype
    if dtype is None:
        return f"wrong dtype: got {result.dtype}, expected {expected.dtype}"
    return Tensor(dtype, shape, to_numpy(result))


def _may_overwrite(call: Call) -> bool:
    return call.backward is not None and call.backward.may_overwrite


def _memory_faults(
    call: Call, placed: Sequence[GuardedTensor], results: Sequence[torch.Tensor], written: Container[int]
) -> Iterator[str]:
    op = call.signature
    for position, x in enumerate(placed[:1] if call.twice else placed):
        changed, overrun = x.changes()
        if overrun:
            yield f"wrote to the memory around input {position}"
        if op.in_place and position == 0:
            if not all(map(x.is_whole, results)):
                yield "an in-place op must change its first input and return it, but it returned other memory"
            continue
        if changed and position not in written and not _may_overwrite(call):
            yield f"changed input {position}"
        if any(map(x.holds, results)) and not op.may_return_view:
            yield f"returned the memory of input {position}, where PyTorch returns fresh memory"
