"""Sends Python's file functions through an `Overlay`, from the time that one is activated."""

# ruff: noqa: PTH100, PTH109, PTH112, PTH118

from __future__ import annotations

import functools
import gc
import genericpath
import glob
import importlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import BuiltinFunctionType
from typing import Any

from gradblame.hooks.file_functions import Use, redirect_paths
from gradblame.trial.worker.isolation.overlay import WRITE_FLAGS, Overlay
from gradblame.trial.worker.isolation.short_names import in_ascii

Function = Callable[..., Any]
_PATH_KEYWORDS = ("file", "path", "src", "database")
_overlay: Overlay | None = None


def activate(overlay: Overlay | None) -> None:
    global _overlay
    _overlay = overlay


@functools.cache
def install() -> None:
    """Replace the file functions. Call it early, before libraries take references to them."""
    # NumPy, tarfile and others have their own references to `open` by now.
    real = io.open
    holders = [holder for holder in gc.get_referrers(real) if type(holder) is dict]
    redirected = _patch(io, "open", _open)
    for holder in holders:
        if holder is not vars(sys.modules["_io"]):
            holder.update({key: redirected for key, value in holder.items() if value is real})
    for names, handler in (
        ("stat access statvfs listxattr getxattr", _reading(follow=True)),
        ("lstat readlink", _reading(follow=False)),
        ("chmod chown utime truncate setxattr removexattr chflags", _changing),
        ("remove unlink", _removing(folder=False)),
        ("rmdir", _removing(folder=True)),
        ("mkdir mkfifo", _creating),
        ("rename replace", _rename),
        ("open", _open_descriptor),
        ("listdir", _listdir),
        ("scandir", _scandir),
        ("symlink", _symlink),
        ("link", _link),
        ("chdir", _chdir),
        ("getcwd", lambda overlay, real: overlay.as_seen(real())),
    ):
        for name in names.split():
            if hasattr(os, name):
                _patch(os, name, handler)
    _redirect_direct_calls()
    with suppress(ImportError):
        import sqlite3

        sqlite3.dbapi2.connect = _patch(sqlite3, "connect", _connect)
    with suppress(ImportError):  # on Windows, shared memory ends with its last user
        shared_memory = importlib.import_module("_posixshmem")
        _patch(shared_memory, "shm_open", _in_shared_memory(os.open))
        _patch(shared_memory, "shm_unlink", _in_shared_memory(os.unlink))


@functools.cache
def install_in_torch() -> None:
    redirect_paths(_place_for_torch)


def _redirect_direct_calls() -> None:
    """Redirect the parts of the standard library that reach files without calling `os`."""
    for name in ("exists", "lexists", "isfile", "isdir", "islink"):  # written in C on Windows
        if hasattr(genericpath, name):
            setattr(os.path, name, getattr(genericpath, name))
    globber = getattr(glob, "_StringGlobber", None)  # behind `Path.glob` in Python 3.13
    for name in ("lstat", "scandir"):
        if isinstance(getattr(globber, name, None), BuiltinFunctionType):
            setattr(globber, name, getattr(os, name))
    if hasattr(windows := sys.modules.get("_winapi"), "CopyFile2"):
        vars(windows)["CopyFile2"] = _copy_through_open  # behind `shutil.copy2` from Python 3.12 on


def _copy_through_open(source: str, target: str, *_flags: Any) -> None:
    shutil.copystat(source, shutil.copyfile(source, target))


def _place_for_torch(file: Any, use: Use) -> Any:
    """Return the path to hand to a function that opens `file` from C++."""
    if _overlay is None or not (file and isinstance(file, str | os.PathLike)):
        return file
    with _overlay.bypassed():
        if use == "read":
            place = _to_read(_overlay, os.fspath(file))
            sys.audit("open", place, "r", os.O_RDONLY)
            return in_ascii(place)
        return in_ascii(_overlay.to_write(_overlay.locate(file), use == "update"))


class _Redirected:
    """Replaces a builtin. It is no function, so that it does not bind as a class attribute."""

    def __init__(self, real: Function, handler: Function) -> None:
        functools.update_wrapper(self, real)
        self._real, self._handler = real, handler

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _overlay is None or _overlay.is_bypassed:
            return self._real(*args, **kwargs)
        if not args and (key := next((k for k in _PATH_KEYWORDS if k in kwargs), None)):
            args = (kwargs.pop(key),)
        with _overlay.bypassed():
            return self._handler(_overlay, self._real, *args, **kwargs)

    def __reduce__(self) -> str:
        return self._real.__name__


def _patch(module: Any, name: str, handler: Function) -> Function:
    real = getattr(module, name)
    redirected = _Redirected(real, handler)
    setattr(module, name, redirected)
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if real in supported:
            supported.add(redirected)
    return redirected


def _to_read(overlay: Overlay, file: Any, dir_fd: int | None = None, follow: bool = True) -> Any:
    """Return the path to read. An unchanged file keeps its spelling, for error messages."""
    if isinstance(file, int) or not overlay.touched:
        return file
    path = overlay.locate(file, dir_fd, follow)
    place = overlay.to_read(path)
    return (
        file
        if place == os.path.abspath(file) and dir_fd is None and _is_in_real_folder()
        else place
    )


def _is_in_real_folder() -> bool:
    return _overlay is not None and _overlay.as_seen(os.getcwd()) == os.getcwd()


