"""Stands for a fused kernel, which computes in f32 and rounds once."""

import torch.nn.functional as F


def run(call):
    x, residual, weight = call.inputs
    total = x.float() + residual
    normed = F.rms_norm(total, weight.shape, weight.float(), call.attrs["eps"])
    return normed.to(x.dtype), total.to(x.dtype)
