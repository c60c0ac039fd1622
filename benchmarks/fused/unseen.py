"""Fused ops that were written once the method was fixed, in the form of tuned.py."""

import torch
import torch.nn.functional as F
from styles import Eager

ROW = "*batch width"
TARGET = {"shape": "rows", "dtype": "i32", "range": [0, "classes"]}
SHARE = {"shape": "rows width", "range": [0, 1]}


def clamped_swiglu(gate, up, style=Eager, fault=0):
    gate, up = gate.clamp(-7 if fault == 1 else None, 7), up.clamp(-7, 7)
    return gate * (1.702 * gate).sigmoid() * (up + (fault != 2))


def gated_rms_norm(x, gate, weight, style=Eager, fault=0):
    h = x.float() * (1 if fault == 1 else style.silu(gate.float()))
    normed = h * (style.mean(h * h) + (1e-6 if fault == 2 else 1e-5)).rsqrt()
    return (normed * (style.silu(gate.float()) if fault == 1 else 1) * (1 + weight.float())).to(x.dtype)


def modulated_layer_norm(x, scale, shift, style=Eager, fault=0):
    normed = style.normalized(x, 1e-5 if fault == 1 else 1e-6)
    return (normed + shift) * (1 + scale) if fault == 2 else normed * (1 + scale) + shift


def gated_mlp(x, gate, up, down, style=Eager, fault=0):
    a, b = style.matmul(x, gate.T), style.matmul(x, up.T)
    hidden = (a * F.hardsigmoid(a) if fault == 1 else style.silu(a)) * b
    return style.matmul(hidden.bfloat16().to(x.dtype) if fault == 2 else hidden, down)


def smoothed_cross_entropy(logits, target, style=Eager, fault=0):
    x = logits.float()
    total, mean = style.logsumexp(x), style.sum(x) / (x.shape[-1] + (fault == 1))
    loss = total - 0.9 * x.gather(-1, target[:, None]) - 0.1 * mean
    return loss + 1e-4 * (total if fault == 2 else total * total), total


def jensen_shannon(student, teacher, style=Eager, fault=0):
    log_q, log_p = (x.float() - style.logsumexp(x.float()) for x in (student, teacher))
    log_m = (log_p + log_q) / 2 if fault == 1 else torch.logaddexp(log_p, log_q) - 0.6931471805599453
    terms = log_p.exp() * (log_p - log_m) + log_q.exp() * (log_q - log_m)
    return style.sum(terms[..., :1024] if fault == 2 else terms) / 2


def decode_with_sink(q, k, v, sink, style=Eager, fault=0):
    scores = style.matmul(q.float(), k.float().T) * q.shape[-1] ** -0.5
    extra = sink.float()[:, None] * (q.shape[-1] ** -0.5 if fault == 1 else 1)
    shares = style.softmax(torch.cat([scores, extra], -1))
    return style.matmul((shares[:, 1:] if fault == 2 else shares[:, :-1]).to(v.dtype), v)


def dynamic_quantize(x, style=Eager, fault=0):
    scale = (x if fault == 1 else x.abs()).amax(-1, keepdim=True).float().clamp(min=1e-10) / 127
    levels = x.float() / scale
    return (levels.trunc() if fault == 2 else levels.round()).clamp(-127, 127).to(torch.int32), scale


def adamw_step(weight, gradient, first, second, style=Eager, fault=0):
    w, g = weight.float(), gradient.float()
    m, v = 0.9 * first.float() + 0.1 * g, 0.999 * second.float() + 0.001 * g * g
    root = (v / 0.01 + 1e-3).sqrt() if fault == 1 else (v / 0.01).sqrt() + 1e-3
    return (w * (1 if fault == 2 else 1 - 1e-3) - 0.01 * m / 0.65 / root).to(weight.dtype), m, v


def preference_loss(chosen, rejected, mask, style=Eager, fault=0):
    margin = style.sum((chosen.float() - rejected.float()) * (1 if fault == 1 else mask)) * 0.1
    return -(margin.sigmoid().log() if fault == 2 else F.logsigmoid(margin))


INPUTS = {
    clamped_swiglu: {"gate": ROW, "up": ROW},
    gated_rms_norm: {"x": ROW, "gate": ROW, "weight": "width"},
    modulated_layer_norm: {"x": ROW, "scale": "width", "shift": "width"},
    gated_mlp: {"x": "rows width", "gate": "inner width", "up": "inner width", "down": "inner out"},
    smoothed_cross_entropy: {"logits": "rows classes", "target": TARGET},
    jensen_shannon: {"student": ROW, "teacher": ROW},
    decode_with_sink: {"q": "heads width", "k": "keys width", "v": "keys width", "sink": "heads"},
    dynamic_quantize: {"x": ROW},
    adamw_step: {"weight": "rows width", "gradient": "rows width", "first": "rows width", "second": SHARE},
    preference_loss: {"chosen": ROW, "rejected": ROW, "mask": {"shape": ROW, "dtype": "bool"}},
}
ATTRS = {}
