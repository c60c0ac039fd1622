"""Running a recording again in a wider dtype, and adding random errors to its steps."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from random import Random
from typing import Any

import numpy as np
import torch

from ciflow.kernels.numerics.derived.errors import ErrorModel, StepError
from ciflow.kernels.numerics.derived.steps import (
    Given,
    Pinned,
    RecordedStep,
    Recording,
    Slot,
    StepKind,
    Uncertain,
    is_real,
)
from ciflow.kernels.numerics.pytorch import as_results

KEYS = 1 << 16
"""`Noise.by_key` takes keys below this."""


def chunk_size(device: torch.device) -> int:
    """On a CPU a chunk should stay in the cache, and on a GPU be worth a launch."""
    return 1 << 16 if device.type == "cpu" else 1 << 22


class Noise:
    """Numbers from -1 to 1, and never near 0, so that few runs are enough to see an error's size."""

    def __init__(self, seed: int) -> None:
        self._random = Random(seed)

    def number(self) -> float:
        return self._random.choice((-1, 1)) * self._random.uniform(0.5, 1)

    def by_key(self, keys: torch.Tensor) -> torch.Tensor:
        table = _table(keys.device, torch.float64)[self._random.getrandbits(16) :]
        return table.index_select(0, keys.reshape(-1)).view(keys.shape)  # `take` is several times slower

    def add_bias(self, y: torch.Tensor, error: StepError) -> None:
        if error.bias is not None:
            y.add_(error.bias, alpha=self.number())

    def add(self, y: torch.Tensor, error: torch.Tensor) -> None:
        if y.is_complex():
            y, error = torch.view_as_real(y), error.unsqueeze(-1).expand(*y.shape, 2)
        for part, its_error in _parts(y, error):
            self._add(part, its_error, 1.0)

    def add_relative(self, y: torch.Tensor, share: float) -> None:
        """An infinity stays as it is."""
        for (part,) in _parts(y):
            self._add(part, part.clamp(-1e30, 1e30), share)

    def _add(self, y: torch.Tensor, error: torch.Tensor, factor: float) -> None:
        """The random sign keeps the parts of a tensor uncorrelated, though they share one table."""
        table = _table(y.device, y.dtype)
        start, is_negated = divmod(self._random.randrange(len(table)), 2)
        noise = table[start : start + y.numel()].view(y.shape)
        y.addcmul_(error, noise, value=-factor if is_negated else factor)


