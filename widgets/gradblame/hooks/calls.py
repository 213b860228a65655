"""Sends the calls of a patched function to a handler, which can neither lose nor break one.

The handler gets a `Call` that holds all the arguments, also those that a later release adds, and
runs it. Importing this does not import torch.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

from msgspec import Struct

from gradblame.hooks import faults
from gradblame.hooks.patching import Original, Wrapper, replace

_NOT_YET: Any = object()


class Call(Struct):
    """One call that the program has made."""

    function: Original
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    caller: FrameType | None
    _result: Any = _NOT_YET
    _error: Exception | None = None

    def argument(self, index: int, name: str) -> Any:
        return self.args[index] if index < len(self.args) else self.kwargs.get(name)

    def set_argument(self, index: int, name: str, value: Any) -> None:
        if index < len(self.args):
            self.args = (*self.args[:index], value, *self.args[index + 1 :])
        else:
            self.kwargs = {**self.kwargs, name: value}

    def run(self, stand_in: Callable[[], Any] | None = None) -> Any:
        """Call the function, or what does its work instead. An error there is the program's."""
        try:
            self._result = stand_in() if stand_in else self.function(*self.args, **self.kwargs)
        except Exception as error:
            self._error = error
            raise
        return self._result

    def through(self, handler: Callable[..., Any], *leading: Any) -> Any:
        """Return `handler(*leading, self)`. If the handler fails, finish the call without it."""
        args, kwargs = self.args, self.kwargs
        try:
            try:
                return handler(*leading, self)
            except Exception as error:
                if error is self._error:
                    raise
                faults.report(error)
            if self._result is not _NOT_YET:
                return self._result
            if self._error is not None:
                raise self._error
            return self.function(*args, **kwargs)
        finally:
            self._error = None  # its traceback holds this call, and would keep a graph alive


def intercept(undo: ExitStack, owner: Any, name: str, handler: Callable[[Call], Any]) -> None:
    """Send every call of `owner.name` to `handler`, until `undo` closes."""

    def wrap(original: Original) -> Wrapper:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return Call(original, args, kwargs, sys._getframe().f_back).through(handler)

        return wrapper

    replace(undo, owner, name, wrap)
