"""A model's layers, in the order in which backward reaches them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import nn


@contextmanager
def noting_order(module: nn.Module) -> Iterator[list[str]]:
    """The names of its modules, as they are called. That need not be the order of their declaration."""
    order: list[str] = []
    with ExitStack() as stack:
        for name, layer in module.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                note = partial(lambda name, *_: order.append(name), name)
                stack.enter_context(layer.register_forward_pre_hook(note))
        yield order


def owned_by_layer(variables: Iterable[str], order: list[str]) -> dict[str, list[str]]:
    """The names of each layer's variables, last layer first. An input counts as a layer before all others."""
    called = {name: position for position, name in reversed(list(enumerate(order)))}

    def position(layer: str) -> int:
        """A module whose weights are only read, by the one around it, takes that one's place."""
        if re.fullmatch(r"input \d+", layer):
            return -1
        while layer and layer not in called:
            layer = layer.rpartition(".")[0]
        return called.get(layer, 0)

    layers: dict[str, list[str]] = {}
    for name in variables:
        layers.setdefault(name.rpartition(".")[0] or name, []).append(name)
    return {layer: layers[layer] for layer in sorted(layers, key=position)[::-1]}
