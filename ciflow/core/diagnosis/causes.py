"""The usual mistakes in a kernel, of which one may explain a wrong result."""

from dataclasses import dataclass
from enum import StrEnum


class CauseKind(StrEnum):
    UNWRITTEN = "never-written"
    UNCHANGED = "input-unchanged"
    ZEROS = "zeros"
    UNINITIALISED = "uninitialised-memory"
    OUT_OF_BOUNDS = "out-of-bounds"
    UNSTABLE = "differs-between-calls"
    MISSING_BARRIER = "missing-barrier"
    SLIP = "one-edit"
    TUNING = "autotuning"
    STRIDES_IGNORED = "strides-ignored"
    TRANSPOSED = "transposed-operand"
    FLIPPED = "flipped-operand"
    SWAPPED = "swapped-operands"
    REPEATED = "broadcast-by-modulo"
    OPERAND_IGNORED = "operand-ignored"
    OTHER_ATTRIBUTE = "other-attribute"
    OTHER_OP = "other-op"
    TAIL_DROPPED = "tail-dropped"
    HEAD_DROPPED = "head-dropped"
    NEGATED = "negated"
    FACTOR = "constant-factor"
    OFFSET = "constant-offset"
    SHIFTED = "shifted"
    RESULT_TRANSPOSED = "transposed-result"
    REORDERED = "reordered"
    MISREAD = "other-elements"
    TRUNCATED = "rounded-toward-zero"
    NARROW = "16-bit-values"
    NARROW_ACCUMULATOR = "16-bit-accumulator"
    F16_ARITHMETIC = "f16-arithmetic"
    TF32 = "tf32"
    BF16_PRODUCTS = "bf16-products"
    QUANTIZED_ACTIVATIONS = "quantized-activations"


LOWER_PRECISIONS = (CauseKind.F16_ARITHMETIC, CauseKind.TF32, CauseKind.BF16_PRODUCTS)
RACES = (CauseKind.UNSTABLE, CauseKind.MISSING_BARRIER)
"""Only a few cases of an op are tested for these."""

_SENTENCES = {
    CauseKind.UNWRITTEN: "the wrong elements were never written, and hold uninitialised memory",
    CauseKind.UNCHANGED: "the wrong elements were never written: they still hold the values of `{subject}`",
    CauseKind.ZEROS: "the wrong elements are all 0, as if they were never written",
    CauseKind.UNINITIALISED: (
        "its result depends on uninitialised memory: ciflow fills what it allocates, as with torch.empty, "
        "with {subject}"
    ),
    CauseKind.OUT_OF_BOUNDS: "it reads out of bounds: ciflow surrounds each argument with {subject}",
    CauseKind.UNSTABLE: "its result differs from call to call, as with a race or uninitialised memory",
    CauseKind.MISSING_BARRIER: "a race: the case passes with a workgroupBarrier() after {subject}",
    CauseKind.SLIP: "one edit passes all {0} cases that were tried: {subject}",
    CauseKind.TUNING: (
        "it is wrong only when it is tuned, which launches it several times: name what it updates in "
        "`restore_value` or `reset_to_zero` of triton.autotune"
    ),
    CauseKind.STRIDES_IGNORED: "strides are ignored: this is the result for {subject} read as if contiguous",
    CauseKind.TRANSPOSED: "this is the result for `{subject}` read as if it were transposed",
    CauseKind.FLIPPED: "this is the result for `{subject}` flipped, as in a true convolution",
    CauseKind.SWAPPED: "this is the result for {subject} swapped",
    CauseKind.REPEATED: "this is the result for `{subject}` repeated end to end, instead of broadcast",
    CauseKind.OPERAND_IGNORED: "`{subject}` is ignored: this is the result for a `{subject}` of all {0}s",
    CauseKind.OTHER_ATTRIBUTE: "this is the result for {subject}",
    CauseKind.OTHER_OP: "this is the result of `{subject}`",
    CauseKind.TAIL_DROPPED: "a tail is dropped: only the first {0:,} of {1:,} along {subject} are used",
    CauseKind.HEAD_DROPPED: "terms are dropped: only the last {0:,} of {1:,} along {subject} are used",
    CauseKind.NEGATED: "the wrong elements have the opposite sign",
    CauseKind.FACTOR: "a constant factor: the wrong elements are {0:.6g} times the expected ones",
    CauseKind.OFFSET: "a constant offset: the wrong elements are the expected ones {0:+.6g}",
    CauseKind.SHIFTED: "an index is off: position i of dimension {0} holds what belongs at i{1:+}",
    CauseKind.RESULT_TRANSPOSED: "the result is written transposed",
    CauseKind.REORDERED: "the values are right, but in the wrong places",
    CauseKind.MISREAD: "other elements are taken: {subject}",
    CauseKind.TRUNCATED: "the result is rounded toward zero, instead of to nearest",
    CauseKind.NARROW: "the result has passed through {subject}: every element fits in 16 bits",
    CauseKind.NARROW_ACCUMULATOR: "a 16-bit accumulator: this is the result of adding up in {subject}",
    CauseKind.F16_ARITHMETIC: (
        "the error is within that of f16 arithmetic, as with a 16-bit accumulator: add up in f32, "
        'or if that is intended, set a suite\'s arithmetic = "f16"'
    ),
    CauseKind.TF32: (
        "the error is that of TF32, which Triton's `tl.dot` and cuDNN use for f32 by default: "
        'if that is intended, set matmul_precision = "high"'
    ),
    CauseKind.BF16_PRODUCTS: (
        'the error is within that of bf16 products: if those are intended, set matmul_precision = "medium"'
    ),
    CauseKind.QUANTIZED_ACTIVATIONS: (
        "the error is within that of activations that are rounded to 8 bits: "
        "if that is intended, set quantized_activations = true"
    ),
}


@dataclass(frozen=True)
class LikelyCause:
    kind: CauseKind
    subject: str = ""
    """What it concerns: an operand, an attribute, an op, a dtype or a line of source."""
    numbers: tuple[int | float, ...] = ()

    def __post_init__(self) -> None:
        try:
            str(self)
        except IndexError:
            raise ValueError(f"a cause of the kind {self.kind} needs more numbers") from None

    def __str__(self) -> str:
        return _SENTENCES[self.kind].format(*self.numbers, subject=self.subject)
