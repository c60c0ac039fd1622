"""Simulating the rounding errors of a narrower type in a float64 model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only


class Rounding:
    """Random relative errors of one deviation. They are the same each time, so a verdict repeats."""

    def __init__(self, deviation: float) -> None:
        self._deviation = deviation
        self._generator = torch.Generator().manual_seed(0)

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        errors = torch.randn(tensor.shape, generator=self._generator).to(tensor.dtype)
        return tensor * errors.mul_(self._deviation).add_(1)

    @contextmanager
    def inside(self, module: nn.Module) -> Iterator[None]:
        """On each layer's result, and so on its gradient; and on each weight, for the terms of its sums."""
        with ExitStack() as stack:
            for weight in module.parameters():
                stack.callback(setattr, weight, "data", weight.data)
                weight.data = self.of(weight.data)
            for layer in module.modules():
                is_layer = not list(layer.children()) or list(layer.parameters(recurse=False))
                if is_layer and not isinstance(layer, nn.Identity | nn.Dropout | torch.jit.ScriptModule):
                    stack.enter_context(layer.register_forward_hook(self._after))
            yield

    def _after(self, layer: nn.Module, inputs: Any, result: Any) -> Any:
        return tree_map_only(torch.Tensor, self.of, result)
