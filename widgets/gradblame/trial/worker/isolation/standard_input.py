"""Notices when the program reads standard input, which is empty in a trial."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from typing import Any

from gradblame.trial.worker.isolation.effects import Checks

_NAMES = (0, "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
"""What a program may pass to `open`."""


class _Empty(io.RawIOBase):
    """Stands for the descriptor 0."""

    name, mode = "<stdin>", "rb"

    def __init__(self, on_read: Callable[[], None]) -> None:
        self._on_read = on_read

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, _buffer: Any, /) -> int:
        self._on_read()
        return 0


def checks(on_read: Callable[[], None]) -> Checks:
    """Replace `sys.stdin` and `os.read`, and return the check for a program that opens it anew."""
    read = os.read

    def read_descriptor(descriptor: int, size: int, /) -> bytes:
        if descriptor == 0:
            on_read()
        return read(descriptor, size)

    os.read = read_descriptor
    empty = io.TextIOWrapper(io.BufferedReader(_Empty(on_read)), encoding="utf-8")
    sys.stdin = sys.__stdin__ = empty  # type: ignore[misc]
    return {"open": lambda file, *_: on_read() if file in _NAMES else None}
