"""Named choices. Each is a whole number from 0, and lower is simpler, so a record of them can be shrunk."""

import hashlib
import itertools
import struct
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TypeVar

from numpy.random import RandomState  # the one generator whose streams numpy promises never to change

from ciflow.kernels.numerics.tensors import Doubles

_TABLE = 1 << 18
_WORDS, _PER_WORD = struct.Struct("<16I"), 2.0**-32


class Randomness:
    """The random numbers of one case, from its id.

    Seeding a generator would take a third of a case's time. So single numbers come from a hash of the id,
    and arrays are slices of two fixed tables, which the distributions then scale and shift.
    """

    def __init__(self, text: str) -> None:
        self.fraction = _fractions(text.encode()).__next__
        """From 0 to below 1."""

    def uniform(self, n: int) -> Doubles:
        """From 0 to below 1. The array must not be changed."""
        return self._slice(_tables()[0], n) if n <= _TABLE // 8 else self._generator().random_sample(n)

    def normal(self, n: int) -> Doubles:
        """The array must not be changed."""
        return self._slice(_tables()[1], n) if n <= _TABLE // 8 else self._generator().standard_normal(n)

    def _slice(self, table: Doubles, n: int) -> Doubles:
        start = int(self.fraction() * (_TABLE - n))
        return table[start : start + n]

    def _generator(self) -> RandomState:
        return RandomState(int(self.fraction() * 2**32))


def _fractions(seed: bytes) -> Iterator[float]:
    blocks = (hashlib.blake2b(b"%d %b" % (block, seed)).digest() for block in itertools.count())
    return map(_PER_WORD.__mul__, itertools.chain.from_iterable(map(_WORDS.unpack, blocks)))


@cache
def _tables() -> tuple[Doubles, Doubles]:
    rng = RandomState(0)
    tables = rng.random_sample(_TABLE), rng.standard_normal(_TABLE)
    for table in tables:
        table.flags.writeable = False
    return tables


OptionValue = TypeVar("OptionValue")

_FEW = 8


class Choices:
    """Replays a record of choices. A missing one is 0, and one that is too large is clamped."""

    def __init__(self, record: Mapping[str, int] | None = None) -> None:
        self._record = record or {}
        self.chosen: dict[str, int] = {}

    def up_to(self, name: str, most: int) -> int:
        self.chosen[name] = chosen = min(self._record.get(name, 0), most)
        return chosen

    def chance(self, name: str, share: float) -> bool:
        return self.up_to(name, 1) == 1

    def size(self, name: str, most: int) -> int:
        """From 1 to `most`, which only keeps the call small."""
        return self.between(name, 1, most)

    def part(self, name: str, most: int) -> int:
        """From 1 to `most`, above which the call would be invalid."""
        return self.size(name, most)

    def between(self, name: str, least: int, most: int) -> int:
        return least + self.up_to(name, max(0, most - least))

    def one_of(self, name: str, *options: OptionValue) -> OptionValue:
        return options[self.up_to(name, len(options) - 1)]


class RandomChoices(Choices):
    def __init__(self, rng: Randomness) -> None:
        super().__init__()
        self._next = rng.fraction

    def up_to(self, name: str, most: int) -> int:
        self.chosen[name] = chosen = int(self._next() * (most + 1))
        return chosen

    def chance(self, name: str, share: float) -> bool:
        self.chosen[name] = chosen = self._next() < share
        return chosen

    def size(self, name: str, most: int) -> int:
        """A few elements, or next to a power of two, where tails and tiles go wrong; or else any number."""
        kind, place = self._next(), self._next()
        if most <= _FEW or kind < 0.2:
            size = 1 + int(place * min(most, _FEW))
        elif kind < 0.5:
            size = min(most, (4 << int(place * (most.bit_length() - 2))) + int(self._next() * 3) - 1)
        else:
            size = 1 + int(place * most)
        self.chosen[name] = size - 1
        return size


class SimilarChoices(RandomChoices):
    """Repeats the sizes of a record and most of its other choices. The rest are random."""

    def __init__(self, rng: Randomness, record: Mapping[str, int]) -> None:
        super().__init__(rng)
        self._record = record

    def up_to(self, name: str, most: int) -> int:
        return Choices.up_to(self, name, most) if self._keeps(name) else super().up_to(name, most)

    def chance(self, name: str, share: float) -> bool:
        return Choices.up_to(self, name, 1) == 1 if self._keeps(name) else super().chance(name, share)

    def size(self, name: str, most: int) -> int:
        if name in self._record:
            return 1 + Choices.up_to(self, name, max(0, most - 1))
        return super().size(name, most)

    def _keeps(self, name: str) -> bool:
        return name in self._record and (name.startswith(("side", "odd")) or self._next() < 0.7)
