"""An adapter whose kernels are right, and compute as GPUs do. Any failure is a false alarm.

ciflow fuzz --backend torch --library benchmarks/like_hardware.py --no-nonfinite --dtype f32,f16,bf16 ...

With IN_HALVES=1 they compute in f16: add --dtype f16 --arithmetic f16. docs/benchmarks.md has whole commands.
"""

import math
import os
import zlib

import numpy as np
import torch

TYPE = np.float16 if os.environ.get("IN_HALVES") else np.float32
EPS, TINY = float(np.finfo(TYPE).eps), float(np.finfo(TYPE).tiny)


def rounded(x):
    """Values are held in float64, and each step rounds its result and flushes it to zero."""
    x = np.asarray(x).astype(TYPE).astype(np.float64)
    return x * (np.abs(x) >= TINY)


def within(ulps, x):
    """Off by a hash of the value, and by at most `ulps` once it is rounded."""
    x = np.asarray(x, np.float64)
    noise = (x.view(np.int64) >> 29) * 2654435761 % 2001 / 1000 - 1
    return rounded(
        x + np.where(np.isfinite(x), noise * (ulps - 0.5) * np.ldexp(EPS, np.frexp(x)[1] - 1) * (x != 0), 0)
    )


def reciprocal(x):
    return within(2, 1 / x)


def rsqrt(x):
    return within(2, x**-0.5)


def divide(a, b):
    """As hardware does, it scales a divisor whose reciprocal would be flushed."""
    scale = np.where(np.abs(b) > 0.25 / TINY, 1 / 16, 1)
    return rounded(a * reciprocal(b * scale) * scale)


def exp(x):
    return within(2, np.exp2(rounded(x * rounded(math.log2(math.e)))))


def log(x):
    return rounded(within(2, np.log2(x)) * rounded(math.log(2)))


def sigmoid(x):
    low = exp(-np.abs(x))
    return divide(np.where(x < 0, low, 1), rounded(1 + low))


def add(a, b):
    return (rounded(a[0] + b[0]),)


def fold(merge, state, lanes):
    """Along the last dimension: each lane takes its share in order, and a tree joins the lanes."""
    length = state[0].shape[-1]
    kept = [part[..., :lanes].copy() for part in state]
    for start in range(lanes, length, lanes):
        width = min(lanes, length - start)
        merged = merge(
            [part[..., :width] for part in kept], [part[..., start : start + width] for part in state]
        )
        for part, new in zip(kept, merged, strict=True):
            part[..., :width] = new
    count = min(lanes, length)
    while count > 1:
        half, count = count // 2, count - count // 2
        merged = merge(
            [part[..., :half] for part in kept], [part[..., count : count + half] for part in kept]
        )
        for part, new in zip(kept, merged, strict=True):
            part[..., :half] = new
    return [part[..., :1] for part in kept]


def lanes_for(x):
    """One thread for a short row, a subgroup, a workgroup, or a whole tree."""
    options = (1 if x.shape[-1] < 200 else 16, 32, 256, 1 << 20)
    return options[zlib.crc32(str(x.shape).encode()) % 4]


def total(x):
    """The terms are not rounded before they are added, so that products make fused multiply-adds."""
    return rounded(fold(add, [x], lanes_for(x))[0])


def online(a, b):
    top = np.maximum(a[0], b[0])
    left, right = (np.where(one[0] == top, 1, exp(rounded(one[0] - top))) for one in (a, b))
    return top, rounded(a[1] * left + rounded(b[1] * right))


def top_and_sum(x):
    return fold(online, [x, np.ones_like(x)], lanes_for(x))


def welford(a, b):
    """The mean, the mean of the squared deviations, and the count, which is an integer."""
    gap, share = rounded(b[0] - a[0]), rounded(b[2] / (a[2] + b[2]))
    between = rounded(rounded(gap * share) * rounded(gap * rounded(1 - share)))
    spread = rounded(a[1] + rounded(b[1] - a[1]) * share)
    return rounded(a[0] + gap * share), rounded(spread + between), a[2] + b[2]


def moments(x):
    return fold(welford, [x, np.zeros_like(x), np.ones_like(x)], lanes_for(x))[:2]


def variance(x, correction):
    return rounded(moments(x)[1] * rounded(x.shape[-1] / (x.shape[-1] - correction)))


