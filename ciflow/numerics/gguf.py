"""GGUF's block formats, byte for byte. The gguf package decodes them. It cannot encode q4_k.

q8_0: 32 values in 34 bytes. An f16 step, then a signed byte a value.
q4_k: 256 values in 144 bytes, as 8 groups of 32. Two f16 units, a 6-bit step and a 6-bit offset a group in
12 bytes, then 4 bits a value. A value is step * level - offset.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ciflow.numerics.blocks import Bytes, Singles

_HALF_ROUNDING = 2.0**-11
_SMALLEST_HALF = 2.0**-24


def _decode(name: str, data: Bytes) -> Singles:
    import gguf  # slow to import, and a worker only needs the size of a block

    return np.asarray(gguf.quants.dequantize(data, gguf.GGMLQuantizationType[name]))


decode_q8_0 = partial(_decode, "Q8_0")
decode_q4_k = partial(_decode, "Q4_K")


def _ratio(top: Singles, bottom: Singles) -> Singles:
    return np.divide(
        top, bottom, out=np.zeros(np.broadcast(top, bottom).shape, np.float32), where=bottom != 0
    )


def encode_q8_0(blocks: Singles) -> Bytes:
    step = np.abs(blocks).max(axis=1, keepdims=True, initial=0) / np.float32(127)
    scaled = (blocks * _ratio(np.ones_like(step), step)).astype(np.float64)
    levels = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int8)
    return np.hstack([step.astype("<f2").view(np.uint8), levels.view(np.uint8)])


def _six_bits(wanted: Singles) -> tuple[NDArray[np.float16], Bytes, Singles]:
    """An f16 unit, a multiple of it for each group, and their products: rounded up, so that nothing clips."""
    unit = (wanted.max(axis=1, keepdims=True) / np.float32(63)).astype("<f2")
    multiples = np.ceil(_ratio(wanted, unit.astype(np.float32))).clip(0, 63)
    return unit, multiples.astype(np.uint8), unit.astype(np.float32) * multiples


def encode_q4_k(blocks: Singles) -> Bytes:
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


def error_q8_0(blocks: NDArray[np.float64]) -> NDArray[np.float64]:
    """Half a step, and the rounding of the step itself to f16, which each level multiplies."""
    step = np.abs(blocks).max(axis=1, keepdims=True) / 127
    return np.asarray(step / 2 + 2 * _HALF_ROUNDING * np.abs(blocks) + 127 * _SMALLEST_HALF)


def error_q4_k(blocks: NDArray[np.float64]) -> NDArray[np.float64]:
    """A whole step, since good quantizers clip to lower the mean error, and a unit of each 6-bit number."""
    groups = blocks.reshape(-1, 8, 32)
    offset = np.maximum(-groups.min(axis=2), 0)
    span = groups.max(axis=2) + offset
    units = (span.max(axis=1, keepdims=True) + offset.max(axis=1, keepdims=True)) / 63
    return np.repeat(span / 15 + units + 16 * 63 * _SMALLEST_HALF, 32, axis=1)
