"""Why a result is wrong, as data. The words are made from it when it is shown."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from ciflow.core.diagnosis.causes import LikelyCause
from ciflow.core.diagnosis.changes import PassingChange
from ciflow.core.diagnosis.elements import WrongElements

_KEY = "diagnosis"


class Statement(NamedTuple):
    """One line of a diagnosis. Its label is "where", "cause", "passes" or "when"."""

    label: str
    text: str

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    where: WrongElements | None = None
    cause: LikelyCause | None = None
    passes: tuple[PassingChange, ...] = ()
    """Each of these changes is enough."""

    def statements(self) -> list[Statement]:
        parts = {"where": self.where, "cause": self.cause, "passes": "; or ".join(map(str, self.passes))}
        return [Statement(label, str(part)) for label, part in parts.items() if part and str(part)]

    def added_to(self, detail: Mapping[str, Any] | None) -> dict[str, Any]:
        """The `detail` of a result, with this diagnosis as JSON."""
        return {**(detail or {}), _KEY: _adapter().dump_python(self, mode="json", exclude_defaults=True)}

    @classmethod
    def in_detail(cls, detail: Mapping[str, Any] | None) -> "Diagnosis":
        """It is empty if there is none, or one that this version cannot read: the verdict stands without."""
        if not detail or _KEY not in detail:
            return cls()
        try:
            found: Diagnosis = _adapter().validate_python(detail[_KEY])
        except ValueError:
            return cls()
        return found


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter  # a run in which nothing fails need not build it

    return TypeAdapter(Diagnosis)
