"""Notices graphs built on other threads, whose node numbers would pass for our own thread's."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from gradblame.record import private
from gradblame.record.recorder import RECORDERS


def _note_other_thread() -> None:
    """Called on a thread as it hands work back: has it built graph nodes of its own?"""
    built = private.next_sequence()
    for thread, recorder in list(RECORDERS.items()):
        if built and thread != threading.get_ident():
            history = recorder.state.history
            history.foreign_end = max(history.foreign_end, built)
            recorder.state.note(
                "Another thread built part of a graph. Only the thread that started watching is "
                "watched, so some lines are unknown."
            )


def wrap_start(start: Callable[..., None]) -> Callable[..., None]:
    def noting_start(thread: threading.Thread) -> None:
        run, own = thread.run, "run" in vars(thread)

        def noting_run() -> None:
            if own:
                thread.run = run  # type: ignore[method-assign]
            else:
                del thread.run
            try:
                run()
            finally:
                _note_other_thread()

        thread.run = noting_run  # type: ignore[method-assign]
        start(thread)

    return noting_start


def wrap_set_result(set_result: Callable[..., None]) -> Callable[..., None]:
    def noting_set_result(future: Future[Any], result: Any) -> None:
        _note_other_thread()
        set_result(future, result)

    return noting_set_result
