"""The judge: the only place that compares numbers."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ciflow.numerics.calls import Call, Computed
from ciflow.numerics.expected import Expected
from ciflow.numerics.tensors import Doubles, Tensor
from ciflow.spec.dtypes import INTEGERS
from ciflow.spec.read_only import read_only
from ciflow.spec.results import CaseResult, Status, plain

_VALUES_SHOWN = 8
_POINTS = 48


class OverlapError(ValueError):
    """The two sides of a comparison share memory, so one may have been overwritten by the other."""


@read_only(kw_only=True)
class Verdict:
    status: Status
    reason: str | None = None
    used: float | None = None
    """The share of its allowed error that the worst element of a passing case took."""
    detail: Mapping[str, Any] | None = None
    tag: str | None = None

    def onto(self, line: CaseResult, storage: str | None = None, tags: list[str] | None = None) -> CaseResult:
        """`line` says which case this is."""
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


def excess(got: Doubles, expected: Doubles, allowed: Doubles) -> Doubles:
    """Each element's error as a multiple of what is allowed: over 1 is wrong.

    A NaN must meet a NaN, and an infinity the same infinity.
    """
    if np.may_share_memory(got, expected):
        raise OverlapError(
            "the result and the expected values share memory, so comparing them proves nothing"
        )
    with np.errstate(all="ignore"):
        ratio = np.asarray(got - expected, np.float64)  # worked on in place, since a case may be large
        np.divide(np.abs(ratio, out=ratio), allowed, out=ratio)
    ratio[np.isnan(ratio)] = np.inf
    ratio[(got == expected) | (np.isnan(got) & np.isnan(expected)) | np.isinf(allowed)] = 0
    return ratio


def judge(call: Call, expected: Expected, computed: Computed) -> Verdict:
    results, outputs = expected.results, computed.outputs
    for output, result in itertools.product(outputs, results):
        if np.may_share_memory(output.data, result.values):
            raise OverlapError("the result shares memory with the oracle's")
    if reason := "; ".join(computed.faults) or _wrong_forms(results, outputs):
        return Verdict(status=Status.FAIL, reason=reason)
    used = 0.0
    for number, (result, output) in enumerate(zip(results, outputs, strict=True)):
        if not (share := _share_used(output, result)) <= 1:
            verdict = _judge_values(call, result, output, _subject(number, results))
            if verdict.status is not Status.PASS:
                return judge(call, expected.refine(), computed) if expected.refine else verdict
            share = verdict.used or 0.0
        used = max(used, share)
    if expected.values.size and not expected.is_certain_somewhere:
        return Verdict(status=Status.SKIP, reason="the reference is undefined or unstable on these inputs")
    return Verdict(status=Status.PASS, used=round(used, 3))


def _subject(number: int, results: Sequence[Expected]) -> str:
    return f"result {number}: " if len(results) > 1 else ""


def _judge_values(call: Call, expected: Expected, output: Tensor, subject: str) -> Verdict:
    got = output.values()
    if expected.ties:
        expected = replace(
            expected, values=expected.ties.nearest(expected.values, got), allowed=np.zeros(got.shape)
        )
    verdict = compare(got, expected, subject)
    if verdict.detail is None:
        return verdict
    inputs = _inputs_at(call, tuple(verdict.detail["index"]), expected.values.shape)
    reason = f"{verdict.reason}; inputs: {', '.join(inputs)}"
    return replace(
        verdict, reason=reason, detail={**verdict.detail, "inputs": inputs, **_plot(call, got, expected)}
    )


def _share_used(output: Tensor, expected: Expected) -> float:
    """The largest `excess` by a shorter way. It gives NaN for anything out of the ordinary."""
    if expected.ties or expected.signs_zeros or not output.shape or not output.data.size:
        return math.nan
    with np.errstate(all="ignore"):
        error = output.numbers().astype(np.float64)
        error -= expected.values
        if not expected.allowed.item(0):
            return math.nan if np.count_nonzero(error) else 0.0
        np.divide(np.abs(error, out=error), expected.allowed, out=error)
    return float(error.item(error.argmax()))  # quicker than max, and a NaN wins here too


def _plot(call: Call, got: Doubles, expected: Expected) -> dict[str, Any]:
    """The excess of the worst elements and of an even sample, against the input or the expected value."""
    ratios, first = excess(got, expected.values, expected.allowed).reshape(-1), call.inputs[0]
    by_input = call.signature.elementwise and _broadcasts(first.shape, got.shape)
    across = (np.broadcast_to(first.values(), got.shape) if by_input else expected.values).flat
    worst = np.argpartition(-ratios, min(_POINTS // 2, ratios.size) - 1)[: _POINTS // 2]
    places = np.union1d(worst, np.linspace(0, ratios.size - 1, _POINTS // 2).astype(np.intp))
    points = [[plain(float(f"{across[n]:.6g}")), plain(float(f"{ratios[n]:.3g}"))] for n in places.tolist()]
    return {"axis": "input" if by_input else "expected", "points": points}


def compare(got: Doubles, expected: Expected, subject: str = "") -> Verdict:
    """The values alone, of equal shapes. A failure shows the worst element."""
    ratios = excess(got, expected.values, expected.allowed)
    if expected.signs_zeros:
        ratios[(got == 0) & (expected.values == 0) & (np.signbit(got) != np.signbit(expected.values))] = (
            np.inf
        )
    if (worst := float(ratios.max(initial=0.0))) <= 1:
        return Verdict(status=Status.PASS, used=round(worst, 3))
    index = [int(i) for i in np.unravel_index(int(ratios.argmax()), ratios.shape)]
    wrong = int((ratios > 1).sum())
    value, wanted, allowed = (
        float(array[tuple(index)]) for array in (got, expected.values, expected.allowed)
    )
    reason = (
        f"{subject}{wrong:,} of {ratios.size:,} wrong; worst at {index}: got {value:.10g}, "
        f"expected {wanted:.10g}, allowed {allowed:.3g} ({expected.origin})"
    )
    numbers = {"got": plain(value), "expected": plain(wanted), "allowed": plain(allowed)}
    return Verdict(status=Status.FAIL, reason=reason, detail={"wrong": wrong, "index": index, **numbers})


def _wrong_forms(results: Sequence[Expected], outputs: Sequence[Tensor]) -> str | None:
    if len(outputs) != len(results):
        return f"returned {len(outputs)} tensors, expected {len(results)}"
    for number, pair in enumerate(zip(results, outputs, strict=True)):
        if wrong := _wrong_form(*pair):
            return _subject(number, results) + wrong
    return None


def _wrong_form(expected: Expected, got: Tensor) -> str | None:
    if got.dtype is not expected.dtype and not (got.dtype in INTEGERS and expected.dtype in INTEGERS):
        return f"wrong dtype: got {got.dtype}, expected {expected.dtype}"
    if got.shape != expected.values.shape:
        return f"wrong shape: got {list(got.shape)}, expected {list(expected.values.shape)}"
    if got.data.size != (got.nbytes // got.data.itemsize if expected.is_real else got.size):
        return f"wrong length: {got.data.size} items of data for {expected.form}"
    return None


def _inputs_at(call: Call, index: tuple[int, ...], shape: tuple[int, ...]) -> list[str]:
    """The operands of one element where the op is elementwise; else each input's form and first values."""
    shown = []
    for tensor in call.inputs:
        values = tensor.values()
        if call.signature.elementwise and _broadcasts(tensor.shape, shape):
            shown.append(f"{float(np.broadcast_to(values, shape)[index]):.10g}")
        else:
            first = " ".join(f"{value:.6g}" for value in values.flat[:_VALUES_SHOWN])
            shown.append(f"{tensor} ({first}{' ...' if tensor.size > _VALUES_SHOWN else ''})")
    return shown


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    """A fixture's shapes need not agree."""
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))
