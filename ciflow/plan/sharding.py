"""Dividing units among shards."""

import heapq
from collections.abc import Mapping


def split(seconds: Mapping[str, float], shards: int) -> tuple[tuple[str, ...], ...]:
    """Each unit in exactly one shard, longest first into the lightest shard.

    There are fewer shards than asked where there are fewer units, so none is empty. Ties go by the number
    of units and then by name, so the order of `seconds` never matters.
    """
    shares: list[list[str]] = [[] for _ in range(min(shards, len(seconds)))]
    lightest = [(0.0, 0, index) for index in range(len(shares))]
    for unit in sorted(seconds, key=lambda unit: (-seconds[unit], unit)):
        load, count, index = lightest[0]
        shares[index].append(unit)
        heapq.heapreplace(lightest, (load + seconds[unit], count + 1, index))
    return tuple(tuple(sorted(share)) for share in shares)
