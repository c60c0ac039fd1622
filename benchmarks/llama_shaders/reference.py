import math

import torch
import torch.nn.functional as F


def add_id(x, table, ids):
    return x + table[ids]


def arange(x):
    return 2 + 0.5 * torch.arange(len(x), dtype=x.dtype)


def col2im_1d(x):
    """Windows of four, two apart."""
    return F.pad(x[..., :2].transpose(0, 1).flatten(1), (0, 2)) + F.pad(
        x[..., 2:].transpose(0, 1).flatten(1), (2, 0)
    )


def count_equal(a, b, unused):
    return (a == b).sum()


def copy(x):
    return x.clone()


def rope_at(x, positions):
    pairs = x.shape[-1] // 2
    frequencies = torch.exp(-math.log(10000) / pairs * torch.arange(pairs, dtype=x.dtype))
    angles = (positions[:, None] * frequencies)[:, None]
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1)


def scale(x):
    return x * 1.5 + 0.25


def set_front(x, part):
    return torch.cat([part, x[:, -3:]], 1)


def ssm_conv(x, taps):
    steps = x.shape[-1] - 3
    return sum(x[..., n : n + steps] * taps[:, n, None] for n in range(4)).transpose(1, 2)


def swiglu(a, b):
    return F.silu(a) * b


def timestep_embedding(steps):
    angles = steps[:, None] * torch.exp(-math.log(10000) / 16 * torch.arange(16, dtype=steps.dtype))
    return torch.cat([angles.cos(), angles.sin()], 1)