def _open(
    overlay: Overlay, real: Function, file: Any, mode: str = "r", *args: Any, **kw: Any
) -> Any:
    if isinstance(file, int):
        return real(file, mode, *args, **kw)
    if opener := kw.get("opener"):  # it calls os.open, perhaps on another path

        def redirected_opener(path: Any, flags: int) -> Any:
            with overlay.bypassed(False):
                return opener(path, flags)

        return real(file, mode, *args, **{**kw, "opener": redirected_opener})
    if not set(mode) & set("wax+"):
        return real(_to_read(overlay, file), mode, *args, **kw)
    return real(overlay.to_write(overlay.locate(file), keep="w" not in mode), mode, *args, **kw)


def _open_descriptor(
    overlay: Overlay, real: Function, file: Any, flags: int, mode: int = 0o777, dir_fd: Any = None
) -> Any:
    path = overlay.locate(file, dir_fd)
    if flags & WRITE_FLAGS:
        keep = bool(flags & os.O_EXCL) or not flags & os.O_TRUNC or not flags & os.O_CREAT
        return real(overlay.to_write(path, keep), flags, mode)
    descriptor = real(overlay.to_read(path), flags, mode)
    overlay.folders[descriptor] = path
    return descriptor


def _reading(follow: bool) -> Function:
    def handler(overlay: Overlay, real: Function, file: Any, *args: Any, **kw: Any) -> Any:
        place = _to_read(overlay, file, kw.get("dir_fd"), kw.get("follow_symlinks", follow))
        return real(place, *args, **kw)

    return handler


def _changing(overlay: Overlay, real: Function, file: Any, *args: Any, **kw: Any) -> Any:
    if not isinstance(file, int):
        path = overlay.locate(file, kw.pop("dir_fd", None), kw.get("follow_symlinks", True))
        file = overlay.to_write(path)
    return real(file, *args, **kw)


def _creating(overlay: Overlay, real: Function, file: Any, *args: Any, **kw: Any) -> Any:
    path = overlay.locate(file, kw.pop("dir_fd", None), follow=False)
    return real(overlay.to_create(path), *args, **kw)


def _removing(folder: bool) -> Function:
    def handler(overlay: Overlay, _real: Function, file: Any, dir_fd: int | None = None) -> None:
        overlay.remove(overlay.locate(file, dir_fd, follow=False), folder)

    return handler


def _rename(overlay: Overlay, _real: Function, src: Any, dst: Any, **kw: Any) -> None:
    source = overlay.locate(src, kw.get("src_dir_fd"), follow=False)
    overlay.rename(source, overlay.locate(dst, kw.get("dst_dir_fd"), follow=False))


def _symlink(overlay: Overlay, real: Function, src: Any, dst: Any, *args: Any, **kw: Any) -> None:
    path = overlay.locate(dst, kw.pop("dir_fd", None), follow=False)
    real(src, overlay.to_create(path), *args, **kw)


def _link(overlay: Overlay, _real: Function, src: Any, dst: Any, **kw: Any) -> None:
    """Copy the file, since a write through a hard link would reach the real one."""
    source = overlay.to_read(overlay.locate(src, kw.get("src_dir_fd")))
    shutil.copy2(source, overlay.to_create(overlay.locate(dst, kw.get("dst_dir_fd"), follow=False)))


def _chdir(overlay: Overlay, real: Function, file: Any) -> None:
    """Enter the real folder if there is one, so that C libraries still find their files."""
    if not isinstance(file, int):
        path = overlay.locate(file)
        place = overlay.to_read(path)
        file = path if os.path.isdir(path) and os.path.isdir(place) else place
    real(file)


def _connect(overlay: Overlay, real: Function, database: Any, *args: Any, **kw: Any) -> Any:
    name, query = os.fsdecode(database), ""
    if kw.get("uri") and name.startswith("file:"):
        name, _, query = name.removeprefix("file:").partition("?")
    if name not in ("", ":memory:") and "mode=memory" not in query:
        database = overlay.to_write(overlay.locate(name))
        database = f"file:{database}?{query}" if query else database
    return real(database, *args, **kw)


def _in_shared_memory(redirected: Function) -> Function:
    """Keep named shared memory as a file of the trial, so that none is left behind."""

    def handler(overlay: Overlay, _real: Function, name: str, *args: Any, **kw: Any) -> Any:
        folder = "/dev/shm" if sys.platform == "linux" else tempfile.gettempdir()
        overlay.touched = True  # another process of the trial may have made it
        with overlay.bypassed(False):
            return redirected(os.path.join(folder, name.lstrip("/")), *args, **kw)

    return handler


def _listdir(overlay: Overlay, real: Function, file: Any = ".") -> Any:
    with _scandir(overlay, os.scandir, file) as entries:
        return [entry.name for entry in entries]


def _scandir(overlay: Overlay, real: Function, file: Any = ".") -> Any:
    if not overlay.touched or (isinstance(file, int) and file not in overlay.folders):
        return real(file)
    if isinstance(file, int):
        return _Listing(_Entry(entry, "") for entry in overlay.entries(overlay.folders[file]))
    file = "." if file is None else os.fspath(file)
    return _Listing(_Entry(entry, file) for entry in overlay.entries(overlay.locate(file)))


class _Entry:
    """Presents an `os.DirEntry` under the path by which the program knows it."""

    def __init__(self, entry: os.DirEntry[str], folder: Any) -> None:
        self._entry = entry
        self.name = os.fsencode(entry.name) if isinstance(folder, bytes) else entry.name
        self.path = os.path.join(folder, self.name)

    def __fspath__(self) -> Any:
        return self.path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)


class _Listing:
    """Stands in for the iterator that `os.scandir` returns."""

    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = iter(list(entries))

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
