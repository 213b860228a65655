"""Reports each process that `multiprocessing` starts. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.process import BaseProcess
from typing import Any

from gradblame.hooks.calls import Call, intercept

DATA_LOADER = "torch.utils.data"
OTHER_PROCESSES = (
    "The program started other processes, which this report does not cover. To watch one, put "
    "`with gradblame.watch():` in the function that it runs."
)

_callbacks: list[Callable[[BaseProcess], None]] = []
_undo = ExitStack()


@contextmanager
def before_each_start(callback: Callable[[BaseProcess], None]) -> Iterator[None]:
    """Call `callback(process)` before each `process.start()` in this block."""
    if not _callbacks:
        intercept(_undo, BaseProcess, "start", _start)
    _callbacks.append(callback)
    try:
        yield
    finally:
        _callbacks.remove(callback)
        if not _callbacks:
            _undo.close()


def _start(call: Call) -> Any:
    for callback in tuple(_callbacks):
        callback(call.argument(0, "self"))
    return call.run()
