"""The parts that fused ops share, each as PyTorch has it and as a kernel might."""

import numpy as np
import torch
import torch.nn.functional as F


class Eager:
    """What a reference uses."""

    sum = staticmethod(lambda x: x.sum(-1, keepdim=True))
    mean = staticmethod(lambda x: x.mean(-1, keepdim=True))
    matmul = staticmethod(torch.matmul)
    softmax = staticmethod(lambda x: x.softmax(-1))
    logsumexp = staticmethod(lambda x: x.logsumexp(-1, keepdim=True))
    normalized = staticmethod(lambda x, eps: F.layer_norm(x, x.shape[-1:], eps=eps))
    silu = staticmethod(F.silu)


class InOrder:
    """One thread a row: it adds term by term, from the last."""

    def sum(self, x):
        totals = np.add.accumulate(x.float().flip(-1).numpy(), -1)
        return torch.from_numpy(totals[..., -1:].copy()).to(x.dtype)

    def mean(self, x):
        return (self.sum(x.float()) * (1 / x.shape[-1])).to(x.dtype)

    def matmul(self, a, b):
        return self.sum(a.float().unsqueeze(-2) * b.float().mT.unsqueeze(-3)).squeeze(-1).to(a.dtype)

    def running(self, x):
        """The maximum, and the sum of the exponentials below it."""
        most = x.amax(-1, keepdim=True)
        return most, self.sum((x - most).exp())

    def softmax(self, x):
        most, total = self.running(x.float())
        return (torch.exp2((x.float() - most) * 1.4426950408889634) * (1 / total)).to(x.dtype)

    def logsumexp(self, x):
        most, total = self.running(x.float())
        return (most + total.log()).to(x.dtype)

    def normalized(self, x, eps):
        centred = x.float() - self.mean(x.float())
        return (centred / (self.mean(centred * centred) + eps).sqrt()).to(x.dtype)

    def silu(self, x):
        return (x.float() / (1 + (-x.float()).exp())).to(x.dtype)


class Online(InOrder):
    """In tiles, with the softmax rescaled as its maximum grows."""

    def sum(self, x):
        tiles = F.pad(x.float(), (0, -x.shape[-1] % 32)).unflatten(-1, (-1, 32))
        return super().sum(tiles.sum(-1)).to(x.dtype)

    def running(self, x):
        most, total = torch.full_like(x[..., :1], -1e30), 0
        for tile in x.split(max(16, x.shape[-1] // 16), -1):
            before, most = most, torch.maximum(most, tile.amax(-1, keepdim=True))
            total = total * (before - most).exp() + (tile - most).exp().sum(-1, keepdim=True)
        return most, total
