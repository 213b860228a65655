"""Tells a gradient that is computed from one that is typed in, by a run with other values.

A typed gradient is right for the task's own numbers only, however it gets into `.grad`.
"""

from __future__ import annotations

from collections.abc import Sequence

from gradblame.cancelling import CancelToken
from gradblame.course.expected import comparisons, recorded, starting_values
from gradblame.course.reasons import Reason, why_only_for_these_values
from gradblame.course.sheet_record import RecordedRun, RecordedSolution
from gradblame.model.judgement import Comparison
from gradblame.trial import Judge
from gradblame.trial.trace import GradientTrace

_NEAR = 1e-3
"""A right answer's small constant, as in `sqrt(x + 1e-8)`, may matter more for other values."""


def record_of(solution: Judge) -> RecordedSolution:
    """Return what a solution computes as it is written, and from other starting values."""
    as_written = recorded(*solution.baseline())
    varied = solution.baseline(starting_values(as_written))
    if is_scaled := not _has_moved(as_written, varied[0]):  # as for `(w * data).sum()`
        varied = solution.baseline("scaled")
    return RecordedSolution(as_written, recorded(*varied), is_scaled)


def why_typed(
    answer: Judge, solution: RecordedSolution, first: Sequence[Comparison], cancel: CancelToken
) -> Reason | None:
    """Return why an answer does not follow the solution to other values, or None if it does.

    `first` compares the two as they are written. What was allowed to differ there may differ here.
    """
    assert solution.varied
    starts = starting_values(solution.as_written)
    run = answer.sampled(cancel, "scaled" if solution.is_scaled else starts)
    allowed = {(each.network, each.quantity) for each in first if each.outcome != "same"}
    for each in comparisons(solution.varied, run.trace):
        counts = each.quantity in ("gradient", "update") and each.outcome in ("differs", "missing")
        if counts and (each.network, each.quantity) not in allowed and not _is_near(each):
            return why_only_for_these_values(each, run.failure)
    return None


def seems_typed(answer: Judge, starter: Judge, cancel: CancelToken) -> bool:
    """Whether other values change the starter's gradients, and none of the answer's.

    This is all that can be known without a varied run of a solution.
    """
    own = recorded(answer.sampled(cancel).trace)
    if _has_moved(own, answer.sampled(cancel, starting_values(own)).trace):
        return False
    theirs = recorded(starter.baseline()[0])
    return _has_moved(theirs, starter.baseline(starting_values(theirs))[0])


def _is_near(comparison: Comparison) -> bool:
    is_whole = len(comparison.edit_norms) >= len(comparison.reference_norms)
    return is_whole and comparison.difference is not None and comparison.difference <= _NEAR


def _has_moved(before: RecordedRun, after: GradientTrace) -> bool:
    found = comparisons(before, after)
    return any(each.quantity == "gradient" and each.outcome == "differs" for each in found)
