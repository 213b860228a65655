"""Reads the text of the files and cells that a watch meets, and names them for its report."""

from __future__ import annotations

import functools
import linecache
import os
from pathlib import Path

from gradblame.source.cell_names import cell_name, cell_number
from gradblame.source.syntax import Syntax

_syntax_of = functools.lru_cache(maxsize=16)(Syntax)
"""A test suite or a notebook starts many watches on the same files."""


class SourceTexts:
    """Reads each file once, so that a later edit or `chdir` cannot change a report."""

    def __init__(self) -> None:
        self._folder = Path.cwd()
        self._files: dict[str, Syntax] = {}
        self._texts: dict[str, str] = {}

    def syntax(self, filename: str) -> Syntax:
        if filename not in self._files:
            self._files[filename] = _syntax_of(self._read(filename))
        return self._files[filename]

    def name(self, filename: str) -> str:
        """Return the `Site.file` for a code object's filename."""
        number = cell_number(filename)
        name = _file_name(self._folder, filename) if number is None else cell_name(number)
        self._texts[name] = self.syntax(filename).text
        return name

    def forget_files(self) -> None:
        """Read each file again when it is next needed: a kernel may reload an edited module."""
        self._files.clear()

    def text_of(self, name: str) -> str:
        return self._texts.get(name, "")

    def _read(self, filename: str) -> str:
        linecache.checkcache(filename)
        if filename not in linecache.cache and not filename.startswith("<"):
            filename = str(self._folder / filename)
        return "".join(linecache.getlines(filename)).replace("\r\n", "\n")


@functools.lru_cache(maxsize=1000)
def _file_name(folder: Path, filename: str) -> str:
    if filename.startswith("<"):
        return filename
    path = Path(os.path.normpath(folder / filename))
    if path.is_relative_to(folder) and folder != folder.parent:
        return path.relative_to(folder).as_posix()
    if path.is_relative_to(Path.home()):
        return "~/" + path.relative_to(Path.home()).as_posix()
    return path.as_posix()
