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
_IN_A_PREFIX = ("bin", "lib", "lib64", "share", "DLLs", "Lib", "Library", "Scripts", "pyvenv.cfg")
_SYSTEM = ("/dev", "/etc", "/proc", "/sys", "/System", "/nix/store", "/gnu/store")


class ReadableFiles:
    """The folders in which an answer may read. No sheet, roster or submission belongs there."""

    def __init__(self, scratch: Path) -> None:
        prefixes = (sys.prefix, sys.base_prefix, "/", "/usr", "/usr/local")
        imported = (getattr(sys.modules[name], "__path__", ()) for name in ("gradblame", "torch"))
        folders: list[str | Path] = [
            scratch,
            *_SYSTEM,
            *(Path(prefix, name) for prefix in prefixes for name in _IN_A_PREFIX),
            *(entry for entry in sys.path if any(Path(entry).glob("*.dist-info"))),
            *(folder for package in imported for folder in package),
            Path(os.__file__).parent,
        ]
        self._folders = {Path(os.path.realpath(folder)) for folder in folders}

    def enforce(self) -> None:
        """Have Landlock refuse all other reads, also by compiled code."""
        parts = (part for folder in self._folders for part in _without_solutions(folder))
        linux.allow_reads_only_under(parts, may_list=self._folders)

    def checks(self) -> Checks:
        """Return checks that refuse them in Python, where there is no Landlock."""
        return dict.fromkeys(("open", "os.listdir", "os.scandir"), self._check)

    def _check(self, file: Any, *_: Any) -> Exception | None:
        if isinstance(file, int) or file == os.devnull:
            return None
        path = Path(os.path.realpath(os.fsdecode(file or ".")))
        above = {path, *path.parents}
        if above & self._folders and above.isdisjoint(_SOLUTIONS):
            return None
        return PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(file))


def _without_solutions(folder: Path) -> Iterator[Path]:
    """Landlock can only allow, so a folder that holds solutions is replaced by its other parts."""
    if folder in _SOLUTIONS:
        return
    if folder not in _SOLUTIONS[0].parents:
        yield folder
        return
    for part in folder.iterdir():
        if not part.is_symlink():
            yield from _without_solutions(part)
