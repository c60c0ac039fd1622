"""Telling the JUnit files that a command wrote from those that an earlier run left. None is removed."""

import glob
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

_Stamp = tuple[int, int, int, int]

_CLOCK_TICK_SECONDS = 0.05
"""File times advance in steps, so that a file written twice within one may look untouched."""


class Watched:
    """The files that one pattern matches, from before a command runs."""

    def __init__(self, pattern: str, folder: Path, variables: Mapping[str, str]) -> None:
        template = Template(pattern)
        values = {name: variables[name] for name in template.get_identifiers()}
        self.name = template.substitute(values)
        escaped = {name: glob.escape(value) for name, value in values.items()}
        self._glob = Template(pattern.replace("[", "[[]")).substitute(escaped)
        self._folder = folder
        self._before = self._stamps()
        if self._before:
            time.sleep(_CLOCK_TICK_SECONDS)

    def written(self) -> list[str]:
        return sorted(name for name, stamp in self._stamps().items() if self._before.get(name) != stamp)

    def absence(self) -> str:
        """For when nothing was written."""
        stale = "; what is there was left by an earlier run" if self._stamps() else ""
        return f"the command wrote no JUnit file at {self.name}{stale}"

    def _stamps(self) -> dict[str, _Stamp]:
        stamps = {}
        for name in glob.iglob(self._glob, root_dir=self._folder, recursive=True, include_hidden=True):  # noqa: PTH207
            with suppress(OSError):
                if (path := self._folder / name).is_file():
                    found = path.stat()
                    stamps[name] = (found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino)
        return stamps
