"""Detects work on the CPU: PyTorch's own fallback, and an adapter that copies its input off the device."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

_COPIES = {"clone", "contiguous", "copy_", "cpu", "flatten", "numpy", "reshape", "to", "tolist"}
_CASTS = {"bfloat16", "double", "float", "half", "int", "long"}


class CopyMonitor(TorchFunctionMode):
    """Follows the inputs through copies and casts. A value computed from them may still go to the CPU."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._followed = {_storage_of(x) for x in inputs}
        self.left_device = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if torch.compiler.is_compiling() or not (name in _COPIES or name in _CASTS):
            return result
        sources = args[1:2] if name == "copy_" else args[:1]
        if any(_is_dense(x) and x.numel() > 1 and _storage_of(x) in self._followed for x in sources):
            if getattr(result, "is_cpu", True):
                self.left_device = True
            elif _is_dense(result):
                self._followed.add(_storage_of(result))
        return result


def _is_dense(x: object) -> bool:
    return type(x) is torch.Tensor and x.layout is torch.strided


def _storage_of(x: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(x.untyped_storage())


def recording_fallbacks(device: torch.device) -> contextlib.AbstractContextManager[list[str]]:
    """Lists the ops that PyTorch's CPU fallback ran. The CPU and CUDA have none."""
    return contextlib.nullcontext([]) if device.type in ("cpu", "cuda") else _profiling_fallbacks()


@contextlib.contextmanager
def _profiling_fallbacks() -> Iterator[list[str]]:
    """The fallback is silent, but it always calls `_to_cpu`."""
    ops: list[str] = []
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        yield ops
    events = profile.kineto_results.events()
    for copy in (event for event in events if event.name() == "aten::_to_cpu"):
        around = [e for e in events if e.start_ns() < copy.start_ns() and copy.end_ns() <= e.end_ns()]
        ops.append(max(around, key=lambda event: event.start_ns(), default=copy).name())
