"""The number of a shard."""

import re
from dataclasses import dataclass

from ciflow.core.errors import BadInput
from ciflow.core.names import quoted

MAX_SHARDS = 20_000
"""The limit for one plan, over all its flows."""


@dataclass(frozen=True, order=True)
class Shard:
    """Shard `index` of `count`, counted from 1."""

    index: int
    count: int

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise BadInput(
                f"{quoted(text)} is not a shard number", "write I/N for shard I of N, from 1, such as 2/4"
            )
        if int(match[2]) > MAX_SHARDS:
            raise BadInput(f"{quoted(text)} is past the limit of {MAX_SHARDS:,} shards", "use fewer shards")
        return cls(int(match[1]), int(match[2]))
