import torch.nn.functional as F


def swiglu(a, b):
    return F.silu(a) * b


def add_rms_norm(x, residual, weight, eps):
    return F.rms_norm(x + residual, weight.shape, weight, eps), x + residual


def linear_cross_entropy(x, weight, target):
    return F.cross_entropy(F.linear(x, weight).float(), target)
