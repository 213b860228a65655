"""Collects the errors that end a program's threads, which Python only prints or leaves unread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class ThreadErrors:
    """Patches this process for good. An error in a future counts until the program asks for it."""

    def __init__(self) -> None:
        self._errors: dict[object, BaseException] = {}
        print_error, set_exception = threading.excepthook, Future.set_exception

        def thread_failed(ending: threading.ExceptHookArgs) -> None:
            if isinstance(ending.exc_value, Exception):
                self._errors[ending.thread] = ending.exc_value
            print_error(ending)

        def future_failed(future: Future[Any], exception: BaseException | None) -> None:
            if isinstance(exception, Exception):
                self._errors[future] = exception
            set_exception(future, exception)

        threading.excepthook = thread_failed
        Future.set_exception = future_failed  # type: ignore[method-assign, assignment]
        for name in ("result", "exception"):
            setattr(Future, name, self._forgetting(getattr(Future, name)))

    def so_far(self) -> list[BaseException]:
        return list(self._errors.values())

    @staticmethod
    def wait_for_threads() -> None:
        """Wait as Python does before it exits. No pool of threads can be used afterwards."""
        threading._shutdown()  # type: ignore[attr-defined]

    def _forgetting(self, ask: Callable[..., Any]) -> Callable[..., Any]:
        def ask_and_forget(future: Future[Any], timeout: float | None = None) -> Any:
            try:
                return ask(future, timeout)
            finally:
                self._errors.pop(future, None)

        return ask_and_forget
