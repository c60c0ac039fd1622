"""Many decompositions load dynamo, which takes over a second, only to tell it not to compile them.

Until something else has loaded it, nothing is being compiled, so they can be called as they are. This uses
private APIs of PyTorch. If those change, dynamo is loaded as usual.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

import torch

_REPLACEMENT = "__dynamo_disable"
"""The attribute of a function in which `torch._disable_dynamo` keeps what it calls instead."""


def put_off_loading_dynamo(functions: Iterable[object]) -> None:
    """For these functions, and for those that they wrap."""
    disabling_code = torch._disable_dynamo(lambda: None).__code__  # type: ignore[attr-defined]
    pending, seen = list(functions), set()
    while pending:
        wrapper = pending.pop()
        if not isinstance(wrapper, FunctionType) or wrapper in seen:
            continue
        seen.add(wrapper)
        if wrapper.__code__ is disabling_code and (function := getattr(wrapper, "__wrapped__", None)):
            vars(function).setdefault(_REPLACEMENT, partial(_call, function, wrapper))
        for cell in wrapper.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                pending.append(cell.cell_contents)


def _call(function: Callable[..., Any], wrapper: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if "torch._dynamo" not in sys.modules:
        return function(*args, **kwargs)
    vars(function).pop(_REPLACEMENT, None)
    return wrapper(*args, **kwargs)
