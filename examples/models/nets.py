"""A small CNN and a small transformer, both for 8 x 8 images of digits."""

import torch
from torch import nn


class Cnn(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.first = nn.Conv2d(1, width, 3, padding=1)
        self.norm = nn.BatchNorm2d(width)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.head = nn.Linear(width * 4 * 4, 10)

    def forward(self, images):
        x = self.norm(self.first(images)).relu()
        x = nn.functional.max_pool2d(self.second(x).relu(), 2)
        return self.head(x.flatten(1))


class Transformer(nn.Module):
    """Each row of pixels is a token."""

    def __init__(self, width=64, depth=4):
        super().__init__()
        self.embed = nn.Linear(8, width)
        self.positions = nn.Parameter(0.5 * torch.randn(8, width))
        self.blocks = nn.Sequential(*(_block(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 10)

    def forward(self, images):
        x = self.blocks(self.embed(images[:, 0]) + self.positions)
        return self.head(self.norm(x).mean(1))


def _block(width):
    return nn.TransformerEncoderLayer(width, 4, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True)
