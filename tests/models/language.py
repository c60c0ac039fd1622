"""A small recurrent language model, whose cache is its state; and steps of generation, right and wrong."""

import torch
from torch import nn


class Counting(nn.Module):
    """It expects each token to be followed by the next number."""

    def __init__(self, remembers_length=False):
        super().__init__()
        self.embedding, self.rnn, self.head = (
            nn.Embedding(20, 8),
            nn.GRU(8, 8, batch_first=True),
            nn.Linear(8, 20),
        )
        self.remembers_length, self.first_length = remembers_length, None

    def scores(self, tokens, state):
        hidden, state = self.rnn(self.embedding(tokens), state)
        return self.head(hidden) + 5 * nn.functional.one_hot((tokens + 1) % 20, 20), state

    def forward(self, tokens, mask=None):
        assert mask is None or (mask.shape == tokens.shape and mask.all())
        self.first_length = self.first_length or tokens.shape[1]
        return self.scores(tokens, None)[0] / (self.first_length if self.remembers_length else 1)


class Tied(Counting):
    """Two tokens score alike but for 1e-9, which float32 cannot see."""

    def scores(self, tokens, state):
        scores, state = super().scores(tokens, state)
        scores[..., :2] = 50 + torch.tensor([0, 1e-9], dtype=scores.dtype)
        return scores, state


def step(model, tokens, cache):
    return model.scores(tokens, cache)


def forgetful(model, tokens, cache):
    return model.scores(tokens, None)


def cacheless(model, tokens, cache):
    return model.scores(tokens, cache)[0], None


def counts():
    return [list(range(start, start + length)) for start, length in ((0, 9), (8, 2), (9, 4), (3, 1), (11, 9))]
