"""Comparing a result with its expected values. No other module compares numbers."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ciflow.core.diagnosis import Diagnosis
from ciflow.core.diagnosis.elements import WrongElements
from ciflow.core.dtypes import INTEGERS
from ciflow.core.read_only import read_only
from ciflow.core.results import CaseResult, Status, plain
from ciflow.kernels.numerics.calls import Call, Computed
from ciflow.kernels.numerics.expected import Expected, ExpectedPieces
from ciflow.kernels.numerics.locating import Mask, locate
from ciflow.kernels.numerics.tensors import Doubles, Numbers, Tensor

_VALUES_SHOWN = 8
_ROWS_SHOWN = 12
_POINTS = 48
_NOTHING_TO_COMPARE = "nothing to compare: the reference is undefined or unstable on these inputs"


class OverlapError(ValueError):
    """The two arrays of a comparison share memory, so one may have been overwritten by the other."""

    def __str__(self) -> str:
        return "the result and the expected values share memory, so they cannot be compared; copy one of them"


@dataclass(frozen=True, kw_only=True)
class WrongResult:
    """What the search for a cause starts from."""

    number: int
    is_wrong: Mask
    where: WrongElements
    expected: Expected | None
    """None if it was compared in pieces."""


@read_only(kw_only=True)
class Verdict:
    status: Status
    reason: str | None = None
    used: float | None = None
    """The share of its allowed error that the worst element of a passing case took."""
    detail: Mapping[str, Any] | None = None
    tag: str | None = None
    wrong: WrongResult | None = None

    @property
    def text(self) -> str:
        """The reason, and then the diagnosis."""
        return "\n  ".join(map(str, [self.reason, *Diagnosis.in_detail(self.detail).statements()]))

    def to_result(
        self, line: CaseResult, storage: str | None = None, tags: list[str] | None = None
    ) -> CaseResult:
        """The result of the case that `line` identifies, with this verdict."""
        return CaseResult(
            case=line.case,
            op=line.op,
            dtype=line.dtype,
            elements=line.elements,
            attrs=line.attrs,
            status=self.status,
            reason=self.reason,
            used=self.used,
            storage=storage,
            tags=[self.tag] if self.tag else tags,
            detail=self.detail,
        )


@dataclass(frozen=True, kw_only=True)
class _Mismatch:
    """The wrong elements of one result."""

    subject: str
    is_wrong: Mask
    answer: Expected | None
    index: list[int]
    """Where the worst element is. The next three fields describe it."""
    got: float
    expected: float
    allowed: float
    origin: str
    number: int = 0
    """Which result of the call this is."""
    inputs: list[str] | None = None
    operands: Mapping[str, Numbers] = field(default_factory=dict)
    """Those of an elementwise op, in the shape of the result."""
    plot: Mapping[str, Any] = field(default_factory=dict)

    def verdict(self) -> Verdict:
        where = locate(self.is_wrong, self.operands)
        reason = (
            f"{self.subject}{where.count:,} of {where.size:,} wrong; worst at {self.index}: "
            f"got {number_text(self.got)}, expected {number_text(self.expected)}, "
            f"allowed {self.allowed:.3g} ({self.origin})"
        )
        numbers = {"got": plain(self.got), "expected": plain(self.expected), "allowed": plain(self.allowed)}
        detail = Diagnosis(where=where).added_to({"wrong": where.count, "index": self.index, **numbers})
        if self.inputs is not None:
            reason += f"; inputs: {', '.join(self.inputs)}"
            plot = {} if where.is_local else self.plot  # it would suggest that the values are to blame
            detail |= {"inputs": self.inputs, **plot}
        wrong = WrongResult(number=self.number, is_wrong=self.is_wrong, where=where, expected=self.answer)
        return Verdict(status=Status.FAIL, reason=reason, detail=detail, wrong=wrong)


def number_text(number: float, digits: int = 10) -> str:
    return str(number) if isinstance(number, int) else f"{number:.{digits}g}"


def excess(got: Numbers, expected: Numbers, allowed: Doubles) -> Doubles:
    """Each element's error as a multiple of what is allowed: over 1 is wrong.

    A NaN must meet a NaN, and an infinity the same infinity.
    """
    if np.may_share_memory(got, expected):
        raise OverlapError
    with np.errstate(all="ignore"):
        ratio = _distance(got, expected)
        np.divide(ratio, allowed, out=ratio)
    ratio[np.isnan(ratio)] = np.inf
    ratio[(got == expected) | (np.isnan(got) & np.isnan(expected)) | np.isinf(allowed)] = 0
    return ratio


def _distance(a: Numbers, b: Numbers) -> Doubles:
    """Integers are subtracted as integers, with no sign so that nothing overflows."""
    if a.dtype.kind == b.dtype.kind == "i":
        return np.asarray(np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64), np.float64)
    difference = np.asarray(a - b, np.float64)
    return np.asarray(np.abs(difference, out=difference))


def judge(call: Call, expected: Expected, computed: Computed) -> Verdict:
    results, outputs = expected.results, computed.outputs
    for output, result in itertools.product(outputs, results):
        if np.may_share_memory(output.data, result.values):
            raise OverlapError
    faults = "; ".join(computed.faults)
    if reason := _wrong_specs(results, outputs):
        return Verdict(status=Status.FAIL, reason=faults or reason)
    pieces = expected.pieces
    found = _compare_pieces(pieces, outputs) if pieces else _compare(call, expected, outputs)
    if faults:
        where = locate(found.is_wrong) if isinstance(found, _Mismatch) else None
        detail = Diagnosis(where=where).added_to(None) if where else None
        return Verdict(status=Status.FAIL, reason=faults, detail=detail)
    if isinstance(found, _Mismatch):
        return found.verdict()
    if found is None:
        return Verdict(status=Status.SKIP, reason=_NOTHING_TO_COMPARE)
    return Verdict(status=Status.PASS, used=round(found, 3))


def _compare(call: Call, expected: Expected, outputs: Sequence[Tensor]) -> _Mismatch | float | None:
    """If all is right, the share of its bound that the worst element used; None if none has a bound."""
    used, results = 0.0, expected.results
    for number, (result, output) in enumerate(zip(results, outputs, strict=True)):
        share = _share_used(output, result)
        found = share if share <= 1 else _compare_result(call, result, output, _prefix(number, results))
        if isinstance(found, _Mismatch):
            if expected.refine:
                return _compare(call, expected.refine(), outputs)
            return replace(found, number=number)
        used = max(used, found)
    return None if expected.values.size and not expected.compares_anything else used


def _compare_pieces(pieces: ExpectedPieces, outputs: Sequence[Tensor]) -> _Mismatch | float | None:
    """A failure counts the wrong elements of all pieces, and shows the worst of the first that has any."""
    shares: list[float] = []
    first: _Mismatch | None = None
    for span, call, expected in pieces:
        parts = [output.part(axis, span) for output, axis in zip(outputs, pieces.axes, strict=True)]
        found = _compare(call, replace(expected, refine=None) if first else expected, parts)
        if isinstance(found, float):
            shares.append(found)
        elif found and first is None:
            index = list(found.index)
            index[pieces.axes[found.number]] += span.start
            whole = np.zeros(outputs[found.number].shape, np.bool_)
            first = replace(found, index=index, is_wrong=whole, answer=None, operands={})
        if isinstance(found, _Mismatch) and first and found.number == first.number:
            first.is_wrong[(*[slice(None)] * pieces.axes[found.number], span)] = found.is_wrong
    return first or max(shares, default=None)


def _prefix(number: int, results: Sequence[Expected]) -> str:
    return f"result {number}: " if len(results) > 1 else ""


def _compare_result(call: Call, expected: Expected, output: Tensor, subject: str) -> _Mismatch | float:
    got = output.exact()
    if expected.ties:
        nearest = expected.ties.nearest(expected.values, got)
        expected = replace(expected, values=nearest, allowed=np.zeros(got.shape))
    found = _compare_values(got, expected, subject)
    if isinstance(found, float):
        return found
    inputs = _inputs_at(call, tuple(found.index), expected.values.shape)
    return replace(found, inputs=inputs, operands=_operands(call, got.shape), plot=_plot(call, got, expected))


def _operands(call: Call, shape: tuple[int, ...]) -> dict[str, Numbers]:
    """The values of one that is broadcast go with its positions, so they would say nothing more."""
    if not call.signature.elementwise:
        return {}
    return {
        name: x.numbers() for name, x in zip(call.operand_names, call.inputs, strict=True) if x.shape == shape
    }


def _share_used(output: Tensor, expected: Expected) -> float:
    """A fast path for the largest `excess`. It gives NaN where the full comparison is needed."""
    if expected.ties or expected.signs_zeros or not output.shape or not output.data.size:
        return math.nan
    if not expected.allowed.item(0) or not expected.is_real:
        return 0.0 if np.array_equal(output.exact(), expected.values) else math.nan
    with np.errstate(all="ignore"):
        error = np.subtract(output.numbers(), expected.values, dtype=np.float64)
        np.divide(np.abs(error, out=error), expected.allowed, out=error)
    return float(error.item(error.argmax()))  # quicker than max, and a NaN wins here too


def _plot(call: Call, got: Numbers, expected: Expected) -> dict[str, Any]:
    """The excess of the worst elements and of an even sample, against the input or the expected value."""
    ratios, first = excess(got, expected.values, expected.allowed).reshape(-1), call.inputs[0]
    by_input = call.signature.elementwise and _broadcasts(first.shape, got.shape)
    across = (np.broadcast_to(first.values(), got.shape) if by_input else expected.values).flat
    worst = np.argpartition(-ratios, min(_POINTS // 2, ratios.size) - 1)[: _POINTS // 2]
    places = np.union1d(worst, np.linspace(0, ratios.size - 1, _POINTS // 2).astype(np.intp))
    points = [[plain(float(f"{across[n]:.6g}")), plain(float(f"{ratios[n]:.3g}"))] for n in places.tolist()]
    return {"axis": "input" if by_input else "expected", "points": points}


def compare(got: Numbers, expected: Expected, subject: str = "") -> Verdict:
    """The values alone, of equal shapes. A failure shows the worst element."""
    found = _compare_values(got, expected, subject)
    return Verdict(status=Status.PASS, used=round(found, 3)) if isinstance(found, float) else found.verdict()


def _compare_values(got: Numbers, expected: Expected, subject: str) -> _Mismatch | float:
    ratios = excess(got, expected.values, expected.allowed)
    if expected.signs_zeros:
        are_zeros = (got == 0) & (expected.values == 0)
        ratios[are_zeros & (np.signbit(got) != np.signbit(expected.values))] = np.inf
    worst = float(ratios.max(initial=0.0))
    if worst <= 1:
        return worst
    place = int(ratios.argmax())
    return _Mismatch(
        subject=subject,
        is_wrong=np.asarray(ratios > 1),
        answer=expected,
        index=[int(i) for i in np.unravel_index(place, ratios.shape)],
        got=got.item(place),
        expected=expected.values.item(place),
        allowed=expected.allowed.item(place),
        origin=expected.origin,
    )


def _wrong_specs(results: Sequence[Expected], outputs: Sequence[Tensor]) -> str | None:
    if len(outputs) != len(results):
        return f"returned {len(outputs)} tensors, expected {len(results)}"
    for number, pair in enumerate(zip(results, outputs, strict=True)):
        if wrong := _wrong_spec(*pair):
            return _prefix(number, results) + wrong
    return None


def _wrong_spec(expected: Expected, got: Tensor) -> str | None:
    if got.dtype is not expected.dtype and not (got.dtype in INTEGERS and expected.dtype in INTEGERS):
        return f"wrong dtype: got {got.dtype}, expected {expected.dtype}"
    if got.shape != expected.values.shape:
        return f"wrong shape: got {list(got.shape)}, expected {list(expected.values.shape)}"
    if got.data.size != (got.nbytes // got.data.itemsize if expected.is_real else got.size):
        return f"wrong length: the data has {got.data.size} items, which does not match {expected.spec}"
    return None


def _inputs_at(call: Call, index: tuple[int, ...], shape: tuple[int, ...]) -> list[str]:
    """The operands of one element where the op is elementwise; else each input's shape and first values."""
    shown = []
    for tensor in call.inputs:
        values = tensor.exact()
        if call.signature.elementwise and _broadcasts(tensor.shape, shape):
            shown.append(number_text(np.broadcast_to(values, shape).item(index)))
        else:
            first = " ".join(number_text(value, 6) for value in values.flat[:_VALUES_SHOWN].tolist())
            shown.append(f"{tensor} ({first}{' ...' if tensor.size > _VALUES_SHOWN else ''})")
    return shown


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    """A fixture's shapes need not agree."""
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))


