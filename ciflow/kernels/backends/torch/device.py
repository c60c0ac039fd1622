"""Opens the torch device, checks that it computes, and turns off TF32 and other reduced precision."""

import torch

from ciflow.core.errors import CannotRun
from ciflow.core.platforms import Gpu, torch_vendor
from ciflow.kernels.backends.host import Adapter, Target

# Switches under torch.backends that trade precision for speed. Some are on by default.
_REDUCED_PRECISION = (
    "cuda.matmul.allow_tf32",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cudnn.allow_tf32",
    "mkldnn.allow_tf32",
)


def _switch(path: str) -> tuple[object, str]:
    *owners, name = path.split(".")
    owner: object = torch.backends
    for part in owners:
        owner = getattr(owner, part)
    return owner, name


def _is_on(path: str) -> bool:
    try:
        return bool(getattr(*_switch(path)))
    except AttributeError:
        return False
    except RuntimeError:  # torch will not say once its newer `fp32_precision` has been set to TF32
        return True


def disable_reduced_precision() -> None:
    """Call it before an adapter's `setup`, which may turn one on again. The results record that."""
    for path in filter(_is_on, _REDUCED_PRECISION):
        setattr(*_switch(path), False)


def open_device(target: Target) -> tuple[torch.device, Adapter]:
    """The CPU, unless the target names a device."""
    name = target.device or "cpu"
    try:
        device = torch.device(name)
        if device.index is not None and device.type in ("cuda", "xpu"):
            # Events and Triton's kernels go to the current device.
            getattr(torch, device.type).set_device(device)
        _check_addition(device)
    except Exception as error:
        message = f"the torch device {name} does not work here: {str(error).strip().partition(chr(10))[0]}"
        help = "install its driver and a torch built for it; an out-of-tree device needs an adapter's `setup`"
        raise CannotRun(message, help) from error
    model = getattr(getattr(torch, device.type, None), "get_device_name", lambda _: "")(device)
    return device, Adapter(
        name=f"{device} ({model})" if model else str(device),
        gpu=_vendor(device, model, target.gpu),
        features=tuple(filter(_is_on, _REDUCED_PRECISION)),
        versions={"torch": str(torch.__version__)},
    )


def _vendor(device: torch.device, model: str, wanted: Gpu | None) -> Gpu:
    vendor = torch_vendor(device.type, model, is_rocm=bool(torch.version.hip))
    # A device of an unknown vendor may be a simulator, which a machine with gpu = "software" can run.
    return Gpu.SOFTWARE if vendor is Gpu.OTHER and wanted is Gpu.SOFTWARE else vendor


def _check_addition(device: torch.device) -> None:
    """A device can claim to be available and then fail."""
    x = torch.tensor([1.0, 2.0]).to(device)
    total = x + x
    synchronize(device)
    if (answer := total.cpu().tolist()) != [2, 4]:
        raise RuntimeError(f"[1, 2] + [1, 2] gave {answer}")


def needs_restart(device: torch.device) -> bool:
    """After an illegal memory access, for example, every later call to a CUDA device fails."""
    try:
        _check_addition(device)
    except Exception:
        return True
    return False


def synchronize(device: torch.device) -> None:
    """Waits for every stream, so that a late write or error belongs to the case that caused it."""
    kind = device.type
    if kind in ("cuda", "xpu"):
        getattr(torch, kind).synchronize(device)
    elif kind != "cpu" and (wait := getattr(getattr(torch, kind, None), "synchronize", None)):
        wait()
