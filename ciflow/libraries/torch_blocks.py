"""GGUF blocks in PyTorch ops, so that a quantized case does all its work on the device.

This is code under test. The oracle has its own, in numerics/gguf.py, which describes the formats.
"""

import torch

from ciflow.spec.dtypes import DType

_SIZES = {DType.Q8_0: (32, 34), DType.Q4_K: (256, 144)}
"""The elements and the bytes of a block."""


def dequantize(data: torch.Tensor, dtype: DType) -> torch.Tensor:
    elements, size = _SIZES[dtype]
    raw = data.reshape(-1, size).int()
    step = _read_half(raw[:, 0:2])
    if dtype is DType.Q8_0:
        values = step * ((raw[:, 2:] ^ 128) - 128)
    else:
        low, high = raw[:, 4:12].reshape(-1, 2, 4), raw[:, 12:16]
        sixes = torch.cat([low & 63, torch.stack([high & 15, high >> 4], 1) | (low >> 6 << 4)], 2)
        nibbles = raw[:, 16:].reshape(-1, 4, 1, 32)
        levels = torch.cat([nibbles & 15, nibbles >> 4], 2).flatten(1, 2)
        values = (step * sixes[:, 0])[..., None] * levels - (_read_half(raw[:, 2:4]) * sixes[:, 1])[..., None]
    return values.reshape(*data.shape[:-1], data.shape[-1] // size * elements)


def quantize(x: torch.Tensor, dtype: DType) -> torch.Tensor:
    elements, size = _SIZES[dtype]
    groups = x.reshape(-1, elements // 32, 32)
    if dtype is DType.Q8_0:
        step = groups.abs().amax(2) / 127
        parts = [_write_half(step), _divide(groups[:, 0], step).round().int() & 255]
    else:
        offset_unit, offsets = _six_bits((-groups.amin(2)).clamp(min=0))
        shifted = groups + (offset_unit * offsets)[..., None]
        step_unit, steps = _six_bits(shifted.amax(2) / 15)
        levels = _divide(shifted, (step_unit * steps)[..., None]).round().clamp(0, 15).int()
        parts = [
            _write_half(step_unit),
            _write_half(offset_unit),
            *(sixes[:, :4] | (sixes[:, 4:] >> 4 << 6) for sixes in (steps, offsets)),
            (steps[:, 4:] & 15) | ((offsets[:, 4:] & 15) << 4),
            (levels[:, 0::2] | (levels[:, 1::2] << 4)).flatten(1),
        ]
    return torch.cat(parts, 1).byte().reshape(*x.shape[:-1], x.shape[-1] // elements * size)


def _read_half(pair: torch.Tensor) -> torch.Tensor:
    return (pair[:, :1] | (pair[:, 1:] << 8)).short().view(torch.float16).float()


def _write_half(column: torch.Tensor) -> torch.Tensor:
    bits = column.half().view(torch.int16).int()
    return torch.cat([bits & 255, (bits >> 8) & 255], 1)


def _divide(top: torch.Tensor, bottom: torch.Tensor) -> torch.Tensor:
    return torch.where(bottom == 0, 0, top / bottom)


def _six_bits(wanted: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    unit = (wanted.amax(1, keepdim=True) / 63).half().float()
    return unit, _divide(wanted, unit).ceil().clamp(0, 63).int()
