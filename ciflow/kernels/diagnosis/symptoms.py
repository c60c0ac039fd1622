"""The causes that show in the result alone."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ciflow.core.diagnosis.causes import CauseKind, LikelyCause
from ciflow.core.dtypes import FLOATS, DType
from ciflow.kernels.diagnosis.evidence import Evidence
from ciflow.kernels.numerics.judge import WrongResult
from ciflow.kernels.numerics.locating import Mask
from ciflow.kernels.numerics.tensors import Doubles, Numbers, Tensor

_SHIFTS = (1, -1, 2, -2)
_LEAST_WRONG = 8
_MOST_LOOKED_UP = 16
_MOST_NAMED = 3


def holds_only(data: Numbers, is_wrong: Mask, fills: Iterable[bytes]) -> bool:
    """Whether every wrong element has the bits of one of the `fills`."""
    bits = data.reshape(-1).view(f"u{data.itemsize}")
    first = int(is_wrong.argmax())
    if bits[first : first + 1].tobytes() not in fills:
        return False
    return not np.any(bits != bits[first], where=is_wrong.reshape(-1))


def is_unchanged(output: Tensor, before: Tensor, wrong: WrongResult) -> bool:
    """For a result that is written over an input. Right elements may be unchanged too, as by relu."""
    if (
        before.shape != output.shape
        or wrong.where.inputs
        or not (wrong.where.count > 2 or wrong.where.is_local)
    ):
        return False
    return not np.any(output.numbers() != before.numbers(), where=wrong.is_wrong)


def exact(evidence: Evidence) -> Iterator[LikelyCause]:
    """Without poison, as in a JavaScript library's buffers, an unwritten tail is zeros."""
    wrong, where = evidence.got[evidence.is_wrong], evidence.where
    is_tail = where.is_local and where.count >= 0.9 * where.region_size and evidence.is_wrong.flat[-1]
    if is_tail and len(wrong) > 2 and evidence.dtype in FLOATS and not wrong.any():
        yield LikelyCause(CauseKind.ZEROS)


def fitted(evidence: Evidence) -> Iterator[LikelyCause]:
    if evidence.is_wrong.any():  # the sign of a zero, or a tie, is wrong by other rules
        yield from _moved(evidence)
        yield from _scaled(evidence)
        yield from _rounded(evidence)


def misread(evidence: Evidence, operands: Mapping[str, Doubles]) -> Iterator[LikelyCause]:
    """For a result that consists of its inputs' elements. Only a value that occurs once can be traced."""

    def source(value: float) -> str | None:
        found = [f"{name}{at.tolist()}" for name, x in operands.items() for at in np.argwhere(x == value)[:2]]
        return found[0] if len(found) == 1 and value != np.rint(value) else None

    places = [tuple(at) for at in np.argwhere(evidence.is_wrong)[:_MOST_LOOKED_UP].tolist()]
    named = []
    for at in places if not evidence.allowed.any() or evidence.dtype is DType.F32 else ():
        got, right = source(evidence.got[at]), evidence.expected[at]
        if got and (belongs := source(right) or ("0" if right == 0 else None)):
            named.append(f"{list(at)} holds `{got}` in place of `{belongs}`")
    if 2 * len(named) > len(places):
        yield LikelyCause(CauseKind.MISREAD, "; ".join(named[:_MOST_NAMED]))


def _scaled(evidence: Evidence) -> Iterator[LikelyCause]:
    is_wrong, right = evidence.is_wrong, evidence.expected
    got, expected = evidence.got[is_wrong], right[is_wrong]
    if evidence.is_explained_by(np.where(is_wrong, -right, right)):
        yield LikelyCause(CauseKind.NEGATED)
    if len(np.unique(expected[:1024])) < 3:  # a constant is any multiple of another
        return
    factor = float(np.median(got / expected))
    if np.isfinite(factor) and evidence.is_explained_by(
        np.where(is_wrong, factor * right, right), max(1, abs(factor)), fitted=1
    ):
        yield LikelyCause(CauseKind.FACTOR, numbers=(factor,))
    offset = float(np.median(got - expected))
    is_visible = np.ptp(got) > 0.5 * np.ptp(expected)  # a huge offset would swallow any values
    if is_visible and evidence.is_explained_by(np.where(is_wrong, right + offset, right), fitted=1):
        yield LikelyCause(CauseKind.OFFSET, numbers=(offset,))


def _moved(evidence: Evidence) -> Iterator[LikelyCause]:
    got, right = evidence.got, evidence.expected
    if right.ndim > 1 and evidence.is_explained_by(right.swapaxes(-1, -2).reshape(right.shape)):
        yield LikelyCause(CauseKind.RESULT_TRANSPOSED)
    for axis, length in enumerate(right.shape):
        for shift in (shift for shift in _SHIFTS if length > 2 * abs(shift)):
            moved = np.roll(right, -shift, axis)
            edge = (*[slice(None)] * axis, slice(-shift, None) if shift > 0 else slice(-shift))
            moved[edge] = right[edge]  # what comes in from beyond the edge is unknown
            inner = got.copy()
            inner[edge] = right[edge]
            allowed = np.roll(evidence.allowed, -shift, axis)
            if Evidence(inner, right, allowed, evidence.dtype, evidence.where).is_explained_by(moved):
                yield LikelyCause(CauseKind.SHIFTED, numbers=(axis, shift))
    reordered = np.empty(right.size)
    reordered[got.argsort(None)] = np.sort(right, None)
    if evidence.dtype in FLOATS and evidence.is_explained_by(reordered.reshape(right.shape), fitted=2):
        yield LikelyCause(CauseKind.REORDERED)


def _rounded(evidence: Evidence) -> Iterator[LikelyCause]:
    got, expected = evidence.got[evidence.is_wrong], evidence.expected[evidence.is_wrong]
    if evidence.dtype not in FLOATS or len(np.unique(got[:1024])) < _LEAST_WRONG:
        return
    loss, step = abs(expected) - abs(got), 2 * FLOATS[evidence.dtype].eps * abs(expected)
    if ((loss > 0) & (loss <= step) & (np.sign(got) == np.sign(expected))).all():
        yield LikelyCause(CauseKind.TRUNCATED)
    for narrow in (DType.BF16, DType.F16) if evidence.dtype in (DType.F32, DType.F64) else ():
        is_close = np.linalg.norm(got - expected) < 16 * FLOATS[narrow].eps * np.linalg.norm(expected)
        if is_close and (Tensor.of(got, narrow).values() == got).all() and (got != np.rint(got)).any():
            yield LikelyCause(CauseKind.NARROW, narrow)
