"""Where PyTorch's own kernels miss ciflow's bounds. docs/backends.md lists them for users."""

import re
from dataclasses import dataclass

from ciflow.core.results import NOT_RUN, CaseResult
from ciflow.core.rules import Rule

_PYTORCH = "https://github.com/pytorch/pytorch"
_HALF = ("f16", "bf16")
_GRADIENTS = ("*-grad-*", "*/fuzz-*g")


@dataclass(frozen=True, kw_only=True)
class KnownFailure(Rule):
    """Unlike an xfail rule, it covers only one symptom, and is never stale."""

    symptom: str = r"^[\d,]+ of [\d,]+ wrong"
    """A regular expression for the reason of a failure. By default it is wrong values."""
    devices: tuple[str, ...] = ("cuda",)
    """Types of torch device. ROCm is `cuda` too, and is built from the same kernels."""
    fixed_in: tuple[int, int] | None = None

    def explains(self, failure: CaseResult) -> bool:
        return not failure.has(NOT_RUN) and re.search(self.symptom, failure.reason or "") is not None


_KNOWN_FAILURES = (
    KnownFailure(
        name="PyTorch's cumsum",
        selectors={"op": ("cumsum",), "dtype": _HALF},
        reason=f"it accumulates in 16 bits; see {_PYTORCH}/issues/180150",
    ),
    KnownFailure(
        name="PyTorch's group_norm",
        selectors={"op": ("group_norm",), "dtype": ("bf16",)},
        reason=f"it rounds the mean and rstd to bf16; see {_PYTORCH}/pull/183946",
        fixed_in=(2, 14),
    ),
    KnownFailure(
        name="PyTorch's group_norm in f16",
        selectors={"op": ("group_norm",), "dtype": ("f16",)},
        reason=f"it rounds eps to f16, and older releases the mean and rstd too; see {_PYTORCH}/pull/183946",
    ),
    KnownFailure(
        name="PyTorch's group_norm on the CPU",
        selectors={"op": ("group_norm",), "case": ("*/view-combo-*",)},
        reason="it takes the variance of a channels-last input in one pass, which cancels; "
        f"see {_PYTORCH}/blob/v2.13.0/aten/src/ATen/native/cpu/group_norm_kernel.cpp",
        symptom=r"^[\d,]+ of [\d,]+ wrong.*\nthe call: group_norm\(channels-last",
        devices=("cpu",),
    ),
    KnownFailure(
        name="PyTorch's var and std",
        selectors={"op": ("var", "std"), "case": ("*/past-squares*",)},
        reason=f"the sum of the squares overflows f32; see {_PYTORCH}/issues/180156",
        devices=("cuda", "xpu"),
    ),
    KnownFailure(
        name="PyTorch's round",
        selectors={"op": ("round",), "dtype": _HALF, "attrs.decimals": ("*", "!0")},
        reason="it scales by a power of ten in 16 bits; "
        f"see {_PYTORCH}/blob/v2.13.0/aten/src/ATen/native/cuda/UnaryFractionKernels.cu",
    ),
    KnownFailure(
        name="PyTorch's losses",
        selectors={"op": ("nll_loss", "cross_entropy"), "dtype": _HALF, "attrs.reduction": ("mean", "sum")},
        reason=f"above rank 2, the samples are added up in 16 bits; see {_PYTORCH}/issues/29429",
    ),
    KnownFailure(
        name="PyTorch's nll_loss",
        selectors={"op": ("nll_loss",), "case": _GRADIENTS},
        reason=f"its backward pass refuses a view of rank 4; see {_PYTORCH}/issues/175084",
        symptom="grad_input must be contiguous",
    ),
    KnownFailure(
        name="PyTorch's interpolate",
        selectors={"op": ("interpolate",), "case": _GRADIENTS, "attrs.mode": ("nearest*",)},
        reason="at some sizes, its backward pass picks another neighbour than its forward pass; "
        f"see {_PYTORCH}/blob/v2.13.0/aten/src/ATen/native/cuda/UpSample.cuh",
    ),
)


def known_failures(device_type: str, torch_version: str) -> tuple[KnownFailure, ...]:
    release = tuple(map(int, torch_version.split(".")[:2]))
    return tuple(
        known
        for known in _KNOWN_FAILURES
        if device_type in known.devices and (known.fixed_in is None or release < known.fixed_in)
    )
