"""Telling a user where their own code raised."""

import traceback
from pathlib import Path

_CIFLOW = Path(__file__).parents[1]


def described(error: BaseException, own: Path, longest: int | None = None) -> str:
    """The exception, and the last line that it passed through of `own`: a file, or a project's folder."""
    places = [
        f" (at {path.name}:{frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if _is_own(path := Path(frame.filename), own)
    ]
    return f"{type(error).__name__}: {str(error).strip()[:longest]}{''.join(places[-1:])}"


def _is_own(path: Path, own: Path) -> bool:
    is_installed = "site-packages" in path.parts or path.is_relative_to(_CIFLOW)
    return path == own or (path.is_relative_to(own) and not is_installed)
