"""Lists the files that were handed in, in folders and in zips.

A zip is read where it is and never unpacked, so none of its entries can be written anywhere.
"""

from __future__ import annotations

import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from msgspec import Struct

from gradblame.course.grading.stamps import is_unchanged_page
from gradblame.model.errors import GradblameError
from gradblame.source.notebook import LIMIT_MB
from gradblame.storage.files import MEGABYTE, read_file

ZIP_LIMIT_MB, ZIP_LIMIT_FILES = 1_000, 50_000
"""For the platform's zip, unpacked. A student's own zip has the limit of a notebook."""

_NOTEBOOK_START = re.compile(rb'\W*\{\s*"(cells|nbformat|nbformat_minor|metadata)"\s*:')
_HEAD = 200
_OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".7z", ".rar")
# RuntimeError: a password, or a compression method that Python lacks.
_ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(OSError, EOFError, ValueError, RuntimeError),
)


class HandedIn(Struct, frozen=True):
    """One file, or an empty folder."""

    path: str
    """Inside the folder or zip that was named, with "/" between its parts."""
    notebook: bytes | None = None
    """The content, if the file looks like a notebook."""
    problem: str = ""
    """Why a file that may hold answers cannot be read."""


def files_in(given: Path) -> Iterator[HandedIn]:
    """Yield what a folder or a zip holds at any depth, or else the one file, with no path."""
    if not given.exists():
        raise GradblameError(f"{given} does not exist.")
    if given.is_dir():
        yield from _folder(given)
    elif given.suffix.lower() == ".zip":
        yield from _zip(given, str(given), "", ZIP_LIMIT_MB)
    elif given.suffix.lower() in _OTHER_ARCHIVES:
        raise GradblameError(f"{given} is not a zip. Unpack it, and name the folder.")
    else:
        try:
            yield HandedIn("", read_file(given, "notebook", LIMIT_MB))
        except GradblameError as error:
            yield HandedIn("", problem=str(error))


def _folder(root: Path) -> Iterator[HandedIn]:
    def refuse(error: OSError) -> None:
        raise GradblameError(f"Cannot read {error.filename}: {error.strerror}.")

    for parent, folders, files in os.walk(root, onerror=refuse):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        paths = [Path(parent, name) for name in sorted(files) if not _is_hidden(name)]
        if Path(parent) != root and not (paths or folders):
            yield HandedIn(Path(parent).relative_to(root).as_posix() + "/")
        for name in folders:
            if (link := Path(parent, name)).is_symlink() and Path(parent) == root:
                for each in _folder(link):  # deeper links are not followed: they may form a loop
                    yield HandedIn(f"{name}/{each.path}", each.notebook, each.problem)
        for path in filter(Path.is_file, paths):
            if path.stem.endswith("_feedback") and is_unchanged_page(path):
                continue  # it is named like a submission
            name = path.relative_to(root).as_posix()
            try:
                with path.open("rb") as file:
                    if path.suffix.lower() == ".zip":
                        yield from _inner_zip(path, name, ZIP_LIMIT_MB)
                    else:
                        yield _file(file, name)
            except OSError as error:
                yield HandedIn(name, problem=f"The file cannot be read: {error.strerror}.")


def _zip(source: Path | io.BytesIO, called: str, prefix: str, limit_mb: int) -> Iterator[HandedIn]:
    try:
        archive = zipfile.ZipFile(source)
    except _ZIP_ERRORS as error:
        raise GradblameError(f"{called} cannot be opened as a zip: {error}.") from None
    with archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
        size = sum(entry.file_size for entry in entries)
        if size > limit_mb * MEGABYTE or len(entries) > ZIP_LIMIT_FILES:
            raise GradblameError(
                f"{called} is too large: unpacked, a zip may hold {limit_mb:,} MB in "
                f"{ZIP_LIMIT_FILES:,} files. If you trust it, unpack it and name the folder."
            )
        for entry in entries:
            parts = [part for part in re.split(r"[/\\]", _name_of(entry)) if part.strip(".")]
            if not parts or any(map(_is_hidden, parts)):
                continue
            name = prefix + "/".join(parts)
            if entry.is_dir():
                yield HandedIn(f"{name}/")
                continue
            try:
                with archive.open(entry) as file:
                    if name.lower().endswith(".zip") and isinstance(source, Path):
                        inner = io.BytesIO(file.read(LIMIT_MB * MEGABYTE))
                        yield from _inner_zip(inner, name, LIMIT_MB)
                    else:
                        yield _file(file, name)
            except _ZIP_ERRORS as error:
                yield HandedIn(name, problem=f"The file cannot be unpacked: {error}.")


def _name_of(entry: zipfile.ZipInfo) -> str:
    """Return an entry's name. macOS writes it in UTF-8, without the flag that says so."""
    try:
        return (
            entry.filename if entry.flag_bits & 0x800 else entry.filename.encode("cp437").decode()
        )
    except UnicodeError:
        return entry.filename


def _inner_zip(source: Path | io.BytesIO, name: str, limit_mb: int) -> Iterator[HandedIn]:
    """Yield the files of a zip that was found on the way. A bad one does not stop the grading."""
    try:
        yield HandedIn(f"{name}/")
        yield from _zip(source, "The file", f"{name}/", limit_mb)
    except GradblameError as error:
        yield HandedIn(name, problem=str(error))


def _file(file: IO[bytes], name: str) -> HandedIn:
    """Read a file if it is a notebook. Browsers rename one to `answers.txt` or `answers.json`."""
    suffix, head = PurePosixPath(name).suffix.lower(), file.read(_HEAD)
    if suffix in (".zip", *_OTHER_ARCHIVES):
        return HandedIn(name, problem="This is an archive. Unpack it, and grade again.")
    if suffix != ".ipynb" and not _NOTEBOOK_START.match(head):
        return HandedIn(name)
    data = head + file.read(LIMIT_MB * MEGABYTE)
    if len(data) > LIMIT_MB * MEGABYTE:
        return HandedIn(name, problem=f"The file is too large: the limit is {LIMIT_MB} MB.")
    return HandedIn(name, data)


def _is_hidden(name: str) -> bool:
    """Whether this is a checkpoint, a cache, or what macOS adds to a zip."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")
