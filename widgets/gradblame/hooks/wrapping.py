"""Wraps a torch function so that a handler takes its calls on threads that have listeners."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch.compiler import is_compiling

from gradblame.hooks import faults, private
from gradblame.hooks.calls import Call
from gradblame.hooks.hub import Hub, current
from gradblame.hooks.patching import Original, Wrapper, replace

Handler = Callable[[Hub, Call], Any]

private.keep_from_compiler(Call.through)
private.keep_from_compiler(faults.report)
private.keep_from_compiler(faults.contain)


def patch(
    undo: ExitStack,
    owner: Any,
    name: str,
    handler: Handler,
    find_hub: Callable[[], Hub | None] = current,
) -> None:
    """Send calls to `handler`, which torch.compile leaves alone."""

    def wrap(original: Original) -> Wrapper:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not is_compiling() and (hub := find_hub()) is not None:
                return Call(original, args, kwargs, sys._getframe().f_back).through(handler, hub)
            return original(*args, **kwargs)

        private.keep_from_compiler(wrapper, callees_too=False)
        return wrapper

    replace(undo, owner, name, wrap)


def patch_for_speed(undo: ExitStack, owner: Any, name: str, handler: Handler) -> None:
    """Send a method's calls to `handler`, but not compiled ones.

    torch.compile may start at such a method, so it has to be able to trace through this wrapper.
    """

    def wrap(original: Original) -> Wrapper:
        def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not (is_compiling() or private.compiler_hook()) and (hub := current()):
                caller = sys._getframe().f_back
                return Call(original, (self, *args), kwargs, caller).through(handler, hub)
            return original(self, *args, **kwargs)

        return wrapper

    replace(undo, owner, name, wrap)
