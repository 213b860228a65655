"""The verdict on an edit, with its evidence."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from gradblame.model.diagnosis import Diagnosis

Verdict = Literal["verified", "changed", "masked", "failing", "unchecked"]


class Comparison(Struct, frozen=True):
    """One network's gradients, updates or buffers under the edit, against the reference's."""

    network: str
    quantity: Literal["gradient", "update", "buffer", "weights"]
    """`weights`: the values that it starts from, listed only where they differ."""
    outcome: Literal["same", "differs", "missing", "new"]
    """`missing`: only the reference has it. `new`: only the edit has it."""
    difference: float | None
    """The largest norm of a difference, as a share of the reference's norm."""
    reference_norms: tuple[float, ...] = ()
    edit_norms: tuple[float, ...] = ()
    """One for each time that it was used, in order."""


class Judgement(Struct, frozen=True):
    verdict: Verdict
    reason: str
    """A sentence or two in a learner's words, with code in backticks."""
    comparisons: tuple[Comparison, ...] = ()
    notes: tuple[str, ...] = ()
    replayed: tuple[str, ...] = ()
    """The cells that the trial ran."""
    error: str = ""
    """What the edited program raised, with the user's own frames."""
    diff: str = ""
    diagnosis: Diagnosis | None = None
    """Of the edited program's run."""
