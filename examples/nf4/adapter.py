"""Stands for a library's kernels. Blocks come as uint8, with each row's bytes as the last dimension."""

import torch
from formats import LEVELS


def dequantize(data):
    blocks = data.unflatten(-1, (data.shape[-1] // 36, 36))
    levels = torch.stack([blocks[..., 4:] >> 4, blocks[..., 4:] & 15], -1).flatten(-2)
    scales = blocks[..., :4].clone(memory_format=torch.contiguous_format).view(torch.float32)
    return (scales.new_tensor(LEVELS)[levels.long()] * scales).flatten(-2)


def quantize(x):
    blocks = x.unflatten(-1, (x.shape[-1] // 64, 64))
    scales = blocks.abs().amax(-1, keepdim=True).contiguous()
    levels = (blocks[..., None] - x.new_tensor(LEVELS) * scales[..., None]).abs().argmin(-1).byte()
    return torch.cat([scales.view(torch.uint8), levels[..., 0::2] << 4 | levels[..., 1::2]], -1).flatten(-2)


def run(call):
    if call.op == "linear":
        x, weight, *bias = call.inputs
        return torch.nn.functional.linear(x, dequantize(weight), *bias)
    return {"quantize": quantize, "dequantize": dequantize}[call.op](*call.inputs)
