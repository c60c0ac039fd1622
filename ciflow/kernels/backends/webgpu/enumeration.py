"""The adapters that wgpu-py sees. This loads the GPU's driver, so only a worker imports it."""

import contextlib
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

import wgpu

from ciflow.core.platforms import gpu_named
from ciflow.kernels.backends.host import Adapter


@contextlib.contextmanager
def _runtime_folder() -> Iterator[None]:
    """Mesa looks for a display there, and prints an error if there is none to look in."""
    if sys.platform == "linux" and not os.environ.get("XDG_RUNTIME_DIR", "").startswith("/"):
        with tempfile.TemporaryDirectory(prefix="ciflow-") as folder:
            os.environ["XDG_RUNTIME_DIR"] = folder
            yield
    else:
        yield


@cache
def _speed_up_cffi() -> None:
    """cffi parses all of wgpu's typedefs again for each type name, which takes most of a second."""
    from wgpu.backends.wgpu_native import ffi

    try:
        parser = ffi._parser
        parse, declarations = parser._parse, parser._declarations
    except AttributeError:  # they are private
        return

    def parse_with_own_typedefs(source: str) -> Any:
        keys = (f"typedef {word}" for word in re.findall(r"\w+", source))
        parser._declarations = {key: declarations[key] for key in keys if key in declarations}
        try:
            return parse(source)
        finally:
            parser._declarations = declarations

    parser._parse = parse_with_own_typedefs


def native_adapters() -> list[Any]:
    _speed_up_cffi()
    with _runtime_folder():
        found = wgpu.gpu.enumerate_adapters_sync()
    # OpenGL lacks too much of WebGPU to stand in for it.
    usable = [adapter for adapter in found if adapter.info["backend_type"] != "OpenGL"]
    return sorted(usable, key=lambda adapter: adapter.info["adapter_type"] != "DiscreteGPU")


def identity_of(adapter: Any) -> Adapter:
    info = adapter.info
    return Adapter(
        name=f"{info['device']} on {info['backend_type']}",
        gpu=gpu_named(f"{info['vendor']} {info['device']}", fallback=info["adapter_type"] == "CPU"),
        features=tuple("subgroups" if name == "subgroup" else name for name in adapter.features),
        limits={
            re.sub("-(.)", lambda found: found[1].upper(), name): n for name, n in adapter.limits.items()
        },
        versions={"wgpu": wgpu.__version__, "driver": info["description"]},
    )


def serve(_: None) -> tuple[dict[str, list[Adapter]], None]:
    by_api = defaultdict(list)
    for adapter in native_adapters():
        by_api[adapter.info["backend_type"]].append(identity_of(adapter))
    return dict(by_api), None
