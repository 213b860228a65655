"""Lets one job run at a time, and ends it on request."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition, Event, Lock


class Jobs:
    def __init__(self, interrupt: Callable[[], None]) -> None:
        """`interrupt` ends whatever trial is in flight."""
        self._interrupt = interrupt
        self._turn = Lock()
        self._changed = Condition()
        self._unfinished: set[Event] = set()

    @contextmanager
    def turn(self) -> Iterator[Event]:
        """Waits for the jobs before. The event is set if this one is cancelled."""
        cancelled = Event()
        with self._changed:
            self._unfinished.add(cancelled)
        with self._turn:
            try:
                yield cancelled
            finally:
                with self._changed:
                    self._unfinished.remove(cancelled)
                    self._changed.notify_all()

    def cancel(self) -> None:
        """Returns once the jobs asked for so far have ended."""
        with self._changed:
            doomed = set(self._unfinished)
            for cancelled in doomed:
                cancelled.set()
            while doomed & self._unfinished:
                self._interrupt()  # again and again: the job may not have begun its trial yet
                self._changed.wait(0.1)
