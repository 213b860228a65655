"""Keeps the parts of an edit apart, so that each can be taken back alone.

NOTE [Shrinking]
An edit has several parts if it took several steps, or if one step changes several places that do
not depend on each other. From the best fix, the search takes back one part at a time. The smaller
edit replaces it if the judge passes that too, with the same gradients and no new warning. So a
family may offer all its places at once. An edit with one part costs no further trial.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gradblame.repair.cst.code import Code
from gradblame.repair.cst.patches import Patch
from gradblame.repair.proposal import Proposal


@dataclass(frozen=True)
class Part:
    """One change of an edit, with the family that proposed it."""

    family: str
    proposal: Proposal
    undo: list[Patch] = field(compare=False)
    """Takes it back, in the edited text. Empty if a later step has rewritten that text."""


def parts_after(earlier: list[Part], family: str, step: Proposal, code: Code) -> list[Part]:
    """Return an edit's parts once a step has been applied to `code`."""
    undo: dict[int, Patch] = {}
    growth = dict.fromkeys(code.files, 0)
    for one in sorted(step.patches, key=lambda patch: (patch.start, patch.end)):
        start, old = one.start + growth[one.file], code.files[one.file].text[one.start : one.end]
        undo[id(one)] = Patch(one.file, start, start + len(one.text), old)
        growth[one.file] += len(one.text) - len(old)
    new = (
        Part(family, one, [undo[id(patch)] for patch in one.patches if id(patch) in undo])
        for one in step.parts or [step]
    )
    kept = [replace(one, undo=_moved(one.undo, step.patches)) for one in earlier]
    return kept + [one for one in new if one.undo and one.proposal.title]


def _moved(patches: list[Patch], applied: list[Patch]) -> list[Patch]:
    moved = []
    for one in patches:
        above = [x for x in applied if x.file == one.file and x.end <= one.start]
        if any(x.file == one.file and x.start < one.end and x not in above for x in applied):
            return []
        growth = sum(len(x.text) - (x.end - x.start) for x in above)
        moved.append(one._replace(start=one.start + growth, end=one.end + growth))
    return moved
