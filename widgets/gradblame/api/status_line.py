"""Shows the progress of trials under a notebook's cell, on one line that is removed at the end."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any, Self

from gradblame.model.judgement import Judgement

if TYPE_CHECKING:
    from gradblame.trial import Progress

_QUIET_SECONDS = 2.0


class StatusLine:
    """Displays each `Progress` that it is called with, until its `with` block ends.

    A `heading` stands above the line, and shows at once.
    """

    def __init__(self, heading: str = "") -> None:
        self.running_line, self._heading = "", heading and f"{heading}\n\n"
        self._started = time.monotonic()
        self._output: Any = None

    def __enter__(self) -> Self:
        self.show("Starting a watched replay in a fresh process")
        return self

    def __exit__(self, *_: object) -> None:
        if self._output:
            self._output.update({}, raw=True)

    def __call__(self, progress: Progress) -> None:
        self.running_line = progress.line or self.running_line
        self.show(str(progress))

    def show(self, text: str) -> None:
        if in_kernel() and (self._heading or time.monotonic() - self._started > _QUIET_SECONDS):
            from IPython.display import display

            self._output = self._output or display({}, raw=True, display_id=True)
            shown = f"{self._heading}{text}. Interrupt the kernel to stop."
            self._output.update({"text/plain": shown}, raw=True)


def interrupted(running_line: str) -> Judgement:
    """Return the verdict of a trial that Ctrl-C or the kernel's interrupt has stopped."""
    where = running_line and f" The program was at {running_line}."
    return Judgement("unchecked", f"The trial was interrupted.{where}")


def in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
