"""Lets one job run at a time, and ends it on request."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from weakref import WeakSet

from IPython.core.getipython import get_ipython

from gradblame.cancelling import CancelToken


class Jobs:
    """A queue of jobs, each with a token that `cancel` sets."""

    def __init__(self) -> None:
        self._turn = Lock()
        self._token = CancelToken()
        _every.add(self)
        _hear_interrupts()

    @contextmanager
    def turn(self) -> Iterator[CancelToken]:
        """Wait for the earlier jobs, then yield this job's token."""
        token = self._token
        with self._turn:
            yield token

    def cancel(self) -> None:
        """Cancel the jobs asked for so far, and wait until the running one has ended."""
        self.interrupt()
        with self._turn:
            pass

    def interrupt(self) -> None:
        token, self._token = self._token, CancelToken()
        token.set()


_every: WeakSet[Jobs] = WeakSet()


def _hear_interrupts() -> None:
    """An idle ipykernel ignores an interrupt. After each cell it installs the handler set here."""
    kernel = getattr(get_ipython(), "kernel", None)
    if kernel is not None and getattr(kernel, "saved_sigint_handler", None) == signal.SIG_IGN:
        kernel.saved_sigint_handler = _interrupt_all


def _interrupt_all(*_: object) -> None:
    for jobs in list(_every):
        jobs.interrupt()
