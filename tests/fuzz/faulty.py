"""Eager PyTorch with faults that each show on few inputs."""

import os

import torch

from ciflow.testing import eager


def supports(call):
    return call.op != "ceil" or call.inputs[0].numel() == 0


def run(call):
    x = call.inputs[0]
    if call.op == "tanh":  # the textbook formula overflows
        return [(2 * x).expm1() / ((2 * x).expm1() + 2)]
    if call.op == "matmul" and x.shape[-1] > 4:  # the last term is lost
        x = x.clone()
        x[..., -1] = 0
        return [x @ call.inputs[1]]
    if call.op == "neg" and x.ndim >= 2 and x.mT.is_contiguous():  # strides are ignored
        return [-x.mT.reshape(x.shape)]
    if call.op == "add":  # two faults: alpha is ignored, and so is an element past the 300th
        y = x + call.inputs[1]
        if call.attrs["alpha"] == 1 and y.numel() > 300:
            y = y.flatten().index_fill(0, torch.tensor(300), 7).view(y.shape)
        return [y]
    if call.op == "abs" and x.numel() > 32:
        raise RuntimeError(f"no kernel for {x.numel()} elements")
    if call.op == "floor" and x.numel() > 2:
        os._exit(9)
    return eager(call)
