"""Choices that are steered to a call of a wanted kind, and to the calls that differ from it in one thing."""

from collections.abc import Callable, Mapping, Sequence

from ciflow.inputs.choices import Choices, Item

SideLength = Callable[[str, int], int]
"""From a side's name and the most that would fit the room."""

_LEFT_ALONE = ("views", "twice", "odd", " long")


class Steered(Choices):
    """What `record` lacks is plain, and just past the least where the least would hide a fault."""

    def __init__(self, record: Mapping[str, int], length: SideLength) -> None:
        super().__init__(record)
        self._length = length
        self.sides: list[str] = []
        self.others: dict[str, Sequence[int]] = {}
        """For each choice but the sides, the other numbers that are worth a case."""

    def up_to(self, name: str, most: int) -> int:
        return self._chosen(name, 1, most, (most, 0))

    def chance(self, name: str, share: float) -> bool:
        return self._chosen(name, 0, 1, (1, 0)) == 1

    def one_of(self, name: str, *options: Item) -> Item:
        return options[self._chosen(name, 0, len(options) - 1, range(len(options)))]

    def size(self, name: str, most: int) -> int:
        self.sides.append(name)
        return self._record.get(name) or self._length(name, most)

    def part(self, name: str, most: int) -> int:
        return most - most // 3

    def _chosen(self, name: str, usual: int, most: int, others: Sequence[int]) -> int:
        self.made[name] = chosen = min(self._record.get(name, usual), most)
        if not name.endswith(_LEFT_ALONE):
            self.others[name] = [other for other in others if other != chosen]
        return chosen
