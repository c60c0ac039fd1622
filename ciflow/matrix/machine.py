"""[machines.NAME]: where tests run."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from ciflow.matrix.fields import NOT_EMPTY, Line, Many, spelled
from ciflow.matrix.source import Mistake
from ciflow.matrix.stage import Stage
from ciflow.spec.platforms import ARCHES, GPUS, OS, SYSTEMS, TORCH_DEVICES, Arch, Gpu

_HOSTED = {
    (OS.LINUX, Arch.X86_64, Gpu.SOFTWARE): "ubuntu-24.04",
    (OS.LINUX, Arch.ARM64, Gpu.SOFTWARE): "ubuntu-24.04-arm",
    (OS.WINDOWS, Arch.X86_64, Gpu.SOFTWARE): "windows-2025",
    (OS.WINDOWS, Arch.ARM64, Gpu.SOFTWARE): "windows-11-arm",
    (OS.MACOS, Arch.ARM64, Gpu.APPLE): "macos-26",
    (OS.MACOS, Arch.ARM64, Gpu.SOFTWARE): "macos-26",
    (OS.MACOS, Arch.X86_64, Gpu.SOFTWARE): "macos-26-intel",
}


class Machine(Stage):
    os: Annotated[OS, spelled(SYSTEMS)] = Field(description=f"one of: {', '.join(OS)}")
    gpu: Annotated[Gpu, spelled(GPUS)] = Field(description=f"one of: {', '.join(Gpu)}")
    arch: Annotated[Arch, spelled(ARCHES)] | None = None
    device: Line | None = None
    runner: Annotated[Many[Line], NOT_EMPTY] | None = None

    @property
    def architecture(self) -> Arch:
        apple_silicon = self.os is OS.MACOS and self.gpu in (Gpu.APPLE, Gpu.SOFTWARE)
        return self.arch or (Arch.ARM64 if apple_silicon or self.os in (OS.ANDROID, OS.IOS) else Arch.X86_64)

    @property
    def torch_device(self) -> str | None:
        return self.device or TORCH_DEVICES.get(self.gpu)

    @property
    def hosted_runner(self) -> str | None:
        return _HOSTED.get((self.os, self.architecture, self.gpu))

    def mistakes(self) -> Iterator[Mistake]:
        if self.runner is None and self.hosted_runner is None:
            yield Mistake(
                ("gpu",),
                f"GitHub hosts no {self.os} {self.architecture} runner whose gpu is {self.gpu}",
                'name your own, such as runner = ["self-hosted", "gpu"]',
                given=("runner", "arch"),
            )
