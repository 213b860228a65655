"""Starts the processes that serve trials, and inspects or kills one with its descendants."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn

import psutil

_HELPER = Path(__file__).resolve().parents[1] / "worker" / "__main__.py"


class ForkSafeLock:
    """A lock that is free in a fork, although another thread held it at that moment."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()


def start_helper(
    *arguments: str, stdout: int = subprocess.DEVNULL, stderr: int | IO[bytes] = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    """Start `worker/__main__.py`, with a pipe as its standard input."""
    return subprocess.Popen(
        [sys.executable, "-P", str(_HELPER), *arguments],
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        bufsize=0,
        cwd=_HELPER.parent,  # the caller's folder may be deleted while the helper lives
        env={"PYTHONHASHSEED": "0", **os.environ},
        start_new_session=True,  # Ctrl-C is the caller's to handle
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def descendants_of(process: psutil.Process) -> list[psutil.Process]:
    """psutil reads a file for every process of the system. Linux can tell that there are none."""
    with suppress(OSError):
        threads = list(Path(f"/proc/{process.pid}/task").iterdir())
        if not any((thread / "children").read_bytes() for thread in threads):
            return []
    return process.children(recursive=True)


def kill_tree(process: psutil.Process) -> None:
    """Kill the process, its descendants, and the process group that it leads, if any.

    The group holds the descendants whose own parent has ended.
    """
    descendants = []
    with suppress(psutil.Error):
        descendants = descendants_of(process)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    with suppress(psutil.Error, OSError):
        if hasattr(os, "killpg") and process.is_running():
            os.killpg(process.pid, signal.SIGKILL)
    with suppress(psutil.Error):
        process.kill()


def exit_with_children() -> NoReturn:
    """End this process at once, without the program's exit handlers and `finally` blocks."""
    kill_tree(psutil.Process())
    os._exit(1)


def memory_of(process: psutil.Process, with_children: bool) -> int:
    """Return the bytes in use. A child counts for what it does not share, which is slow to read."""
    total: int = process.memory_info().rss
    for child in descendants_of(process) if with_children else ():
        with suppress(psutil.Error, OSError):  # not every system can tell
            total += child.memory_full_info().uss
    return total
