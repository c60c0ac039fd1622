"""QLoRA's NormalFloat4. A block is its scale as an f32, then 64 levels of 4 bits, the high ones first."""

import numpy as np

NEGATIVE = [-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004]
POSITIVE = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
LEVELS = np.array([*NEGATIVE, 0, *POSITIVE], np.float32)


def encode(blocks):
    scale = np.abs(blocks).max(axis=1, keepdims=True)
    levels = np.searchsorted((LEVELS[1:] + LEVELS[:-1]) / 2, blocks / scale).astype(np.uint8)
    return np.hstack([scale.view(np.uint8), levels[:, 0::2] << 4 | levels[:, 1::2]])


def decode(data):
    levels = np.stack([data[:, 4:] >> 4, data[:, 4:] & 15], axis=2).reshape(-1, 64)
    return LEVELS[levels] * data[:, :4].copy().view(np.float32)
