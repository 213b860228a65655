"""Makes IPython number a cell's lines as its editor does."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import takewhile

from IPython.core.interactiveshell import InteractiveShell

from gradblame.magics.body import BODY_CALL

_COMPILES_ITS_BODY = re.compile(r"%%(time|capture)(\s|$)")


class Numbering:
    """Puts back the blank lines that IPython drops from the top of a cell.

    `%%time` and `%%capture` compile their body as a text of its own, with no cell's number. While
    `is_watching`, they get `BODY_CALL` to run in the body's place.
    """

    def __init__(self, shell: InteractiveShell, is_watching: Callable[[], bool]) -> None:
        self._shell, self._is_watching = shell, is_watching
        self._blank = 0

    def attach(self) -> None:
        self._shell.input_transformers_cleanup.insert(0, self._before)
        self._shell.input_transformers_post.append(self._after)

    def detach(self) -> None:
        self._shell.input_transformers_cleanup.remove(self._before)
        self._shell.input_transformers_post.remove(self._after)

    def _before(self, lines: list[str]) -> list[str]:
        self._blank = sum(1 for _ in takewhile(str.isspace, lines))
        code = lines[self._blank :]
        if len(code) > 1 and _COMPILES_ITS_BODY.match(code[0]) and self._is_watching():
            return [code[0], BODY_CALL + "\n"]
        return lines

    def _after(self, lines: list[str]) -> list[str]:
        return ["\n"] * self._blank + lines
