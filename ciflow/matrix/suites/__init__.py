"""[suites.NAME]: what is tested. One module a kind."""

from typing import Any

from ciflow.matrix.suites.base import Suite
from ciflow.matrix.suites.ops import OpsSuite
from ciflow.spec.names import Vocabulary

_MODELS: dict[str, type[Suite]] = {"ops": OpsSuite}
_KINDS = Vocabulary("kind of suite", _MODELS)


def model_of(raw: Any) -> type[Suite]:
    """The model that a suite's `kind` asks for."""
    kinds = [value for key, value in raw.items() if key.lower() == "kind"] if isinstance(raw, dict) else []
    return _MODELS[_KINDS.parse(kinds[0])] if kinds else OpsSuite
