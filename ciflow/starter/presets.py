"""What `init` can be asked for."""

from dataclasses import dataclass
from enum import StrEnum

from ciflow.spec.names import Vocabulary
from ciflow.spec.platforms import Backend


class Preset(StrEnum):
    JS = "js"
    RUST = "rust"
    TORCH = "torch"
    WGSL = "wgsl"


class MachinePreset(StrEnum):
    LINUX = "linux"
    MAC = "mac"
    WINDOWS = "windows"
    NVIDIA = "nvidia"
    AMD = "amd"
    INTEL = "intel"


SELF_HOSTED = frozenset({MachinePreset.NVIDIA, MachinePreset.AMD, MachinePreset.INTEL})

PRESETS = Vocabulary(
    "preset",
    Preset,
    {
        **dict.fromkeys(["javascript", "typescript", "npm", "browser", "webgpu", "wasm"], Preset.JS),
        **dict.fromkeys(["cargo", "wgpu"], Preset.RUST),
        **dict.fromkeys(["python", "pytorch"], Preset.TORCH),
    },
)
MACHINE_PRESETS = Vocabulary(
    "machine",
    MachinePreset,
    {
        **dict.fromkeys(["macos", "apple", "mps"], MachinePreset.MAC),
        "cuda": MachinePreset.NVIDIA,
        "rocm": MachinePreset.AMD,
        "xpu": MachinePreset.INTEL,
    },
)


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A suite that passes as it is written. Its files are in samples/."""

    suite: str
    library: str
    kernel: str
    """The file that holds the arithmetic."""
    backends: tuple[Backend, ...]
    reference: str | None = None
    """The file that defines an op which the catalogue lacks."""


_WGSL = Sample(
    suite="sample-wgsl", library="kernels.toml", kernel="relu.wgsl", backends=(Backend.CHROMIUM, Backend.WGPU)
)
SAMPLES = {
    Preset.JS: Sample(
        suite="sample-js", library="adapter.mjs", kernel="relu.wgsl", backends=(Backend.CHROMIUM,)
    ),
    Preset.RUST: _WGSL,
    Preset.TORCH: Sample(
        suite="sample-torch",
        library="adapter.py",
        kernel="adapter.py",
        backends=(Backend.TORCH,),
        reference="reference.py",
    ),
    Preset.WGSL: _WGSL,
}
