"""The one order of all edits: in which they are tried, and in which they are listed."""

from __future__ import annotations

from gradblame.repair.attempt import EditAttempt

_STANDINGS = ("verified", "expected", "changed", "untried", "unchecked", "masked", "failing")
_TYPES = ("path", "update", "steps", "forward", "state", "saved")
_LOST_WRITE = 2
"""As much as one more line with one new word: equal gradients do not rule that mistake out."""


def sort_key(attempt: EditAttempt) -> tuple[object, ...]:
    """Return a key that puts the better edit first. Each part only breaks the ties above it."""
    proposals = [part.proposal for part in attempt.parts]
    standing = attempt.standing
    return (
        # 1. The judge decides first: an edit that works comes before one that may, or does not.
        not attempt.recommended,
        # 2. A fix mends the whole fault. A copy stops the overwrite, and leaves the write hidden.
        not (attempt.recommended and any(one.shows_write for one in proposals)),
        # 3. What keeps the training needs no decision by the user. A known mistake comes last.
        attempt.is_known_wrong,
        _STANDINGS.index(standing),
        # 4. No trial can choose between two changes, so what is known of the fault does.
        _change(attempt) if standing in ("expected", "changed") else (),
        # 5. The smaller edit is easier to check, and one within a line is smaller still.
        size(attempt) if attempt.recommended else (),
        # 6. The likelier edit comes first. This alone orders the trials.
        attempt.unlikelihood,
        attempt.id,
    )


def _change(attempt: EditAttempt) -> tuple[int, ...]:
    """Prefer the edit that does what it was meant to, then the usual one, then the least change."""
    surprises = sum(step.proposal.keeps and not step.kept_gradients for step in attempt.steps)
    differences = attempt.judgement.differences if attempt.judgement else ()
    depth = max((_TYPES.index(one.type) for one in differences), default=0)
    return surprises, attempt.doubt, -attempt.first_gradients_kept, depth


def size(attempt: EditAttempt) -> tuple[int, bool]:
    """Return the lines touched plus the words new to them, and whether it adds or moves lines."""
    proposals = [part.proposal for part in attempt.parts]
    adds_lines = any("\n" in patch.text for one in proposals for patch in one.patches)
    return attempt.size + _LOST_WRITE * sum(one.may_lose_write for one in proposals), adds_lines