def _parts(*tensors: torch.Tensor) -> Iterator[Sequence[torch.Tensor]]:
    """Views of at most one chunk each, of tensors that have one shape and any strides."""
    y = tensors[0]
    size, chunk = y.numel(), chunk_size(y.device)
    if size <= chunk:
        yield tensors
        return
    dim = max(range(y.ndim), key=lambda dim: (y.shape[dim] > 1, y.stride(dim)))
    rows = max(1, chunk * y.shape[dim] // size)
    for parts in zip(*(x.split(rows, dim) for x in tensors), strict=True):
        yield from _parts(*parts)


@cache
def _table(device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    noise = np.random.RandomState(0).uniform(-0.5, 0.5, 2 * chunk_size(device))
    return torch.from_numpy(noise + np.copysign(0.5, noise)).to(device, dtype)


class Replay:
    """One pass over a recording, with all floats in one dtype. The caller runs each of its `steps`."""

    def __init__(self, recording: Recording, dtype: torch.dtype, noise: Noise | None = None) -> None:
        self._recording, self._noise = recording, noise
        self._dtypes = dtype, dtype.to_complex()
        self.values: dict[int, torch.Tensor] = {}
        self._borrowed: set[int | None] = set()
        """The slots whose memory is the recording's own."""
        self.doubt: str | None = None
        """A line where the reference, with these values, would have taken other steps."""

    def steps(self) -> Iterator[tuple[int, RecordedStep]]:
        with torch._C._DisableAutocast():
            for place, step in enumerate(self._recording.steps):
                yield place, step
                for slot in step.last_uses:
                    del self.values[slot]

    @property
    def results(self) -> list[torch.Tensor]:
        return [self.values[result.slot] for result in self._recording.results]

    def run(
        self,
        step: RecordedStep,
        changed: dict[int, torch.Tensor] | None = None,
        known: torch.Tensor | None = None,
    ) -> list[Any]:
        """`changed` takes the place of some operands, and `known` is the result if the caller has it."""
        if known is not None:
            return self._stored(step, [known.clone()])
        is_spare = step.spare is not None and self._recording.roots[step.spare] not in self._borrowed
        return self._stored(step, self._called(step, changed, step.spare if is_spare else None))

    def _stored(self, step: RecordedStep, results: list[Any]) -> list[Any]:
        for which, strides, offset in step.layouts:  # they may depend on the dtype
            y = results[which]
            if y.stride() != strides or y.storage_offset() != offset:
                size = (
                    offset
                    + 1
                    + sum(max(0, n - 1) * stride for n, stride in zip(y.shape, strides, strict=True))
                )
                results[which] = y.new_empty(size).as_strided(y.shape, strides, offset).copy_(y)
        for slot, y in zip(step.results, results, strict=True):
            if slot is not None:
                self.values[slot] = y
        return results

    def measure(
        self, step: RecordedStep, model: ErrorModel, known: torch.Tensor | None = None
    ) -> tuple[list[Any], list[StepError | None], list[torch.Tensor]]:
        """Runs a step that rounds. It gives the results, the error of each, and the float operands."""
        slots = [arg.number for arg in step.args if type(arg) is Slot]
        before = {slot: self.values[slot] for slot in slots if is_real(self.values[slot].dtype)}
        before = {
            slot: x.abs() if x.is_complex() else x.clone() if step.writes else x for slot, x in before.items()
        }
        results = self._stored(step, self._called(step) if known is None else [known.clone()])
        operands = list(before.values())
        errors: list[StepError | None] = []
        for which, y in enumerate(results):

            def again(change: Callable[[torch.Tensor], torch.Tensor], which: int = which) -> torch.Tensor:
                found: torch.Tensor = self._called(step, {slot: change(x) for slot, x in before.items()})[
                    which
                ]
                return found.abs() if found.is_complex() else found.abs_()

            has_error = y is not None and y.numel() and is_real(y.dtype)
            errors.append(model.error(step, y, operands, again) if has_error else None)
        return results, errors, operands

    def _called(
        self, step: RecordedStep, changed: dict[int, torch.Tensor] | None = None, out: int | None = None
    ) -> list[Any]:
        if step.name == "given":
            return [self._given(step.args[0], step.results[0])]
        values = self.values
        args = [
            (changed or values).get(arg.number, values[arg.number])
            if type(arg) is Slot
            else self._filled(arg)
            for arg in step.args
        ]
        kwargs = {key: self._filled(value) for key, value in step.kwargs.items()}
        if step.dtype is None:
            return as_results(step.function(*args, **kwargs))
        dtype = self._dtypes[step.is_complex]
        if step.name == "reinterpret":
            return [step.function(*args).to(dtype)]
        if _takes_dtype(step.function):
            kwargs["dtype"] = dtype
        elif step.kind in (StepKind.ARITHMETIC, StepKind.FUNCTION):  # integers would give float32
            args = [self._widened(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
        if out is None:
            result = step.function(*args, **kwargs)
        elif step.name == "_to_copy":
            result = values[out]
        else:
            result = getattr(torch, step.name)(*args, **kwargs, out=values[out])
        if "empty" in step.name:  # what the reference leaves unwritten is not compared
            result.fill_(math.nan)
        elif step.quantizes:
            result.copy_(result.to(step.dtype))
        return as_results(result)

    def _widened(self, x: torch.Tensor) -> torch.Tensor:
        dtype = self._dtypes[x.is_complex()]
        return x if x.dtype is dtype else x.to(dtype)

    def _filled(self, value: Any) -> Any:
        kind = type(value)
        if kind is list:
            return [self._filled(item) for item in value]
        if kind is Slot:
            return self.values[value.number]
        if kind is Pinned:
            if value.line and not torch.equal(self.values[value.slot.number], value.values):
                self.doubt = self.doubt or value.line
            return value.values
        if kind is Uncertain:
            return value.value + value.error * self._noise.number() if self._noise else value.value
        return value

    def _given(self, given: Given, slot: int | None) -> torch.Tensor:
        x = given.values
        dtype = self._dtypes[x.is_complex()] if is_real(x.dtype) else x.dtype
        x = x.to(dtype, copy=given.is_written or given.error is not None)
        if self._noise and given.error is not None:
            self._noise.add(x, given.error)
        if x is given.values:
            self._borrowed.add(slot)
        return x


@cache
def _takes_dtype(function: Any) -> bool:
    return any(argument.name == "dtype" and argument.kwarg_only for argument in function._schema.arguments)
