"""Naming the code under test, and which backends can run it."""

from enum import StrEnum
from pathlib import PurePosixPath

from ciflow.spec.errors import BadInput
from ciflow.spec.names import Vocabulary, quoted, suggestion
from ciflow.spec.platforms import Backend


class Shipped(StrEnum):
    BUILTIN = "builtin"
    INDUCTOR = "inductor"
    ONNXRUNTIME_WEB = "onnxruntime-web"
    ONNXRUNTIME_WEB_NATIVE = "onnxruntime-web/webgpu"
    """The package's other WebGPU engine, named by its import."""
    TFJS = "tfjs"


SHIPPED = Vocabulary(
    "library",
    Shipped,
    {
        **dict.fromkeys(["onnxruntime", "ort", "ort-web"], Shipped.ONNXRUNTIME_WEB),
        **dict.fromkeys(["tensorflow.js", "tensorflowjs", "tf.js", "@tensorflow/tfjs"], Shipped.TFJS),
    },
)

_BROWSERS = frozenset(backend for backend in Backend if backend.is_browser)
_SHIPPED_BACKENDS = {
    Shipped.BUILTIN: frozenset(Backend),
    Shipped.INDUCTOR: frozenset({Backend.TORCH}),
    Shipped.ONNXRUNTIME_WEB: _BROWSERS,
    Shipped.ONNXRUNTIME_WEB_NATIVE: _BROWSERS,
    Shipped.TFJS: _BROWSERS,
}
_SUFFIX_BACKENDS = {
    ".mjs": _BROWSERS,
    ".py": frozenset({Backend.TORCH}),
    ".toml": _BROWSERS | {Backend.WGPU},
}


def parse_library(text: str) -> str:
    """The name of a shipped library, or the path of an adapter with forward slashes."""
    if name := SHIPPED.find(text):
        return name.value
    path = PurePosixPath(text.strip().replace("\\", "/"))
    if path.suffix.lower() not in _SUFFIX_BACKENDS:
        paths = f"or give the path of an adapter that ends in {' or '.join(_SUFFIX_BACKENDS)}"
        raise BadInput(f"unknown library {quoted(text)}", f"{suggestion(text, SHIPPED.names)} ({paths})")
    return str(path)


def is_shipped(library: str) -> bool:
    return library in SHIPPED.names


def is_javascript(library: str) -> bool:
    return all(backend.is_browser for backend in backends_of(library))


def backends_of(library: str) -> frozenset[Backend]:
    if is_shipped(library):
        return _SHIPPED_BACKENDS[Shipped(library)]
    return _SUFFIX_BACKENDS[PurePosixPath(library).suffix.lower()]
