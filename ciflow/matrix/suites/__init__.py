"""[suites.NAME]: what is tested. One module a kind."""

import importlib
from typing import Any

from ciflow.matrix.suites.base import Suite
from ciflow.spec.names import Vocabulary

_MODELS = {
    "ops": "OpsSuite",
    "opinfo": "OpInfoSuite",
    "models": "ModelsSuite",
    "pytest": "PytestSuite",
    "command": "CommandSuite",
}
_KINDS = Vocabulary("kind of suite", _MODELS)


def _stated_kind(raw: Any) -> object:
    keys = raw if isinstance(raw, dict) else {}
    return next((value for key, value in keys.items() if key.lower() == "kind"), "ops")


def kind_of(raw: Any) -> str | None:
    """None if there is no such kind."""
    return _KINDS.find(str(_stated_kind(raw)))


def model_of(raw: Any) -> type[Suite]:
    kind = _KINDS.parse(_stated_kind(raw))
    model: type[Suite] = getattr(importlib.import_module(f"{__name__}.{kind}"), _MODELS[kind])
    return model
