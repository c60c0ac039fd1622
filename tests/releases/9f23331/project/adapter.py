import os

import torch

from ciflow.testing import eager


def supports(call):
    return call.dtype != "q8_0" or call.op != "relu"


def run(call):
    results = eager(call)
    if call.op == os.environ.get("WRONG") or (call.op == "relu" and call.inputs[0].shape == (65,)):
        return [result + 1 for result in results]
    return results


def line():
    return torch.nn.Linear(4, 2)
