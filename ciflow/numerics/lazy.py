"""torch, imported when it is first used. Listing cases and drawing their inputs must work without it."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["torch"]


class _Torch:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("torch"), name)


if TYPE_CHECKING:
    import torch
else:
    torch = _Torch()
