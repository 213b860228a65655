"""Reads and writes whole files, with errors that a user can act on."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from gradblame.model.errors import GradblameError

MEGABYTE = 1_000_000


def read_file(path: Path, what: str, limit_mb: int) -> bytes:
    """Return a file's bytes. `what` names the kind of file for an error, such as "report"."""
    if path.is_dir():
        raise GradblameError(f"{path} is a folder, not a {what}.")
    limit = limit_mb * MEGABYTE
    try:
        with path.open("rb") as file:
            data = b"" if (large := path.stat().st_size > limit) else file.read(limit + 1)
    except OSError as error:
        raise GradblameError(f"Cannot read {path}: {error.strerror}.") from None
    if large or len(data) > limit:
        raise GradblameError(f"{path} is too large: the limit for a {what} is {limit_mb} MB.")
    return data


def check_writable(path: Path) -> None:
    """Raise if the file cannot be written, so that a long run is not wasted."""
    if path.is_dir():
        raise GradblameError(f"Cannot write {path}: it is a folder.")
    if path.exists() and not os.access(path, os.W_OK):
        raise GradblameError(f"Cannot write {path}: it is read-only.")
    if not _is_stream(path):
        probe = _beside(path.resolve())
        try:
            probe.touch(exist_ok=False)
            probe.unlink()
        except OSError as error:
            raise GradblameError(f"Cannot write {path}: {error.strerror}.") from None


def write_file(path: Path, data: bytes) -> None:
    """Write the file whole or not at all. Its owner, its permissions and its links stay."""
    check_writable(path)
    try:
        if _is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise GradblameError(f"Cannot write {path}: {error.strerror}.") from None


def _replace(path: Path, data: bytes) -> None:
    """Rename a draft over the file if the draft can take its place, and else write in place."""
    draft = _beside(path)
    try:
        _store(draft, "xb", data)
        if not path.exists() or _takes_over(draft, path):
            draft.replace(path)
            return
    finally:
        draft.unlink(missing_ok=True)
    old = path.read_bytes()
    try:
        _store(path, "r+b", data)
    except BaseException:
        _store(path, "r+b", old)
        raise


def _store(path: Path, mode: str, data: bytes) -> None:
    with path.open(mode) as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())


def _takes_over(draft: Path, path: Path) -> bool:
    """Give the draft the file's owner and permissions. Return whether it can replace the file."""
    old = path.stat()
    try:
        if hasattr(os, "chown"):
            os.chown(draft, old.st_uid, old.st_gid)
        shutil.copystat(path, draft)  # with the access control list, on Linux
        os.utime(draft)
    except OSError:
        return False
    return old.st_nlink == 1


def _beside(path: Path) -> Path:
    return path.with_name(f".gradblame-{os.urandom(6).hex()}")


def _is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device, which must not be replaced. /dev/stdout always counts."""
    named = path.as_posix().startswith(("/dev/std", "/dev/fd/"))
    return named or (path.exists() and not path.is_file())
