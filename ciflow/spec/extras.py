"""Importing what only model suites need."""

import importlib
from typing import Any

from ciflow.spec.errors import CannotRun

_HELP = "install ciflow with its extra `models`; in a checkout: pip install '.[run,models]'"


def required(module: str, help: str = _HELP) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CannotRun(f"this needs {module}, which cannot be imported: {error}", help) from error
