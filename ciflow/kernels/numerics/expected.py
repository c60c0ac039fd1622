"""The right answer to a call, and how far from it a result may be."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ciflow.core.dtypes import DType
from ciflow.core.read_only import read_only
from ciflow.core.rules import Tolerance
from ciflow.kernels.numerics.calls import Call
from ciflow.kernels.numerics.tensors import Doubles, Numbers, Shape, TensorSpec, WrittenSpec


@dataclass(frozen=True, eq=False)
class Ties:
    """Where equal values leave the order of indices open, any right order passes."""

    keys: NDArray[Any]
    """What the indices point into."""
    dim: int

    def open_places(self, indices: Numbers) -> NDArray[np.bool_]:
        """Where the value repeats in its row. Only the last may equal one that was not picked."""
        picked = self._at(indices)
        last = picked.take([-1], self.dim)
        last_is_repeated = _equal(self.keys, last).sum(self.dim, keepdims=True) > 1
        return np.asarray(self._is_repeated(picked) | (_equal(picked, last) & last_is_repeated))

    def nearest(self, right: Numbers, got: Numbers) -> Numbers:
        """`got` where it points at the right value. An index that is given twice is right nowhere."""
        if np.array_equal(got, right):
            return right
        is_index = (got >= 0) & (got < self.keys.shape[self.dim]) & (got == np.rint(got))
        is_right = is_index & _equal(self._at(np.where(is_index, got, 0)), self._at(right))
        order, is_twice = got.argsort(self.dim), np.zeros(got.shape, np.bool_)
        np.put_along_axis(
            is_twice, order, self._is_repeated(np.take_along_axis(got, order, self.dim)), self.dim
        )
        # Of two equal indices, at most one stands where `right` has it.
        return np.where(is_right & ~is_twice, got, right)

    def _at(self, indices: NDArray[np.generic]) -> Numbers:
        return np.take_along_axis(self.keys, indices.astype(np.intp), self.dim)

    def _is_repeated(self, ordered: Numbers) -> NDArray[np.bool_]:
        rows = np.moveaxis(ordered, self.dim, -1)
        same, found = _equal(rows[..., 1:], rows[..., :-1]), np.zeros(rows.shape, np.bool_)
        found[..., 1:] = same
        found[..., :-1] |= same
        return np.moveaxis(found, -1, self.dim)


def _equal(a: Numbers, b: Numbers) -> NDArray[np.bool_]:
    return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))


@dataclass(frozen=True)
class ExpectedPieces:
    """The answer to a large call, which is computed and compared one slice of a dimension at a time."""

    axes: Sequence[int]
    """That dimension, in each result."""
    spans: Sequence[slice]
    call: Callable[[slice], Call]
    answer: Callable[[Call], "Expected"]

    def __iter__(self) -> Iterator[tuple[slice, Call, "Expected"]]:
        yield self._first
        yield from map(self._piece, self.spans[1:])

    @cached_property
    def _first(self) -> tuple[slice, Call, "Expected"]:
        """It also gives the dtypes, and shows whether the check could fail."""
        return self._piece(self.spans[0])

    def _piece(self, span: slice) -> tuple[slice, Call, "Expected"]:
        call = self.call(span)
        return span, call, self.answer(call)


@read_only(kw_only=True, eq=False)
class Expected:
    dtype: DType
    values: Numbers
    allowed: Doubles
    """The error allowed in each element. Where it is infinite, any value will do."""
    origin: str = "ciflow's default tolerance"
    """Where `allowed` comes from."""
    is_user_tolerance: bool = False
    """Whether the user chose it, in a rule or a fixture."""
    beyond_spec: bool = False
    """The WGSL specification sets no accuracy for these inputs. The case must pass all the same."""
    signs_zeros: bool = False
    """Whether -0 and 0 differ."""
    ties: Ties | None = None
    """For indices whose order is partly open. `allowed` is infinite there, and the judge checks these."""
    written: int | None = None
    """The input that the op writes this result to."""
    others: tuple["Expected", ...] = ()
    """The results after the first."""
    refine: Callable[[], "Expected"] | None = None
    """Where `allowed` is a quick estimate, this makes a careful one. It can be pickled."""
    pieces: ExpectedPieces | None = None
    """If given, `values` and `allowed` have the right shape and no content."""

    @staticmethod
    def of(results: Iterable["Expected"]) -> "Expected":
        """The answer to a call with these results."""
        first, *others = results
        return replace(first, others=tuple(others))

    @classmethod
    def in_pieces(cls, pieces: ExpectedPieces, shapes: Sequence[Shape]) -> "Expected":
        _, _, sample = next(iter(pieces))
        placeholders = (
            cls(
                dtype=result.dtype,
                values=np.broadcast_to(np.nan, shape),
                allowed=np.broadcast_to(0.0, shape),
                beyond_spec=result.beyond_spec,
                written=result.written,
            )
            for result, shape in zip(sample.results, shapes, strict=True)
        )
        return replace(cls.of(placeholders), pieces=pieces)

    @property
    def results(self) -> tuple["Expected", ...]:
        return self, *self.others

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return tuple(result.spec for result in self.results)

    @property
    def compares_anything(self) -> bool:
        return (self.allowed.size > 0 and math.isfinite(self.allowed.item(0))) or any(
            result.ties or np.isfinite(result.allowed).any() for result in self.results
        )

    def refined(self) -> "Expected":
        """The same with the careful bound, and with any pieces joined."""
        if self.pieces is None:
            return self.refine() if self.refine else self
        parts = [answer.refined().results for _, _, answer in self.pieces]
        return Expected.of(
            _joined([results[number] for results in parts], axis)
            for number, axis in enumerate(self.pieces.axes)
        )

    @property
    def spec(self) -> TensorSpec:
        if self.written is None:
            return TensorSpec(self.dtype, self.values.shape)
        return WrittenSpec(self.dtype, self.values.shape, self.written)

    @property
    def is_real(self) -> bool:
        return self.dtype.is_real

    def with_open_ties(self, call: Call) -> "Expected":
        has_rows = self.values.size > 0 and self.values.ndim > 0
        if not call.signature.ranks or call.attrs.get("stable") or not has_rows:
            return self
        if self.others:
            return replace(self, others=(self.others[0].with_open_ties(call),))
        ties = Ties(call.inputs[0].numbers(), call.attrs["dim"])
        return replace(self, ties=ties, allowed=np.where(ties.open_places(self.values), np.inf, 0))

    def widened_to(self, other: "Expected") -> "Expected":
        """If any result is allowed an error, `other` and all between the two are right as well."""
        mine, theirs = self.refined().results, other.refined().results
        if not any(((y.allowed > 0) & np.isfinite(y.allowed)).any() for y in mine):
            return self
        return Expected.of(_covering(y, z) for y, z in zip(mine, theirs, strict=True))

    def with_tolerance(self, rule: Tolerance | None) -> "Expected":
        """With a tolerance rule applied. Integers and bools stay exact."""
        if rule is None:
            return self
        if self.pieces:
            answer = partial(_answer_with_rule, self.pieces.answer, rule)
            return replace(self, pieces=replace(self.pieces, answer=answer))
        refine = partial(_answer_with_rule, self.refine, rule) if self.refine else None
        return replace(Expected.of(_with_rule(y, rule) for y in self.results), refine=refine)


def _with_rule(y: Expected, rule: Tolerance) -> Expected:
    if not y.is_real:
        return y
    flat = flat_tolerance(y.values, rule.atol, rule.rtol)
    allowed = np.where(np.isinf(y.allowed), np.inf, flat) if rule.strict else np.maximum(flat, y.allowed)
    is_user_tolerance = y.is_user_tolerance or bool((flat > y.allowed).any())
    return replace(y, allowed=allowed, origin=rule.name, is_user_tolerance=is_user_tolerance)


def _covering(y: Expected, other: Expected) -> Expected:
    with np.errstate(invalid="ignore"):
        allowed = np.maximum(y.allowed, abs(y.values - other.values) + other.allowed)
    return replace(y, allowed=np.nan_to_num(allowed, nan=np.inf, posinf=np.inf))


def _joined(parts: Sequence[Expected], axis: int) -> Expected:
    return replace(
        parts[0],
        values=np.concatenate([part.values for part in parts], axis),
        allowed=np.concatenate([part.allowed for part in parts], axis),
    )


def _answer_with_rule(make: Callable[..., Expected], rule: Tolerance, *arguments: Call) -> Expected:
    return make(*arguments).with_tolerance(rule)


def flat_tolerance(values: Doubles, atol: float, rtol: float) -> Doubles:
    with np.errstate(over="ignore"):
        return np.asarray(atol + rtol * np.where(np.isfinite(values), np.abs(values), 0))
