"""Changes to a failing call with which the kernel passes."""

from dataclasses import dataclass
from enum import StrEnum


class ChangeKind(StrEnum):
    CONTIGUOUS = "contiguous"
    SEPARATE = "separate-tensors"
    LEFT_OUT = "left-out"
    ATTRIBUTE = "attribute"
    FINITE = "finite"
    CENTRED = "centred"
    SCALED_DOWN = "scaled-down"
    SCALED_UP = "scaled-up"
    NONZERO = "nonzero"
    NONNEGATIVE = "nonnegative"
    DISTINCT = "distinct"
    SHORTER = "shorter"


_SENTENCES = {
    ChangeKind.CONTIGUOUS: "with {names} contiguous in place of {before}",
    ChangeKind.SEPARATE: "with a copy of {names} in place of the same tensor twice",
    ChangeKind.LEFT_OUT: "without {names}",
    ChangeKind.ATTRIBUTE: "with {names}={after} in place of {before}",
    ChangeKind.FINITE: "without the NaNs and infinities in {names}",
    ChangeKind.CENTRED: "with the mean of {names}, {before}, subtracted",
    ChangeKind.SCALED_DOWN: "with {names} scaled down from a magnitude of {before} to about 1",
    ChangeKind.SCALED_UP: "with {names} scaled up from a magnitude of {before} to about 1",
    ChangeKind.NONZERO: "without the zeros in {names}",
    ChangeKind.NONNEGATIVE: "with the negative values in {names} made positive",
    ChangeKind.DISTINCT: "without the ties in {names}",
    ChangeKind.SHORTER: "with {names} cut to {after}, but not to {before}",
}


@dataclass(frozen=True)
class PassingChange:
    kind: ChangeKind
    names: tuple[str, ...]
    """Of the operands, or the attribute."""
    before: str = ""
    after: str = ""

    def __str__(self) -> str:
        names = " and ".join(f"`{name}`" for name in self.names)
        return _SENTENCES[self.kind].format(names=names, before=self.before, after=self.after)
