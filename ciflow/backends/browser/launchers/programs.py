"""Finding browsers and their drivers: by a setting, on PATH, or where their installers put them."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ciflow.spec.errors import CannotRun


@dataclass(frozen=True, kw_only=True)
class Installed:
    name: str
    commands: tuple[str, ...]
    """Names on PATH, and absolute paths."""
    on_macos: str | None = None
    """Below an Applications folder."""
    on_windows: str | None = None
    """Below Program Files, or the user's own programs."""
    install: str

    @property
    def setting(self) -> str:
        return f"CIFLOW_{self.name.upper()}"

    @property
    def remedy(self) -> str:
        return f"{self.install}, or set {self.setting} to its path"

    def chosen(self) -> str | None:
        """What the setting names. A wrong setting is an error: another program must not run in its place."""
        if not (given := os.environ.get(self.setting)):
            return None
        if not (found := shutil.which(Path(given).expanduser())):
            raise CannotRun(f"{self.setting} is {given}, which is no program", self.remedy)
        return str(found)

    def find(self) -> str | None:
        places = [*self.commands]
        if self.on_macos:
            places += [f"{folder}/Applications/{self.on_macos}" for folder in ("", Path.home())]
        if self.on_windows:
            folders = map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA"))
            places += [str(Path(folder, self.on_windows)) for folder in folders if folder]
        return self.chosen() or next(filter(None, map(shutil.which, places)), None)

    def require(self) -> str:
        if (found := self.find()) is None:
            raise CannotRun(f"{self.name} is not installed", self.remedy)
        return found