def explain(call: Call, expected: Expected, computed: Computed | None) -> Iterator[str]:
    """Lays out one case for a person: the call, and the result beside what was expected."""
    yield call.describe()
    for position, tensor in enumerate(call.inputs):
        layout = f", {call.layouts[position]}" if call.layouts else ""
        same = ", the same tensor as input 0" if call.twice and position else ""
        shown = np.array2string(tensor.exact(), threshold=64, max_line_width=110, precision=9)
        yield f"input {position}{layout}{same}:\n{shown}"
    outputs = computed.outputs if computed else ()
    if expected.pieces:  # the verdict has its worst element
        return
    for result, output in zip(expected.refined().results, outputs, strict=False):
        if output.shape == result.values.shape:
            yield from _worst_elements(result, output)


def _worst_elements(expected: Expected, output: Tensor) -> Iterator[str]:
    got = output.exact()
    ratios = excess(got, expected.values, expected.allowed)
    yield f"result {output}, worst elements first:"
    yield f"{'index':>16} {'got':>20} {'expected':>20} {'allowed':>10}"
    for flat in np.argsort(-ratios, axis=None, kind="stable")[:_ROWS_SHOWN]:
        index = np.unravel_index(flat, ratios.shape)
        value, wanted = (number_text(array.item(flat)) for array in (got, expected.values))
        numbers = f"{value:>20} {wanted:>20} {expected.allowed[index]:>10.3g}"
        yield f"{list(map(int, index))!s:>16} {numbers}{'  wrong' if ratios[index] > 1 else ''}"
