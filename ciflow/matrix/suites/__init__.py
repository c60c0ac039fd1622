"""[suites.NAME]: what is tested. One module a kind."""

import importlib
from typing import Any

from ciflow.matrix.suites.base import Suite
from ciflow.spec.names import Vocabulary

_MODELS = {"ops": "OpsSuite", "opinfo": "OpInfoSuite", "pytest": "PytestSuite", "command": "CommandSuite"}
_KINDS = Vocabulary("kind of suite", _MODELS)


def model_of(raw: Any) -> type[Suite]:
    """The model that a suite's `kind` asks for."""
    kinds = [value for key, value in raw.items() if key.lower() == "kind"] if isinstance(raw, dict) else []
    kind = _KINDS.parse(kinds[0]) if kinds else "ops"
    model: type[Suite] = getattr(importlib.import_module(f"{__name__}.{kind}"), _MODELS[kind])
    return model
