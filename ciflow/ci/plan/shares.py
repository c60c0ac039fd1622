"""How many shards a job gets, and what each one runs."""

import hashlib
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ciflow.ci.matrix.suite import Sharding, Suite
from ciflow.ci.plan.estimates import estimated
from ciflow.ci.plan.sharding import split
from ciflow.core.ids import Unit
from ciflow.core.shards import MAX_SHARDS
from ciflow.core.timings import WHOLE_COMMAND, JobTimings

_FEWEST_CASES = 4
"""In a slice of a unit. A shard must show that its check could have failed, and not every case can."""
_SLICES_PER_SHARD = 200
"""Slices this fine can fill a shard to within half a percent."""


class UnitPart(str):
    """A unit, or its slices `first` to `last` (counted from 1) if it is too long for one shard.

    It is a string, like an id, because plans print it and their digests contain it.
    """

    unit: Unit
    first: int
    last: int
    slices: int

    @classmethod
    def of(cls, unit: Unit, first: int = 1, last: int = 1, slices: int = 1) -> "UnitPart":
        if (first, last) == (1, slices):
            part = cls(unit)
        elif first == last:
            part = cls(f"{unit} (part {first} of {slices})")
        else:
            part = cls(f"{unit} (parts {first}-{last} of {slices})")
        part.unit, part.first, part.last, part.slices = unit, first, last, slices
        return part

    @property
    def is_whole(self) -> bool:
        return (self.first, self.last) == (1, self.slices)

    def select(self, cases: Iterable[str]) -> set[str]:
        """Its own among the ids of all of the unit's cases, even if their number has changed since timing.

        They are shuffled first, since neighbours tend to be alike in size.
        """
        ids = sorted(cases, key=lambda case: hashlib.sha256(case.encode()).digest())
        return set(ids[len(ids) * (self.first - 1) // self.slices : len(ids) * self.last // self.slices])


ShardUnits = tuple[UnitPart, ...] | None
"""What one shard runs. None if that is only known once its tests are collected."""


def shares_of(
    suite: Suite, units: Sequence[Unit] | None, shards: int, recorded: JobTimings
) -> tuple[ShardUnits, ...]:
    if units is None:
        return (None,) * shards
    return split_by_case(estimated(units, recorded), _most_slices(suite, recorded), shards)


def split_by_case(
    seconds: Mapping[str, float], most_slices: Mapping[str, int], shards: int
) -> tuple[tuple[UnitPart, ...], ...]:
    """Like `split`, but first slices each unit that is longer than a shard should be."""
    ideal = math.fsum(seconds.values()) / shards
    pieces: dict[str, float] = {}
    owners: dict[str, str] = {}
    slices: dict[str, int] = {}
    for unit, time in seconds.items():
        wanted = math.ceil(time / ideal * _SLICES_PER_SHARD) if time > ideal > 0 else 1
        slices[unit] = min(wanted, most_slices.get(unit, 1))
        for index in range(slices[unit]):
            piece = f"{unit}\0{index}"
            pieces[piece], owners[piece] = time / slices[unit], unit
    assigned: Counter[str] = Counter()
    shares = []
    for share in split(pieces, shards):
        parts = []
        for unit, count in Counter(owners[piece] for piece in share).items():
            parts.append(UnitPart.of(Unit(unit), assigned[unit] + 1, assigned[unit] + count, slices[unit]))
            assigned[unit] += count
        shares.append(tuple(sorted(parts)))
    return tuple(shares)


def seconds_of(share: Iterable[UnitPart], seconds: Mapping[str, float]) -> float:
    return math.fsum(seconds[part.unit] * (part.last - part.first + 1) / part.slices for part in share)


def shard_count(suite: Suite, units: Sequence[str] | None, recorded: JobTimings) -> int:
    """For "auto", the fewest shards that meet `shard_minutes`, or come as near to it as any number can."""
    if suite.shards != "auto":
        return suite.shards
    budget = suite.shard_minutes * 60
    if suite.sharding is Sharding.BY_COMMAND:
        whole = recorded.get(WHOLE_COMMAND)
        if whole is None:
            return 1
        wanted = _lower_bound(whole.seconds, budget)
        return min(wanted, whole.cases) if suite.lists_its_tests else wanted
    recorded = suite.grouped_timings(recorded)
    seconds = estimated(recorded if units is None else units, recorded)
    return _fewest_shards(seconds, {} if units is None else _most_slices(suite, recorded), budget)


def longest_piece(suite: Suite, units: Sequence[str] | None, recorded: JobTimings) -> tuple[float, str]:
    """The seconds that no number of shards can get below, and the unit that takes them."""
    if suite.sharding is Sharding.BY_COMMAND:
        whole = recorded.get(WHOLE_COMMAND)
        per_test = whole.seconds / whole.cases if whole and suite.lists_its_tests else 0.0
        return per_test, WHOLE_COMMAND
    recorded = suite.grouped_timings(recorded)
    slices = {} if units is None else _most_slices(suite, recorded)
    timed = recorded.keys() if units is None else recorded.keys() & units
    return max(((recorded[unit].seconds / slices.get(unit, 1), unit) for unit in timed), default=(0.0, ""))


def _most_slices(suite: Suite, recorded: JobTimings) -> dict[str, int]:
    if suite.sharding is not Sharding.BY_CASE:
        return {}
    return {unit: max(1, timing.cases // _FEWEST_CASES) for unit, timing in recorded.items()}


def _lower_bound(seconds: float, budget: float) -> int:
    """The shards that are needed at the least, capped at one more than the limit."""
    return max(1, math.ceil(min(seconds / budget, MAX_SHARDS + 1)))


def _fewest_shards(seconds: Mapping[str, float], slices: Mapping[str, int], budget: float) -> int:
    pieces = [(time / slices.get(unit, 1), slices.get(unit, 1)) for unit, time in seconds.items()]
    # A piece over the budget takes a shard to itself, and is no reason for the others to run long.
    overlong = sum(count for time, count in pieces if time > budget)
    rest = {unit: time for unit, time in seconds.items() if time / slices.get(unit, 1) <= budget}
    if not rest:
        return max(1, min(overlong, MAX_SHARDS + 1))

    def fits(shards: int) -> bool:
        shares = split_by_case(rest, slices, shards)
        return shards > MAX_SHARDS or max(seconds_of(share, rest) for share in shares) <= budget * (1 + 1e-9)

    least = _lower_bound(math.fsum(rest.values()), budget)
    if least <= MAX_SHARDS:
        most, step = least, 1
        while not fits(most):
            least, most, step = most + 1, most + step, step * 2
        least += bisect_left(range(least, most), True, key=fits)
    return min(overlong + least, MAX_SHARDS + 1)
