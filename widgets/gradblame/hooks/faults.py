"""Keeps an error in our own code from the program. Importing this does not import torch.

NOTE [Own faults]
Wherever the program, torch or Python calls into gradblame, an error of ours is caught and passed to
`report`, and the program goes on as it would without us. The logs may be half written by then, so
every watch in the process stops and says that gradblame failed. A trial ends, with no verdict.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

Value = TypeVar("Value")

handlers: list[Callable[[Exception], None]] = []
"""Each is told of every fault, on the thread that met it."""


def report(fault: Exception) -> None:
    for handler in tuple(handlers):
        with suppress(Exception):  # a second fault adds nothing to the first
            handler(fault)


def contain(work: Callable[..., Value], /, *args: Any) -> Value | None:
    """Return `work(*args)`, or report its error and return None."""
    try:
        return work(*args)
    except Exception as fault:
        report(fault)
        return None