def scan(x):
    step = 1
    while step < x.shape[-1]:
        x, step = np.concatenate([x[..., :step], rounded(x[..., step:] + x[..., :-step])], -1), 2 * step
    return x


def softmax(x):
    top, sums = top_and_sum(x)
    return divide(exp(rounded(x - top)), sums)


def log_softmax(x):
    top, sums = top_and_sum(x)
    return rounded(rounded(x - top) - log(sums))


def logsumexp(x):
    top, sums = top_and_sum(x)
    return rounded(top + log(sums))


def along(function):
    def kernel(x, dim, keepdim=None, **attrs):
        axes = list(range(x.ndim)) if dim is None else [axis % x.ndim for axis in np.atleast_1d(dim)]
        moved = np.moveaxis(x, axes, range(-len(axes), 0))
        y = function(moved.reshape(*moved.shape[: -len(axes)], -1), **attrs)
        if keepdim is None:
            return np.moveaxis(y, -1, dim)
        return np.expand_dims(y[..., 0], tuple(axes)) if keepdim else y[..., 0]

    return kernel


def norm(x, *affine, normalized_shape, eps, centres):
    rows = x.reshape(-1, math.prod(normalized_shape))
    mean, spread = moments(rows) if centres else (0, divide(total(rows * rows), rounded(rows.shape[1])))
    y = rounded(rounded(rows - mean) * rsqrt(rounded(spread + (2.0**-23 if eps is None else eps))))
    weight, bias = (*affine, *(1, 0)[len(affine) :])
    return rounded(y.reshape(x.shape) * weight + bias)


def matmul(a, b):
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    y = total(left[..., :, None, :] * right.swapaxes(-1, -2)[..., None, :, :])[..., 0]
    return y.reshape((np.zeros(a.shape) @ np.zeros(b.shape)).shape)


def attention(query, key, value, mask=0, *, dropout_p, is_causal, scale, enable_gqa):
    key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = rounded(matmul(query, key.swapaxes(-1, -2)) * rounded(scale or query.shape[-1] ** -0.5) + mask)
    scores = np.where(np.tri(*scores.shape[-2:]), scores, -np.inf) if is_causal else scores
    return matmul(softmax(scores), value)


KERNELS = {
    "add": lambda a, b, alpha: rounded(a + alpha * b),
    "mul": lambda a, b: rounded(a * b),
    "div": lambda a, b, rounding_mode: divide(a, b),
    "reciprocal": lambda x: divide(1, x),
    "rsqrt": rsqrt,
    "sqrt": lambda x: np.where(x == 0, 0, rounded(x * rsqrt(x))),
    "exp": exp,
    "log": log,
    "sigmoid": sigmoid,
    "silu": lambda x: rounded(x * sigmoid(x)),
    "sum": along(total),
    "cumsum": along(scan),
    "softmax": along(softmax),
    "log_softmax": along(log_softmax),
    "logsumexp": along(logsumexp),
    "matmul": matmul,
    "linear": lambda x, weight, bias=0: rounded(matmul(x, weight.T) + bias),
    "scaled_dot_product_attention": attention,
}
# In f16 their sums would overflow, which is a fault.
WIDE_KERNELS = {
    "mean": along(lambda x: divide(total(x), x.shape[-1])),
    "var": along(variance),
    "std": along(lambda x, correction: rounded(np.sqrt(variance(x, correction)))),
    "layer_norm": lambda *inputs, **attrs: norm(*inputs, **attrs, centres=True),
    "rms_norm": lambda *inputs, **attrs: norm(*inputs, **attrs, centres=False),
}
KERNELS |= WIDE_KERNELS if TYPE is np.float32 else {}


def supports(call):
    has_rows = all(x.numel() for x in call.inputs) and (call.inputs[0].ndim or "dim" not in call.attrs)
    return bool(has_rows) and call.op in KERNELS and not call.attrs.get("rounding_mode")


def run(call):
    inputs = [x.double().log() if x.dtype is torch.bool else x.double() for x in call.inputs]
    with np.errstate(all="ignore"):
        y = KERNELS[call.op](*(x.numpy() for x in inputs), **call.attrs)
    return torch.tensor(np.array(y)).to(call.inputs[0].dtype)
