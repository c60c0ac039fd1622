"""The worker's side of the torch backend: it runs each call and notes what the call did to memory."""

import copy
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType

import torch

from ciflow.backends.host import Adapter, Target
from ciflow.backends.torch.adapter import AdapterCall, described, load_adapter
from ciflow.backends.torch.device import open_device
from ciflow.backends.torch.memory import Placed, PoisonedAllocations, stored_shape, to_numpy
from ciflow.spec.dtypes import BLOCKS, INTEGERS
from ciflow.spec.ops import OPS
from ciflow.spec.results import Status
from ciflow.truth.calls import Call, Computed, Layout, NotComputed, Outcome, Task
from ciflow.truth.pytorch import TORCH_DTYPES
from ciflow.truth.tensors import Form, Tensor

_DTYPES = {torch_dtype: dtype for dtype, torch_dtype in TORCH_DTYPES.items()}


def serve(target: Target) -> tuple[Adapter, Callable[[Sequence[Task]], list[Outcome]]]:
    library = load_adapter(target)
    device, adapter = open_device(target.device)

    def answer(task: Task) -> Outcome:
        try:
            return _run(library, task, device)
        except Exception as error:
            return NotComputed(Status.ERROR, described(error, library))

    return adapter, lambda tasks: [answer(task) for task in tasks]


def _run(library: ModuleType, task: Task, device: torch.device) -> Outcome:
    call = task.call
    placed = _place(call, device)
    given = AdapterCall(
        call.op, call.dtype.value, copy.deepcopy(dict(call.attrs)), [x.tensor for x in placed]
    )
    support = library.supports(given) if hasattr(library, "supports") else True
    if support is None:
        return NotComputed(Status.ERROR, "`supports` returned None; it must return True, False or a reason")
    if isinstance(support, str) or not support:
        return NotComputed(Status.SKIP, support or "the adapter does not support it")
    with PoisonedAllocations():
        returned = library.run(given)
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    for result in results:
        if not isinstance(result, torch.Tensor):
            return NotComputed(Status.ERROR, f"`run` returned {type(result).__name__}, not a list of tensors")
        if result.device.type != device.type:
            return NotComputed(Status.FALLBACK, f"the result is on {result.device}, not on {device}")
    outputs = [_read(result, task.output) for result in results]
    wrong_types = [output for output in outputs if isinstance(output, str)]
    return Computed(
        outputs=tuple(output for output in outputs if isinstance(output, Tensor)),
        faults=(*wrong_types, *_memory_faults(call, placed, results)),
    )


def _place(call: Call, device: torch.device) -> list[Placed]:
    op = OPS[call.op]
    layouts = call.layouts or [Layout.CONTIGUOUS] * len(call.inputs)
    placed = [
        Placed(tensor, layout, device, is_index=op.operand(position) == "index")
        for position, (tensor, layout) in enumerate(zip(call.inputs, layouts, strict=True))
    ]
    return [placed[0], placed[0]] if call.twice else placed


def _read(result: torch.Tensor, expected: Form) -> Tensor | str:
    """A tensor for the judge, or what is wrong with a dtype that the judge has no name for."""
    shape = tuple(result.shape)
    if expected.dtype in BLOCKS and result.dtype is torch.uint8:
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


def _memory_faults(call: Call, placed: Sequence[Placed], results: Sequence[torch.Tensor]) -> Iterator[str]:
    op = OPS[call.op]
    for position, x in enumerate(placed[:1] if call.twice else placed):
        changed, overrun = x.changes()
        if overrun:
            yield f"wrote to the memory around input {position}"
        if op.in_place and position == 0:
            if not all(map(x.is_whole, results)):
                yield "an in-place op must change its first input and return it, but it returned other memory"
            continue
        if changed:
            yield f"changed input {position}"
        if any(map(x.holds, results)) and not op.may_return_view:
            yield f"returned the memory of input {position}, where PyTorch returns fresh memory"
