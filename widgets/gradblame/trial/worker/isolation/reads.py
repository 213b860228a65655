"""Limits what an answer to an exercise can read: Python's installation, and its own folder."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gradblame.trial.worker.isolation import linux
from gradblame.trial.worker.isolation.effects import Checks

_PACKAGE = Path(__file__).resolve().parents[3]
_SOLUTIONS = (_PACKAGE / "course", _PACKAGE / "notebooks")
_IN_A_PREFIX = (
    *("bin", "lib", "lib64", "DLLs", "Lib", "Library", "Scripts", "pyvenv.cfg"),
    *(f"share/{name}" for name in ("fonts", "locale", "matplotlib", "terminfo", "zoneinfo")),
)
_SYSTEM = ("/dev", "/etc", "/proc", "/sys", "/System", "/nix/store", "/gnu/store")


class ReadableFiles:
    """The folders in which an answer may read. No sheet, roster or submission belongs there."""

    def __init__(self, scratch: Path, callers_folder: str) -> None:
        prefixes = (sys.prefix, sys.base_prefix, "/", "/usr", "/usr/local")
        folders: list[str | Path] = [
            scratch,
            *_SYSTEM,
            *(Path(prefix, name) for prefix in prefixes for name in _IN_A_PREFIX),
            *(entry for entry in sys.path if any(Path(entry).glob("*.dist-info"))),
            *sys.modules["torch"].__path__,
            Path(os.__file__).parent,
            _PACKAGE,
        ]
        self._allowed = {Path(os.path.realpath(folder)) for folder in folders}
        self._hidden = {*_SOLUTIONS, scratch.parent, Path(callers_folder).resolve()} - self._allowed
        """Of the allowed and the hidden folders that hold a file, the innermost decides."""

    def enforce(self) -> None:
        """Have Landlock refuse all other reads, also by compiled code."""
        parts = (part for folder in self._allowed for part in self._visible_parts(folder))
        linux.allow_reads_only_under(parts, may_list=self._allowed)

    def checks(self) -> Checks:
        """Return checks that refuse them in Python, where there is no Landlock."""
        return dict.fromkeys(("open", "os.listdir", "os.scandir"), self._check)

    def _check(self, file: Any, *_: Any) -> Exception | None:
        if isinstance(file, int) or file == os.devnull:
            return None
        path = Path(os.path.realpath(os.fsdecode(file or ".")))
        known = (up for up in (path, *path.parents) if up in self._allowed or up in self._hidden)
        if next(known, None) in self._allowed:
            return None
        return PermissionError(errno.EACCES, os.strerror(errno.EACCES), file)

    def _visible_parts(self, folder: Path) -> Iterator[Path]:
        """Landlock can only allow, so a folder that holds a hidden one is replaced by its parts."""
        if not any(hidden.is_relative_to(folder) for hidden in self._hidden):
            yield folder
        elif folder not in self._hidden:
            for part in folder.iterdir():
                if not part.is_symlink():
                    yield from self._visible_parts(part)
