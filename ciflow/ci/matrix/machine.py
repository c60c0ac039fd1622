"""[machines.NAME]: where tests run."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from ciflow.ci.matrix.browsers import Browsers, browser_mistakes
from ciflow.ci.matrix.docker import Docker
from ciflow.ci.matrix.runners import HOSTED, RunnerLabels, is_hosted_intel_mac
from ciflow.ci.matrix.stage import Stage
from ciflow.core.errors import BadInput
from ciflow.core.names import quoted
from ciflow.core.platforms import ARCHES, GPUS, OS, SYSTEMS, TORCH_DEVICES, Arch, Gpu
from ciflow.core.toml.fields import NOT_EMPTY, OneLine, one_of
from ciflow.core.toml.source import Mistake

_INDEX = re.compile(r"default|(nightly/|test/)?(cpu|xpu|cu[0-9]+|rocm[0-9.]+)|https?://[\w./:%~+-]+")


def _docker_table(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    return value


def parse_index(text: str) -> str:
    if not _INDEX.fullmatch(text):
        help = 'use a PyTorch index such as "cu126", a URL, or "default" for the index that pip uses'
        raise BadInput(f"{quoted(text)} is not a package index", help)
    return text


def _launcher(text: str) -> str:
    """After `;` or `#`, the command that ciflow appends would run on the runner, or not at all."""
    help = 'write it like "ssh gpu-box", or name a script that passes "$@" on'
    words = shlex.shlex(text, punctuation_chars=True)
    words.commenters, words.whitespace_split = "", True
    try:
        shlex.split(text)
        has_syntax = any(word[0] in ";&|<>#" for word in words)
    except ValueError as error:
        raise BadInput(f"`launcher` is not a valid command: {str(error).lower()}", help) from error
    if has_syntax:
        raise BadInput("`launcher` must be one command, to which ciflow appends the command to run", help)
    return text


class Machine(Stage):
    os: Annotated[OS, one_of(SYSTEMS)] = Field(description=f"one of: {', '.join(OS)}")
    gpu: Annotated[Gpu, one_of(GPUS)] = Field(description=f"one of: {', '.join(Gpu)}")
    arch: Annotated[Arch, one_of(ARCHES)] | None = Field(
        default=None, description="Default: `arm64` for phones and Apple silicon; else `x86_64`."
    )
    device: OneLine | None = Field(
        default=None, description="The torch device. Default: `cuda`, `xpu`, `mps` or `cpu`, by the GPU."
    )
    browsers: Annotated[Browsers, NOT_EMPTY] = Field(
        default=(), description='Run only these of a suite\'s browsers. `"chrome@140"` pins a major version.'
    )
    runner: RunnerLabels | None = Field(
        default=None, description="Labels or a runner group, as in `runs-on`. Default: GitHub-hosted."
    )
    launcher: Annotated[OneLine, AfterValidator(_launcher)] | None = Field(
        default=None, description='A command that runs its arguments where the GPU is, such as `"ssh lab"`.'
    )
    docker: Annotated[Docker | None, BeforeValidator(_docker_table, json_schema_input_type=Docker | bool)] = (
        Field(None, description="`true`, or a table, to run in a container. Linux only.")
    )
    own_python: bool = Field(default=False, description="Use the Python and packages already on the runner.")
    torch_index: Annotated[OneLine, AfterValidator(parse_index)] | None = Field(
        default=None, description='Where torch comes from: such as `"cu126"`, a URL, or `"default"`.'
    )

    @property
    def architecture(self) -> Arch:
        apple_silicon = self.os is OS.MACOS and self.gpu in (Gpu.APPLE, Gpu.SOFTWARE)
        return self.arch or (Arch.ARM64 if apple_silicon or self.os in (OS.ANDROID, OS.IOS) else Arch.X86_64)

    @property
    def torch_device(self) -> str | None:
        return self.device or TORCH_DEVICES.get(self.gpu)

    @property
    def hosted_runner(self) -> str | None:
        return HOSTED.get((self.os, self.architecture, self.gpu))

    @property
    def labels(self) -> RunnerLabels:
        """Where its jobs run on GitHub. A launcher only waits there, so the cheapest runner will do."""
        default = HOSTED[OS.LINUX, Arch.X86_64, Gpu.SOFTWARE] if self.launcher else self.hosted_runner
        return self.runner or (str(default),)

    @property
    def for_builds(self) -> "Machine":
        """With a launcher, builds run on a runner of this OS and arch, without the launcher's credentials."""
        if self.launcher is None:
            return self
        runner = self.runner or (HOSTED[self.os, self.architecture, Gpu.SOFTWARE],)
        for_launcher: dict[str, object] = {"secrets": (), "permissions": {}, "steps": (), "after": ()}
        return self.model_copy(update={"runner": runner, "own_python": False, **for_launcher})

    @property
    def has_launcher_credentials(self) -> bool:
        return self.launcher is not None and bool(self.secrets or "id-token" in self.permissions)

    @property
    def is_intel_mac(self) -> bool:
        return self.os is OS.MACOS and (self.architecture is Arch.X86_64 or is_hosted_intel_mac(self.labels))

    def mistakes(self) -> Iterator[Mistake]:
        yield from browser_mistakes(self.browsers, self.os)
        if self.launcher:
            yield from self._launcher_mistakes()
        elif self.runner is None and self.hosted_runner is None:
            yield Mistake(
                ("gpu",),
                f'there is no GitHub-hosted {self.os} {self.architecture} runner with gpu = "{self.gpu}"',
                'give the labels of your own runner, such as runner = ["self-hosted", "gpu"], '
                "or a `launcher`",
                depends_on=("runner", "launcher", "arch"),
            )
        if self.docker is None:
            return
        yield from (replace(mistake, at=("docker", *mistake.at)) for mistake in self.docker.mistakes())
        if self.os is not OS.LINUX:
            message = f"`docker` works on linux only, but this machine runs {self.os}"
            yield Mistake(("docker",), message, "remove `docker`", on_key=True)
        if self.own_python:
            message = "`own_python` has no effect with `docker`, which always uses the image's Python"
            yield Mistake(("own_python",), message, "remove one of the two", on_key=True)

    def _launcher_mistakes(self) -> Iterator[Mistake]:
        if self.os not in (OS.LINUX, OS.MACOS):
            message = f"a launcher can run jobs on linux or macos, but this machine runs {self.os}"
            yield Mistake(("launcher",), message, "use a self-hosted `runner` instead", on_key=True)
        if self.docker:
            message = "`docker` starts a container on the runner, but with `launcher` the tests run elsewhere"
            help = 'remove `docker`, and have the launcher start one, as in "ssh lab docker run -i IMAGE"'
            yield Mistake(("docker",), message, help, on_key=True)
