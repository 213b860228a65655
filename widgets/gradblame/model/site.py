"""Describes places in the user's code."""

from __future__ import annotations

from msgspec import Struct


class Source(Struct, frozen=True):
    """The text of a file or a cell, with "\\n" line ends."""

    file: str
    text: str


class Site(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """An expression or statement in the user's own code.

    `file` is "cell 3" for a cell. For a file it is the path from the working folder, or else the
    whole path with the home folder as "~". Lines count from 1. Columns count characters from 0,
    and the end is exclusive.
    """

    file: str
    line: int
    end_line: int | None = None
    column: int | None = None
    end_column: int | None = None
    function: str = ""
    inside: str = ""
    """What ran below this line in a library, such as "`body.2`, `Dropout(p=0.3, inplace=True)`"."""
    callers: tuple[Site, ...] = ()
    """The user's frames above this one, nearest first."""

    @property
    def top(self) -> Site:
        """The outermost of the user's frames. In a notebook, it is in the cell that was running."""
        return self.callers[-1] if self.callers else self

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"
