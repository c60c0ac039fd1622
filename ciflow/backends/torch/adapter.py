"""Loading a Python adapter: `run`, and optionally `setup` and `supports`."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch

from ciflow.backends.host import Target
from ciflow.spec.errors import BadInput, CannotRun
from ciflow.spec.libraries import Shipped, is_shipped

_SHIPPED = {Shipped.BUILTIN: "ciflow.libraries.eager"}


class AdapterCall(NamedTuple):
    """What an adapter's `run` and `supports` are given."""

    op: str
    dtype: str
    attrs: dict[str, Any]
    inputs: list[torch.Tensor]


def described(error: BaseException, module: ModuleType) -> str:
    """The exception, and the last line of the adapter that it passed through."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == module.__file__
    ]
    where = f" (at {Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def load_adapter(target: Target) -> ModuleType:
    shipped = is_shipped(target.library)
    module = importlib.import_module(_SHIPPED[Shipped(target.library)]) if shipped else _load_file(target)
    if not callable(getattr(module, "run", None)):
        raise BadInput(
            f"{target.library} defines no function `run`", "add: def run(call) -> list[torch.Tensor]"
        )
    try:
        getattr(module, "setup", lambda: None)()
    except Exception as error:
        raise CannotRun(f"the setup of {target.library} failed: {described(error, module)}") from error
    return module


def _load_file(target: Target) -> ModuleType:
    path = target.library_path()
    spec = importlib.util.spec_from_file_location("ciflow_adapter", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As for a script, its neighbours and its project can be imported; but an installed package comes first.
    sys.path += [str(path.parent), str(target.folder)]
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise BadInput(f"cannot load {target.library}: {described(error, module)}") from error
    return module
