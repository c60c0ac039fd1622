"""A WGSL kernel as data, which the page and wgpu-py both execute."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from ciflow.numerics.calls import NotComputed, Task

MOST_WORKGROUPS = 65_535


class Access(StrEnum):
    """The values are WebGPU's binding types."""

    UNIFORM = "uniform"
    READ = "read-only-storage"
    WRITE = "storage"


class Buffer(StrEnum):
    OUTPUT = "output"
    """Starts poisoned; for an in-place op, it starts as the first input."""
    SCRATCH = "scratch"
    """Shared by a kernel's dispatches, and never read back."""


@dataclass(frozen=True)
class LaterOutput:
    """A result after the first. It starts poisoned."""

    number: int


Content = Buffer | LaterOutput | int | bytes
"""A buffer, the position of an input, or constant data."""


@dataclass(frozen=True)
class Shader:
    name: str
    """What compile errors call it."""
    source: str
    entry: str
    constants: tuple[tuple[str, float], ...] = ()
    """Values for its `override` declarations."""

    @cached_property
    def id(self) -> str:
        text = f"{self.name}\0{self.entry}\0{self.constants}\0{self.source}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @cached_property
    def measures_buffers(self) -> bool:
        return "arrayLength" in self.source


class Binding(NamedTuple):
    number: int
    access: Access
    content: Content
    group: int = 0


class Dispatch(NamedTuple):
    shader: Shader
    bindings: tuple[Binding, ...]
    workgroups: tuple[int, int, int]


@dataclass(frozen=True, kw_only=True)
class Kernel:
    dispatches: tuple[Dispatch, ...]
    scratch_bytes: int = 0
    storage: str | None = None


KernelLibrary = Callable[[Task, frozenset[str]], Kernel | NotComputed]
"""Gives the kernel for a task on a device with these features, or the reason why there is none."""
