"""Finding the torch device, and proving that it computes."""

import torch

from ciflow.backends.host import Adapter
from ciflow.spec.errors import CannotRun
from ciflow.spec.platforms import Gpu

_VENDORS = {"cpu": Gpu.SOFTWARE, "cuda": Gpu.NVIDIA, "xpu": Gpu.INTEL, "mps": Gpu.APPLE}


def open_device(name: str | None) -> tuple[torch.device, Adapter]:
    """With no name, the CPU. A device can claim to be available and then fail, so it must do a sum."""
    try:
        device = torch.device(name or "cpu")
        answer = (torch.ones(3, device=device) * 2).sum().item()
    except Exception as error:
        message = f"the torch device {name} does not work here: {str(error).strip().splitlines()[0]}"
        raise CannotRun(message, "install its driver, and a build of torch for it") from error
    if answer != 6:
        raise CannotRun(f"the torch device {name} says that 2 + 2 + 2 is {answer}")
    gpu = Gpu.AMD if device.type == "cuda" and torch.version.hip else _VENDORS.get(device.type, Gpu.OTHER)
    return device, Adapter(name=str(device), gpu=gpu, versions={"torch": str(torch.__version__)})
