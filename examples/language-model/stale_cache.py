"""An adapter that plants a fault: each step of generation writes its value over the last one in the cache.

A pass over a whole text never reads the cache back, so the perplexity does not move.
"""

from transformers.cache_utils import DynamicLayer


def setup():
    update = DynamicLayer.update

    def off_by_one(self, keys, values, *args, **kwargs):
        if self.get_seq_length():
            self.values[..., -1:, :] = values
        return update(self, keys, values, *args, **kwargs)

    DynamicLayer.update = off_by_one
