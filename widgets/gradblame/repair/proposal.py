"""Defines the edit that a family proposes to the search."""

from __future__ import annotations

from dataclasses import dataclass

from gradblame.repair.cst.patches import Patch

# The levels of `Proposal.doubt`.
PROGRAMS_OWN = -1
"""The program already has what the edit needs: a method that nothing calls, or a mask."""
USUAL = 0
SECOND_CHOICE = 1
UNLIKELY = 2
LAST_RESORT = 3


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
