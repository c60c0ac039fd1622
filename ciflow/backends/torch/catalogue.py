"""A catalogue call or a fixture, put to an adapter: what it returned, and what it did to memory."""

import copy
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from types import ModuleType

import torch

from ciflow.backends.torch import repeated
from ciflow.backends.torch.adapter import AdapterCall, is_users
from ciflow.backends.torch.memory import AdapterMonitor, GuardedTensor, stored_shape, to_numpy
from ciflow.numerics.calls import Call, Computed, Layout, NotComputed, OffDevice, Task
from ciflow.numerics.pytorch import TORCH_DTYPES, gradients_of
from ciflow.numerics.tensors import Tensor, TensorSpec
from ciflow.spec.dtypes import INTEGERS, DType
from ciflow.spec.results import Status

_DTYPES = {torch_dtype: dtype for dtype, torch_dtype in TORCH_DTYPES.items()}


def prepare(library: ModuleType, task: Task, device: torch.device) -> "CallTrial | NotComputed":
    if device.type == "mps" and task.call.dtype in (DType.F64, DType.F8_E4M3, DType.F8_E5M2):
        return NotComputed(Status.SKIP, f"MPS has no {task.call.dtype}")
    trial = CallTrial(library, task, device)
    support = library.supports(trial.given) if hasattr(library, "supports") else True
    if support is None:
        return NotComputed(Status.ERROR, "`supports` returned None; it must return True, False or a reason")
    if isinstance(support, str) or not support:
        return NotComputed(Status.SKIP, support or "the adapter does not support it")
    return trial


class CallTrial:
    def __init__(self, library: ModuleType, task: Task, device: torch.device) -> None:
        self._library, self._task, self._device = library, task, device
        call = task.call
        self._placed = _place(call, device)
        inputs = [x.tensor for x in self._placed]
        self._upstream: list[GuardedTensor] = []
        if backward := call.backward:
            self._upstream = [GuardedTensor(x, backward.layout, device, False) for x in backward.upstream]
            for n, x in enumerate(inputs):
                inputs[n] = x.detach().requires_grad_(
                    x.is_floating_point() and not call.signature.is_constant(n)
                )
        if call.repeated:
            self._copies = repeated.copies_for(inputs, call.repeated)
            inputs = [
                repeated.repeat(x, self._copies) if n in call.repeated else x for n, x in enumerate(inputs)
            ]
        attrs = copy.deepcopy(dict(call.attrs)) if call.attrs else {}
        self.given = AdapterCall(call.op, call.dtype.value, attrs, inputs)
        self._inputs = tuple(inputs)
        self._results: list[object] = []

    def run(self) -> None:
        returned = self._run_watched() if is_users(self._library) else self._library.run(self.given)
        self._results = list(returned) if isinstance(returned, list | tuple) else [returned]
        if self._task.call.repeated:
            pairs = zip(self._tensors(), self._task.outputs, strict=True)
            self._results = [repeated.extremes(y, self._copies, spec.shape) for y, spec in pairs]
        if backward := self._task.call.backward:
            results = self._tensors()
            if self._task.call.signature.results and not any(y.requires_grad for y in results):
                raise RuntimeError("the result is cut off from autograd, so it has no gradient")
            # Every operand's gradient is computed, as in training, and the case judges one of them.
            leaves = {position: x for position, x in enumerate(self._inputs) if x.requires_grad}
            gradients = gradients_of(results, list(leaves.values()), [x.tensor for x in self._upstream])
            self._results = [gradients[list(leaves).index(backward.position)]]

    def outcome(self) -> Computed:
        results = self._tensors()
        outputs = list(map(_read, results, chain(self._task.outputs, repeat(self._task.output))))
        faults = [output for output in outputs if isinstance(output, str)]
        if not self._task.call.repeated:
            faults += _memory_faults(self._task.call, self._placed, results)
        changes = [x.changes() for x in self._upstream]
        if any(overrun or (changed and not _may_overwrite(self._task.call)) for changed, overrun in changes):
            faults.append("the backward pass changed the gradient that it was given")
        return Computed(outputs=tuple(x for x in outputs if isinstance(x, Tensor)), faults=tuple(faults))

    def _run_watched(self) -> object:
        data = [x for n, x in enumerate(self._inputs) if not self._task.call.signature.is_index(n)]
        with (watch := AdapterMonitor(data)):
            returned = self._library.run(self.given)
        if watch.left_device:
            raise OffDevice("the adapter copied an input to the CPU")
        return returned

    def _tensors(self) -> list[torch.Tensor]:
        tensors = []
        for result in self._results:
            if not isinstance(result, torch.Tensor):
                raise TypeError(f"`run` must return a list of tensors, and gave {type(result).__name__}")
            if result.device.type != self._device.type:
                raise OffDevice(f"the result is on {result.device}, not on {self._device}")
            tensors.append(result)
        return tensors


def _place(call: Call, device: torch.device) -> list[GuardedTensor]:
    op = call.signature
    layouts = call.layouts or [Layout.CONTIGUOUS] * len(call.inputs)
    placed = [
        GuardedTensor(tensor, layout, device, is_index=op.is_index(position))
        for position, (tensor, layout) in enumerate(zip(call.inputs, layouts, strict=True))
    ]
    return [placed[0], placed[0]] if call.twice else placed


def _read(result: torch.Tensor, expected: TensorSpec) -> Tensor | str:
    """A tensor for the judge, or what is wrong with a dtype that the judge has no name for."""
    shape = tuple(result.shape)
    if expected.dtype.block and result.dtype is torch.uint8:
        right = shape == stored_shape(expected.dtype, expected.shape)
        return Tensor(expected.dtype, expected.shape if right else shape, to_numpy(result))
    dtype = (
        expected.dtype
        if result.dtype is torch.int64 and expected.dtype in INTEGERS
        else _DTYPES.get(result.dtype)
    )
    if dtype is None:
        return f"wrong dtype: got {result.dtype}, expected {expected.dtype}"
    return Tensor(dtype, shape, to_numpy(result))


def _may_overwrite(call: Call) -> bool:
    return call.backward is not None and call.backward.may_overwrite


def _memory_faults(
    call: Call, placed: Sequence[GuardedTensor], results: Sequence[torch.Tensor]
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
        if changed and not _may_overwrite(call):
            yield f"changed input {position}"
        if any(map(x.holds, results)) and not op.may_return_view:
            yield f"returned the memory of input {position}, where PyTorch returns fresh memory"
