"""Joins the likeliest edits of several findings, so that a slow program needs one trial for all."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from gradblame.repair.cst.patches import Patch
from gradblame.repair.families import proposals
from gradblame.repair.fault import Fault
from gradblame.repair.proposal import Proposal, together


def joint_edit(first: Proposal, others: Iterable[Fault]) -> Proposal:
    """Return `first` together with an edit of the same sort for each other fault.

    Of edits that touch the same text, only the widest is kept: an update that is moved above the
    first of two steps is above the second too.
    """
    parts = [first]
    for fault in others:
        alike = (
            one for _, one in proposals(fault) if one.patches and _sort_of(one) == _sort_of(first)
        )
        if (new := next(alike, None)) is None:
            continue
        rivals = [one for one in parts if _collide(one.patches, new.patches)]
        if all(_width(one) < _width(new) for one in rivals):
            parts = [*(one for one in parts if one not in rivals), new]
    return together(sorted(parts, key=lambda one: min(one.patches)))


def _sort_of(proposal: Proposal) -> Proposal:
    """Return all that says how an edit ranks, and what its verdict means."""
    return replace(proposal, title="", patches=[], difference="", parts=())


def _collide(some: list[Patch], others: list[Patch]) -> bool:
    return any(
        a.file == b.file and (a == b or (a.start < b.end and b.start < a.end))
        for a in some
        for b in others
    )


def _width(proposal: Proposal) -> int:
    places = [at for patch in proposal.patches for at in (patch.start, patch.end)]
    return max(places) - min(places)
