"""What a bound depends on, beside the call."""

from dataclasses import dataclass
from enum import Enum, auto

from ciflow.spec.units import Arithmetic


class Terms(Enum):
    """What is known of the terms of a case's sums. It decides how far their rounding errors may add up."""

    RANDOM = auto()
    FUZZED = auto()
    """Random, but one of billions, among which even a very unlikely run of errors comes up."""
    ORDERED = auto()
    """They may follow a pattern, so that the errors all fall one way."""


@dataclass(frozen=True, kw_only=True)
class Precision:
    """What the code under test is held to."""

    webgpu: bool
    """Whether the errors that WGSL allows its builtins are allowed."""
    arithmetic: Arithmetic = Arithmetic.F32
