"""The versions that a job's matrix promises, and whether those that ran keep the promise."""

import re
from collections.abc import Mapping

PYTHON, TORCH, TORCH_INDEX = VERSION_KEYS = ("python", "torch", "torch_index")
NIGHTLY = "nightly"


def broken_promise(promised: Mapping[str, str], found: Mapping[str, str]) -> str | None:
    """`found` is a header's `versions`."""
    for key in (PYTHON, TORCH):
        if (wanted := promised.get(key)) and not _is(found.get(key, ""), wanted):
            return f"this job is for {key} {wanted}, and its tests have {found.get(key) or 'none'}"
    # PyTorch's index marks each build, but for those that it shares with pip's own.
    wanted, build = (
        promised.get(TORCH_INDEX, "").rstrip("/").rpartition("/")[2],
        found.get(TORCH, "").partition("+")[2],
    )
    if re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", wanted) and build and build != wanted:
        return f"this job is for torch from the index {wanted}, and its tests have {found[TORCH]}"
    return None


def _is(version: str, wanted: str) -> bool:
    release = version.partition("+")[0]
    if wanted == NIGHTLY:
        return ".dev" in release
    mark = "t" * wanted.endswith("t")  # Python without its lock
    return re.fullmatch(rf"{re.escape(wanted.removesuffix('t'))}(\.\d+)?{mark}", release) is not None
