"""Defines the edit that a family proposes to the search."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradblame.repair.cst.patches import Patch
from gradblame.text import listed

# The levels of `Proposal.doubt`.
PROGRAMS_OWN = -1
"""The program already has what the edit needs: a method that nothing calls, or a mask."""
USUAL = 0
SECOND_CHOICE = 1
UNLIKELY = 2

_PARTICULARS = re.compile(r"(`[^`]*`|(?<=line )\d+)")


@dataclass(frozen=True)
class Proposal:
    """One edit for one fault. Only the judge says whether it works."""

    title: str
    patches: list[Patch]
    doubt: int = USUAL
    """How unlikely it is to be the right fix."""
    keeps: bool = False
    """It is meant to leave the computation as it was."""
    may_lose_write: bool = False
    """The write goes to a copy, so another name of the tensor may miss it."""
    shows_write: bool = False
    """Autograd sees a write that was hidden from it, and that a mere copy would leave hidden."""
    difference: str = ""
    """What it computes differently if it is `changed`, to set it beside a verified edit."""
    drawback: str = ""
    """Why it is a mistake. It is tried to show how it fails, and is not listed if it does not."""
    parts: Sequence[Proposal] = ()
    """Its changes, if each could stand without the others. See NOTE [Shrinking]."""


def together(parts: Sequence[Proposal]) -> Proposal:
    """Return one edit that is made of several. It ranks as the first."""
    title = joined_title([one.title for one in parts if one.patches] or [""])
    changes = [patch for one in parts for patch in one.patches]
    return replace(parts[0], title=title, patches=changes, parts=parts)


def joined_title(titles: Sequence[str]) -> str:
    """Join titles. Those that differ only in their code or line are said once.

    So a title must read well with several of each: it has no verb whose subject they are.
    """
    alike: dict[tuple[str, ...], list[list[str]]] = {}
    for title in titles:
        parts = _PARTICULARS.split(title)
        alike.setdefault(tuple(parts[::2]), []).append(parts)
    first, *rest = (
        "".join(listed(column, most=3) for column in zip(*group, strict=True))
        for group in alike.values()
    )
    text = "; then ".join([first, *(title[0].lower() + title[1:] for title in rest)])
    return re.sub(r"\bline(?= \d+(, | and )\d)", "lines", text)
