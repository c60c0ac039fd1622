"""GGUF's block formats, byte for byte. The gguf package decodes them. It cannot encode q4_k.

q8_0: 32 values in 34 bytes. An f16 step, then a signed byte a value.
q4_k: 256 values in 144 bytes, as 8 groups of 32. Two f16 units, a 6-bit step and a 6-bit offset a group in
12 bytes, then 4 bits a value. A value is step * level - offset.
"""

import numpy as np
from numpy.typing import NDArray

from ciflow.spec.dtypes import BLOCKS, DType

Bytes = NDArray[np.uint8]
Singles = NDArray[np.float32]


def quantize(values: Singles, dtype: DType) -> Bytes:
    blocks = values.reshape(-1, BLOCKS[dtype].elements)
    return (_to_q8_0 if dtype is DType.Q8_0 else _to_q4_k)(blocks).reshape(-1)


def dequantize(data: Bytes, dtype: DType) -> Singles:
    import gguf  # slow to import, and most jobs have no blocks

    if not data.size:
        return np.zeros(0, np.float32)
    with np.errstate(invalid="ignore"):  # a wrong kernel may have left any bits in a step
        return np.asarray(gguf.quants.dequantize(data.reshape(-1), gguf.GGMLQuantizationType[dtype.name]))


def _ratio(top: Singles, bottom: Singles) -> Singles:
    return np.divide(
        top, bottom, out=np.zeros(np.broadcast(top, bottom).shape, np.float32), where=bottom != 0
    )


def _to_q8_0(blocks: Singles) -> Bytes:
    step = np.abs(blocks).max(axis=1, keepdims=True, initial=0) / np.float32(127)
    scaled = (blocks * _ratio(np.ones_like(step), step)).astype(np.float64)
    levels = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int8)
    return np.hstack([step.astype("<f2").view(np.uint8), levels.view(np.uint8)])


def _six_bits(wanted: Singles) -> tuple[NDArray[np.float16], Bytes, Singles]:
    """An f16 unit, a multiple of it for each group, and their products: rounded up, so that nothing clips."""
    unit = (wanted.max(axis=1, keepdims=True) / np.float32(63)).astype("<f2")
    multiples = np.ceil(_ratio(wanted, unit.astype(np.float32))).clip(0, 63)
    return unit, multiples.astype(np.uint8), unit.astype(np.float32) * multiples


def _to_q4_k(blocks: Singles) -> Bytes:
    groups = blocks.reshape(-1, 8, 32)
    offset_unit, offsets, offset = _six_bits(np.maximum(-groups.min(axis=2), 0))
    step_unit, steps, step = _six_bits((groups.max(axis=2) + offset) / np.float32(15))
    levels = np.rint(_ratio(groups + offset[..., None], step[..., None])).clip(0, 15).astype(np.uint8)
    pairs = levels.reshape(-1, 4, 2, 32)
    parts = [
        step_unit.view(np.uint8),
        offset_unit.view(np.uint8),
        steps[:, :4] | (steps[:, 4:] >> 4 << 6),
        offsets[:, :4] | (offsets[:, 4:] >> 4 << 6),
        (steps[:, 4:] & 15) | (offsets[:, 4:] << 4),
        (pairs[:, :, 0] | (pairs[:, :, 1] << 4)).reshape(-1, 128),
    ]
    return np.hstack(parts).astype(np.uint8)
