"""Proving that a model computes on its device, and through its compiler."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ciflow.backends.models.calling import tensors_in
from ciflow.backends.models.messages import Unmet
from ciflow.backends.torch.device import watching_fallbacks
from ciflow.spec.results import Status

# A model on a GPU may work out positions or a mask on the CPU, and never one of these.
_HEAVY = ("conv", "mm", "matmul", "linear", "attention", "softmax", "_norm", "rnn", "lstm", "gru")


def check_placed(tensors: Iterable[tuple[str, torch.Tensor]], device: torch.device) -> None:
    for name, tensor in tensors:
        if tensor.device.type != device.type or device.index not in (None, tensor.device.index):
            raise Unmet(Status.FALLBACK, f"{name} is on {tensor.device}, not on {device}")


class _CpuWork(TorchDispatchMode):
    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.ops: list[str] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.name().partition(".")[0]
        if any(word in name for word in _HEAVY) and all(x.is_cpu for x in tensors_in(args)):
            self.ops += [name] if any(x.dim() for x in tensors_in(args)) else []
        return op(*args, **(kwargs or {}))


@contextlib.contextmanager
def staying_on(device: torch.device, *, eager: bool = True) -> Iterator[None]:
    """Notices PyTorch's fallback; and, if `eager`, a model that takes its work to the CPU and back."""
    detour = _CpuWork()
    with (
        watching_fallbacks(device) as fallbacks,
        detour if eager and device.type != "cpu" else contextlib.nullcontext(),
    ):
        yield
    if ops := sorted({*fallbacks.ops, *detour.ops}):
        raise Unmet(Status.FALLBACK, f"{', '.join(ops)} ran on the CPU, not on {device}")


class Compiled:
    """A module under torch.compile, which may not fall back to eager as a whole."""

    def __init__(self, module: torch.nn.Module) -> None:
        torch.compiler.reset()
        self._function = torch.compile(module, backend=self._inductor, dynamic=False)
        self._has_run = False

    def __call__(self, *positional: Any, **named: Any) -> Any:
        self._has_run = False
        result = self._function(*positional, **named)
        if not self._has_run:
            raise Unmet(Status.FALLBACK, "torch.compile ran all of the model eagerly")
        return result

    def _inductor(self, graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        from torch._inductor.compile_fx import compile_fx

        kernel: Any = compile_fx(graph, examples)

        def noted(*arguments: Any) -> Any:
            self._has_run = True
            return kernel(*arguments)

        return noted
