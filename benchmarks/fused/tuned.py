"""The fused ops on which the derived bound was developed.

With its defaults each is the reference. `style` gives other right kernels, and `fault` two wrong ones.
"""

import torch
import torch.nn.functional as F
from styles import Eager

ROW = "*batch width"


def swiglu(a, b, style=Eager, fault=0):
    return (a * (1.702 * a).sigmoid() if fault == 1 else style.silu(a.clamp(max=7) if fault else a)) * b


def geglu(x, style=Eager, fault=0):
    a, b = x.chunk(2, -1)[:: -1 if fault == 2 else 1]
    return F.gelu(a, approximate="none" if fault == 1 else "tanh") * b


def add_rms_norm(x, residual, weight, eps, style=Eager, fault=0):
    total = x + residual
    square = style.mean((x if fault == 2 else total).float().square())
    scale = 1 / (square.sqrt() + eps) if fault == 1 else (square + eps).rsqrt()
    return (total.float() * scale).to(x.dtype) * weight, total


def add_layer_norm(x, residual, weight, bias, style=Eager, fault=0):
    h = x + residual
    if fault:
        variance = h.var(-1, keepdim=True) if fault == 1 else style.mean(h * h) - style.mean(h) ** 2
        return (h - style.mean(h)) * (variance + 1e-5).rsqrt() * weight + bias
    return style.normalized(h, 1e-5) * weight + bias


def linear_cross_entropy(x, weight, target, style=Eager, fault=0):
    logits = style.matmul(x, weight.T).float()
    total = logits.exp().sum(-1, keepdim=True).log() if fault == 1 else style.logsumexp(logits)
    return (total - logits.gather(-1, target[:, None])).sum() / (len(x) + (fault == 2))


def rope(x, position, style=Eager, fault=0):
    half = x.shape[-1] // 2
    angles = position[:, None] * 10000.0 ** (-torch.arange(half) / (half + (fault == 1)))
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype) * (-1 if fault == 2 else 1)
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def causal_attention(q, k, v, style=Eager, fault=0):
    scores = style.matmul(q.float(), k.float().T) / (q.shape[-1] + (fault == 1)) ** 0.5
    hidden = torch.ones_like(scores, dtype=torch.bool).triu(1 + (fault == 2))
    return style.matmul(style.softmax(scores.masked_fill(hidden, -torch.inf)).to(v.dtype), v)


def softcap_softmax(x, cap, style=Eager, fault=0):
    capped = x.clamp(-cap, cap) if fault == 1 else cap * (x / cap).tanh()
    return style.softmax(capped.half().to(x.dtype) if fault == 2 else capped)


def router(logits, style=Eager, fault=0):
    weights, experts = style.softmax(logits.float()).topk(2)
    total = 1 if fault == 1 else style.sum(weights) + 1e-3 * (fault == 2)
    return (weights / total).to(logits.dtype), experts[..., 0]


def kl_divergence(student, teacher, style=Eager, fault=0):
    log_q, log_p = (x.float() - style.logsumexp(x.float()) for x in (student, teacher))
    terms = (log_q if fault == 1 else log_p).exp() * (log_p - log_q)
    return style.sum(terms[..., :256] if fault == 2 else terms)


INPUTS = {
    swiglu: {"a": ROW, "b": ROW},
    geglu: {"x": "*batch 2*width"},
    add_rms_norm: {"x": ROW, "residual": ROW, "weight": "width"},
    add_layer_norm: {"x": ROW, "residual": ROW, "weight": "width", "bias": "width"},
    linear_cross_entropy: {
        "x": "rows width",
        "weight": "classes width",
        "target": {"shape": "rows", "dtype": "i32", "range": [0, "classes"]},
    },
    rope: {"x": "*batch seq 2*half", "position": {"shape": "seq", "dtype": "i32", "range": [0, 4096]}},
    causal_attention: {"q": "seq width", "k": "seq width", "v": "seq width"},
    softcap_softmax: {"x": ROW},
    router: {"logits": "*batch experts+1"},
    kl_divergence: {"student": ROW, "teacher": ROW},
}
ATTRS = {add_rms_norm: {"eps": [1e-6, 1e-5]}, softcap_softmax: {"cap": [30.0, 50.0]}}
