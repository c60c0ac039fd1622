"""A sample from `ciflow init`. It computes relu on the machine's device, and runs none of your code yet.

Import your package here, and call it in `run`. A call has op, dtype, attrs and inputs.
"""

from typing import Any

import torch


def supports(call: Any) -> bool | str:
    """True, or the reason for a skip."""
    return call.op == "relu" or "the sample adapter has only relu"


def run(call: Any) -> list[torch.Tensor]:
    """Inputs are on the device, and may be strided views. Results must be on it too."""
    (x,) = call.inputs
    return [torch.where(x <= 0, 0, x)]
