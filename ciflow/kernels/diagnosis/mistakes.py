"""The usual mistakes, each as a change to the arguments with which the reference makes it too."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ciflow.core.diagnosis.causes import CauseKind, LikelyCause
from ciflow.kernels.diagnosis import reductions
from ciflow.kernels.diagnosis.evidence import Evidence
from ciflow.kernels.diagnosis.reruns import Change, Reference, Reruns

_VARIANTS: Mapping[str, tuple[Any, ...]] = {
    "approximate": ("none", "tanh"),
    "rounding_mode": (None, "floor", "trunc"),
    "reduction": ("mean", "sum"),
    "correction": (0, 1),
    "eps": (0.0,),
    "scale": (1.0,),
    "dim": (-1, 0, 1),
    "mode": ("constant", "reflect", "replicate", "circular", "nearest", "nearest-exact"),
}
_MOST_OPERANDS = 6

_Guess = tuple[LikelyCause, Change]


def explaining(evidence: Evidence, reruns: Reruns) -> Iterator[LikelyCause]:
    reference = reruns.reference
    for cause, change in itertools.chain(_layouts(reference), _variants(reference), _operands(reference)):
        prediction = reruns.result(change)
        is_alike = prediction is not None and prediction.shape == evidence.got.shape
        if prediction is not None and is_alike and evidence.is_explained_by(prediction):
            yield cause
    if not reference.is_elementwise:
        yield from reductions.explaining(evidence, reruns)


def _layouts(reference: Reference) -> Iterator[_Guess]:
    views = reference.as_contiguous
    for names in [[name] for name in views] + ([list(views)] if len(views) > 1 else []):
        subject = " and ".join(f"`{name}`" for name in names)
        yield LikelyCause(CauseKind.STRIDES_IGNORED, subject), Change({name: views[name] for name in names})


def _variants(reference: Reference) -> Iterator[_Guess]:
    for name, value in reference.attrs.items():
        others = [reference.defaults[name]] if name in reference.defaults else []
        others += [not value] if isinstance(value, bool) else _VARIANTS.get(name, ())
        for other in {repr(other): other for other in others if other != value}.values():
            yield LikelyCause(CauseKind.OTHER_ATTRIBUTE, f"{name}={other!r}"), Change(attrs={name: other})
    for op in reference.similar_ops:
        yield LikelyCause(CauseKind.OTHER_OP, op), Change(op=op)


def _operands(reference: Reference) -> Iterator[_Guess]:
    operands = dict(itertools.islice(reference.operands.items(), _MOST_OPERANDS))
    for (first, a), (second, b) in itertools.combinations(operands.items(), 2):
        if a.shape == b.shape or reference.is_elementwise:
            yield LikelyCause(CauseKind.SWAPPED, f"`{first}` and `{second}`"), Change({first: b, second: a})
    largest = max((x.shape for x in operands.values()), key=np.prod, default=())
    for name, x in operands.items():
        if len(operands) > 1:
            for value in (0, 1):
                yield (
                    LikelyCause(CauseKind.OPERAND_IGNORED, name, (value,)),
                    Change({name: np.full_like(x, value)}),
                )
        if reference.is_elementwise and 1 < x.size < np.prod(largest):
            yield LikelyCause(CauseKind.REPEATED, name), Change({name: np.resize(x, largest)})
        if x.ndim > 2 and name != next(iter(operands)) and not reference.is_elementwise:
            yield (
                LikelyCause(CauseKind.FLIPPED, name),
                Change({name: np.flip(x, tuple(range(2, x.ndim))).copy()}),
            )
        if x.ndim > 1 and min(x.shape[-2:]) > 1:
            transposed = x.reshape(x.swapaxes(-1, -2).shape).swapaxes(-1, -2)
            yield LikelyCause(CauseKind.TRANSPOSED, name), Change({name: transposed})
