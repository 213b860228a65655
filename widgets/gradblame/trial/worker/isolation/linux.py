"""Calls the Linux system calls for namespaces, mounts, Landlock and seccomp, which Python lacks.

Run as a script, this file exits with status 0 if the system allows mount namespaces. It imports
only the standard library, because a process with a second thread cannot enter a user namespace.
"""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

BIND, _RECURSIVE, _PRIVATE, _SLAVE = 0x1000, 0x4000, 1 << 18, 1 << 19
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_CAP_SYS_ADMIN, _CAPABILITY_VERSION_3 = 1 << 21, 0x20080522
_AT_FDCWD, _AT_RECURSIVE, _MNT_DETACH, _PR_SET_NO_NEW_PRIVS = -100, 0x8000, 2, 38
# These have the same numbers on x86, ARM and POWER.
_MOUNT_SETATTR, _LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT = 442, 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_READ_FILE, _READ_FOLDER = 1 << 2, 1 << 3
_SET_MODE_FILTER = 1


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(function: str, *args: int | bytes | ctypes.Array[ctypes.c_uint32] | None) -> int:
    wide = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    result: int = getattr(_libc(), function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def c_errno() -> ctypes.c_int:
    """Return this thread's `errno`, which holds the last error of any C library."""
    location = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_int))(("__errno_location", _libc()))
    errno: ctypes.c_int = location().contents
    return errno


@functools.cache
def allows_namespaces() -> bool:
    """Try in another process, since a namespace that is refused half-way cannot be left."""
    if sys.platform != "linux":
        return False
    command = [sys.executable, "-I", "-S", __file__]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def _capability_sets(new: list[int] | None = None) -> list[int]:
    """Get or set the effective, permitted and inheritable sets: their low, then high 32 bits."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3), (ctypes.c_uint32 * 6)(*new or ())
    _call("capset" if new else "capget", header, sets)
    return list(sets)


def _set_effective(low: int, high: int) -> None:
    sets = _capability_sets()
    sets[0], sets[3] = low, high
    _capability_sets(sets)


def enter_user_namespace() -> None:
    """Gain the right to mount, unless this process has it. Its user and its access stay."""
    before = _capability_sets()
    if before[1] & _CAP_SYS_ADMIN:
        return
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _set_effective(before[0], before[3])


@contextmanager
def new_mount_namespace(follow_new_mounts: bool) -> Iterator[None]:
    """Give this process mounts of its own, which it may change inside the block."""
    enter_user_namespace()
    before = _capability_sets()
    _set_effective(before[1], before[4])
    try:
        _call("unshare", _CLONE_NEWNS)
        mount("none", "/", flags=_RECURSIVE | (_SLAVE if follow_new_mounts else _PRIVATE))
        yield
    finally:
        _set_effective(before[0], before[3])


def mount(
    source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = ""
) -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _call("mount", *paths, kind.encode(), flags, options.encode())


def unmount(target: str | Path) -> None:
    _call("umount2", os.fsencode(target), _MNT_DETACH)


def set_read_only(target: str | Path, read_only: bool, recursive: bool = False) -> None:
    attributes = struct.pack("4Q", read_only, not read_only, 0, 0)
    place = _AT_FDCWD, os.fsencode(target), _AT_RECURSIVE if recursive else 0
    _call("syscall", _MOUNT_SETATTR, *place, attributes, len(attributes))


def landlock_version() -> int:
    """Return 0 where there is no Landlock."""
    try:
        return _call("syscall", _LANDLOCK_CREATE, None, 0, 1) if sys.platform == "linux" else 0
    except OSError:
        return 0


def allow_writes_only_under(paths: Iterable[Path]) -> None:
    """Make Landlock refuse every other write by this thread and by all that it starts."""
    version = landlock_version()
    to_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    to_folders = to_files | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0)
    _restrict(to_folders, [(path, to_folders if path.is_dir() else to_files) for path in paths])


def allow_reads_only_under(paths: Iterable[Path], may_list: Iterable[Path]) -> None:
    """Make Landlock refuse to open every other file, and to list every other folder."""
    folders = [(path, _READ_FOLDER) for path in may_list if path.is_dir()]
    _restrict(_READ_FILE | _READ_FOLDER, [*folders, *((path, _READ_FILE) for path in paths)])


def _restrict(handled: int, allowed: list[tuple[Path, int]]) -> None:
    # A set of rules that is silent on this right refuses every move between folders.
    refer = _REFER if landlock_version() >= 2 and not handled & _REFER else 0
    rules = _call("syscall", _LANDLOCK_CREATE, struct.pack("Q", handled | refer), 8, 0)
    try:
        for path, rights in [*allowed, (Path("/"), refer)]:
            if rights and os.path.exists(path):  # noqa: PTH110 (it may be out of this user's reach)
                descriptor = os.open(path, os.O_PATH)
                rule = struct.pack("=Qi", rights, descriptor)
                _call("syscall", _LANDLOCK_ADD_RULE, rules, 1, rule, 0)
                os.close(descriptor)
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call("syscall", _LANDLOCK_RESTRICT, rules, 0)
    finally:
        os.close(rules)


def add_filter(seccomp: int, steps: list[tuple[int, int, int, int]], flags: int) -> int:
    """Filter the system calls of this thread and of all that it starts, by a program in BPF."""
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    return _call("syscall", seccomp, _SET_MODE_FILTER, flags, program)


if __name__ == "__main__":
    with new_mount_namespace(follow_new_mounts=False):
        set_read_only("/", True, recursive=True)
        mount("tmpfs", "/dev", "tmpfs")
