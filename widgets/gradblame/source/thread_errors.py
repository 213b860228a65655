"""Collects the errors that end a program's threads, which Python only prints or leaves unread.

It uses private parts of `threading`, since a program may replace the public `excepthook`.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.pool import ApplyResult
from typing import Any

_THREADING: Any = threading
_Method = Callable[..., Any]


class ThreadErrors:
    """Patches this process for good. An error in a pool counts until the program asks for it."""

    def __init__(self) -> None:
        self._errors: dict[object, Exception] = {}
        make_hook = _THREADING._make_invoke_excepthook
        _THREADING._make_invoke_excepthook = lambda: self._noting(make_hook(), sys.exception)
        for owner, name, error_in in (
            (Future, "set_exception", lambda exception: exception),
            (ApplyResult, "_set", lambda _, ending: None if ending[0] else ending[1]),
        ):
            setattr(owner, name, self._noting(getattr(owner, name), error_in))
        for owner, name in ((Future, "result"), (Future, "exception"), (ApplyResult, "get")):
            setattr(owner, name, self._forgetting(getattr(owner, name)))

    def so_far(self) -> list[Exception]:
        return list(self._errors.values())

    @staticmethod
    def wait(seconds: float) -> bool:
        """Wait for threads as Python does before it exits. Returns whether all have ended."""
        waiter = threading.Thread(target=_join_all, daemon=True)
        waiter.start()
        waiter.join(seconds)
        return not waiter.is_alive()

    @staticmethod
    def wait_for_good() -> None:
        """Also let the threads end that wait for the main thread."""
        _THREADING._shutdown()

    def _noting(self, fail: _Method, error_in: Callable[..., object]) -> _Method:
        def note_and_fail(work: object, *args: Any, **kwargs: Any) -> Any:
            if isinstance(error := error_in(*args, **kwargs), Exception):
                self._errors[work] = error
            return fail(work, *args, **kwargs)

        return note_and_fail

    def _forgetting(self, ask: _Method) -> _Method:
        def ask_and_forget(work: object, *args: Any, **kwargs: Any) -> Any:
            try:
                return ask(work, *args, **kwargs)
            finally:  # `futures.wait` looks at an error without passing it on
                only_looks = sys._getframe(1).f_globals.get("__name__") == Future.__module__
                if not (only_looks and ask.__name__ == "exception"):
                    self._errors.pop(work, None)

        return ask_and_forget


def _join_all() -> None:
    for end_pools in reversed(_THREADING._threading_atexits):
        end_pools()
    main = threading.main_thread()
    while running := [one for one in threading.enumerate() if not one.daemon and one is not main]:
        running[0].join()
