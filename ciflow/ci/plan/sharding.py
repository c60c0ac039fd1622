"""Dividing units, or the tests that pytest collected, evenly among shards."""

import heapq
import itertools
import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence

from ciflow.ci.plan.estimates import estimated
from ciflow.core.digests import collection_digest
from ciflow.core.names import counted
from ciflow.core.shards import Shard
from ciflow.core.timings import Timings

# Whole microseconds add up to the same sum in any order and on any machine.
_Load = tuple[int, str]
_Bundle = tuple[int, tuple[_Load, ...]]

_BALANCED = 1.001
_MOST_SWAP_STEPS = 200_000
"""A count and not a time limit, so that every machine gets the same result."""
_FEW_UNITS = 24
"""A shard with no more than these has too few single units to choose from, so it swaps pairs too."""

_WORTH_REPACKING = 1.005
_LARGE_FRACTION = 0.1
"""A unit is large if it fills more than this share of a shard."""
_MOST_LARGE = 48
_MOST_PACKING_STEPS = 5_000


def split(seconds: Mapping[str, float], shards: int) -> tuple[tuple[str, ...], ...]:
    """Each unit in exactly one shard: longest first into the lightest shard, and then balanced by swaps.

    There are fewer shards than asked where there are fewer units, so none is empty. Ties go by the number
    of units and then by name, so the order of `seconds` never matters.
    """
    loads = sorted(((round(time * 1e6), unit) for unit, time in seconds.items()), key=lambda x: (-x[0], x[1]))
    shares = _assign_greedily(loads, [[] for _ in range(min(shards, len(loads)))])
    if len({time for time, _ in loads}) > 1:
        goal = max(_total(loads) / len(shares), loads[0][0])
        _balance(shares, goal)
        shares = _repack_large_units(shares, loads, goal)
    return tuple(tuple(sorted(unit for _, unit in share)) for share in shares)


def share_of(
    shard: Shard,
    timings: Timings,
    ids: Sequence[str],
    groups: Sequence[Sequence[str]],
    weightless: Collection[str] = (),
) -> tuple[list[str], list[str]]:
    """A shard's collected tests, and the lines to print. The tests of a group stay together."""
    wanted, lines = set(ids), []
    jobs = (timings.jobs[job] for job in sorted(timings.jobs))
    recorded = max(jobs, key=lambda units: len(wanted & units.keys()), default={})
    if timings.exists and wanted.isdisjoint(recorded):
        lines.append(f"warning: the timings file {timings.name} matches no collected test, so it is ignored")
    seconds = estimated(ids, recorded) | dict.fromkeys(weightless, 0.0)
    # A group is named by its least id, since a plugin may shuffle the tests differently in each shard.
    members = {min(group): group for group in groups}
    totals = {name: math.fsum(seconds[test] for test in group) for name, group in members.items()}
    shares = split(totals, shard.count)
    names = shares[shard.index - 1] if shard.index <= len(shares) else ()
    share = [test for name in names for test in members[name]]
    held = f"{len(share):,} of {counted(len(ids), 'test')}"
    return share, [*lines, f"ciflow: shard {shard} has {held} (collection {collection_digest(ids)})"]


def _total(loads: list[_Load]) -> int:
    return sum(time for time, _ in loads)


def _assign_greedily(loads: list[_Load], shares: list[list[_Load]]) -> list[list[_Load]]:
    lightest = sorted((_total(share), len(share), index) for index, share in enumerate(shares))
    for load in loads:
        total, count, index = lightest[0]
        shares[index].append(load)
        heapq.heapreplace(lightest, (total + load[0], count + 1, index))
    return shares


def _repack_large_units(shares: list[list[_Load]], loads: list[_Load], goal: float) -> list[list[_Load]]:
    """A few large units can be placed so that no swap between two shards helps. This repacks them."""
    large = [load for load in loads[:_MOST_LARGE] if load[0] > goal * _LARGE_FRACTION]
    tries = iter(range(_MOST_PACKING_STEPS))
    while (longest := max(map(_total, shares))) > goal * _WORTH_REPACKING and len(large) > len(shares):
        packed: list[list[_Load]] = [[] for _ in shares]
        if not _pack(large, packed, [int(longest / _WORTH_REPACKING)] * len(shares), tries):
            break
        _balance(_assign_greedily(loads[len(large) :], packed), goal)
        if max(map(_total, packed)) >= longest or not all(packed):
            break
        shares = packed
    return shares


def _pack(loads: list[_Load], shares: list[list[_Load]], free: list[int], tries: Iterator[int]) -> bool:
    """Depth first, the tightest fit first. False if they do not fit, or `tries` runs out."""
    if not loads:
        return True
    if next(tries, None) is None or sum(space for space in free if space >= loads[-1][0]) < _total(loads):
        return False
    for space in sorted({space for space in free if space >= loads[0][0]}):
        index = free.index(space)
        shares[index].append(loads[0])
        if _pack(loads[1:], shares, [*free[:index], space - loads[0][0], *free[index + 1 :]], tries):
            return True
        shares[index].pop()
    return False


def _balance(shares: list[list[_Load]], goal: float) -> None:
    """Swaps units between the longest shard and a lighter one, for as long as that shortens it."""
    totals = list(map(_total, shares))
    steps = 0
    while steps < _MOST_SWAP_STEPS and max(totals) > goal * _BALANCED:
        *others, longest = sorted(range(len(shares)), key=totals.__getitem__)
        outgoing = _bundles(shares[longest])
        for other in others:
            incoming = [(0, ()), *_bundles(shares[other])]
            steps += len(outgoing) + len(incoming)
            if swap := _best_swap(outgoing, incoming, totals[longest] - totals[other]):
                break
        else:
            return
        for (time, loads), source, target in ((swap[0], longest, other), (swap[1], other, longest)):
            shares[source] = [load for load in shares[source] if load not in loads]
            shares[target] += loads
            totals[source] -= time
            totals[target] += time
        steps += len(shares)


def _bundles(share: list[_Load]) -> list[_Bundle]:
    sizes = (1, 2) if len(share) <= _FEW_UNITS else (1,)
    groups = (group for size in sizes for group in itertools.combinations(sorted(share), size))
    return sorted((sum(time for time, _ in group), group) for group in groups)


def _best_swap(outgoing: list[_Bundle], incoming: list[_Bundle], gap: int) -> tuple[_Bundle, _Bundle] | None:
    """The swap that moves nearest to half the gap. One that moves none or all of it is no gain."""
    times = [time for time, _ in incoming]
    best, least_gap = None, gap
    for sent in outgoing:
        near = bisect_left(times, sent[0] - gap // 2)
        for received in incoming[max(near - 1, 0) : near + 1]:
            if (left := abs(gap - 2 * (sent[0] - received[0]))) < least_gap:
                best, least_gap = (sent, received), left
    return best
