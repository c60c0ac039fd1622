"""Dividing units among shards."""

import heapq
import itertools
from bisect import bisect_left
from collections.abc import Mapping

Shares = tuple[tuple[str, ...], ...]

# Whole microseconds add up to the same sum in any order and on any machine.
_Load = tuple[int, str]
_Bundle = tuple[int, tuple[_Load, ...]]

_CLOSE_ENOUGH = 1.001
_MOST_STEPS = 200_000
"""Evening out ends after looking at this many exchanges: a count, since a clock would differ by machine."""
_FEW_UNITS = 24
"""A shard with no more than these has too few single units to choose from, so it trades pairs too."""


def split(seconds: Mapping[str, float], shards: int) -> Shares:
    """Each unit in exactly one shard: longest first into the lightest shard, and then evened out.

    There are fewer shards than asked where there are fewer units, so none is empty. Ties go by the number
    of units and then by name, so the order of `seconds` never matters.
    """
    loads = [(round(time * 1e6), unit) for unit, time in seconds.items()]
    shares: list[list[_Load]] = [[] for _ in range(min(shards, len(loads)))]
    lightest = [(0, 0, index) for index in range(len(shares))]
    for load in sorted(loads, key=lambda load: (-load[0], load[1])):
        total, count, index = lightest[0]
        shares[index].append(load)
        heapq.heapreplace(lightest, (total + load[0], count + 1, index))
    if len({time for time, _ in loads}) > 1:
        _even_out(shares, max(loads)[0])
    return tuple(tuple(sorted(unit for _, unit in share)) for share in shares)


def _even_out(shares: list[list[_Load]], longest_unit: int) -> None:
    """Trades units between the longest shard and a lighter one, for as long as that shortens it."""
    totals = [sum(time for time, _ in share) for share in shares]
    goal = max(sum(totals) / len(totals), longest_unit) * _CLOSE_ENOUGH
    steps = 0
    while steps < _MOST_STEPS and max(totals) > goal:
        *others, longest = sorted(range(len(shares)), key=totals.__getitem__)
        offers = _bundles(shares[longest])
        for other in others:
            returns = [(0, ()), *_bundles(shares[other])]
            steps += len(offers) + len(returns)
            if trade := _best_trade(offers, returns, totals[longest] - totals[other]):
                break
        else:
            return
        for (time, loads), source, target in ((trade[0], longest, other), (trade[1], other, longest)):
            shares[source] = [load for load in shares[source] if load not in loads]
            shares[target] += loads
            totals[source] -= time
            totals[target] += time
        steps += len(shares)


def _bundles(share: list[_Load]) -> list[_Bundle]:
    sizes = (1, 2) if len(share) <= _FEW_UNITS else (1,)
    groups = (group for size in sizes for group in itertools.combinations(sorted(share), size))
    return sorted((sum(time for time, _ in group), group) for group in groups)


def _best_trade(offers: list[_Bundle], returns: list[_Bundle], gap: int) -> tuple[_Bundle, _Bundle] | None:
    """The trade that moves nearest to half the gap. One that moves none or all of it is no gain."""
    times = [time for time, _ in returns]
    best, least_gap = None, gap
    for offer in offers:
        near = bisect_left(times, offer[0] - gap // 2)
        for returned in returns[max(near - 1, 0) : near + 1]:
            if (left := abs(gap - 2 * (offer[0] - returned[0]))) < least_gap:
                best, least_gap = (offer, returned), left
    return best
