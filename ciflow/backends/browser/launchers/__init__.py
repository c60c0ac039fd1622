"""One module a way to open a URL in a browser, and to close it again."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from ciflow.backends.browser.launchers import chromium, firefox
from ciflow.backends.host import Target
from ciflow.spec.errors import CannotRun
from ciflow.spec.platforms import Backend

Launcher = Callable[[str, Target], AbstractContextManager[None]]

_LAUNCHERS: dict[Backend, Launcher] = {Backend.CHROMIUM: chromium.launch, Backend.FIREFOX: firefox.launch}


def launcher_for(backend: Backend) -> Launcher:
    if backend not in _LAUNCHERS:
        raise CannotRun(f"ciflow cannot launch {backend}", f"it launches: {', '.join(_LAUNCHERS)}")
    return _LAUNCHERS[backend]
