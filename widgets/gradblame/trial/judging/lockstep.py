"""Drives a reference and an edit's run together.

NOTE [Same weights]
Training magnifies rounding, so two right programs can drift far apart. The two runs first keep
their own weights. If they stay within the tolerance, nothing more is needed. If they differ after
they have differed by rounding, both are run again. This time the edit takes the reference's weights
and buffers after each update, once that update has been sampled. Rounding then cannot pile up, one
tolerance serves every step, and a difference that remains is the edit's own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from gradblame.trial.compare.alignment import paired
from gradblame.trial.compare.tolerance import share_of_rounding
from gradblame.trial.judging.stop_rule import StopRule, awaited
from gradblame.trial.process.run import Run
from gradblame.trial.trace import GradientTrace, TensorHistory

_ELEMENTS_AT_ONCE = 2**22


def run_reference(reference: Run, rule: StopRule, edit: GradientTrace | None = None) -> None:
    while not reference.is_over and rule.reference_goes_on(reference.trace, edit):
        reference.waiting_for = awaited(reference.trace, rule.old)
        reference.advance()


def run_together(reference: Run | None, edit: Run, rule: StopRule) -> None:
    """Advance both runs until the rule has enough."""
    while True:
        guide = reference.trace if reference and not reference.has_failed else None
        while not edit.is_over and (rule.edit_goes_on(edit.trace, guide) or not edit.has_begun):
            edit.waiting_for = awaited(edit.trace, rule.new)
            edit.advance()
        is_decided = edit.trace.last_finding_at is not None or edit.has_failed
        if reference is None or is_decided:
            return
        calls = reference.calls, reference.is_over
        run_reference(reference, rule, edit.trace)
        if (reference.calls, reference.is_over) == calls:
            return


def run_from_same_weights(
    reference: Run, edit: Run, earlier: tuple[GradientTrace, GradientTrace]
) -> None:
    """Repeat two earlier runs, and let the edit take the reference's weights as it goes."""
    pairs = {theirs.index: ours for ours, theirs in paired(*(one.histories for one in earlier))}
    turns_taken: dict[int, tuple[int, int]] = {}
    while not _has_repeated(edit, earlier[1]):
        edit.advance()
        if edit.is_before_backward or edit.is_over:
            continue  # the graph that is about to be used has saved the present weights
        due = []
        for theirs in edit.trace.histories:
            ours, turn = pairs.get(theirs.index), (theirs.turns, len(theirs.values))
            if ours and turns_taken.get(theirs.index, (0, 1)) != turn:
                due.append((ours, theirs))
        for batch in _batches(_at_same_turn(reference, due, earlier[0])):
            values = reference.give(list(batch))
            edit.take({batch[index].index: data for index, data in values.items()})
            turns_taken |= {one.index: (one.turns, len(one.values)) for one in batch.values()}
    run_again(reference, earlier[0])


def run_again(run: Run, earlier: GradientTrace) -> None:
    """Advance a run as far as an earlier one got."""
    while not _has_repeated(run, earlier):
        run.advance()


def _has_repeated(run: Run, earlier: GradientTrace) -> bool:
    is_there = run.has_begun and run.is_before_backward and run.calls >= len(earlier.passes)
    return run.is_over or (is_there and not (earlier.finished and run.calls == len(earlier.passes)))


def _at_same_turn(
    reference: Run, due: list[tuple[TensorHistory, TensorHistory]], earlier: GradientTrace
) -> Iterator[tuple[int, TensorHistory]]:
    """Advance the reference to the edit's updates, and yield the tensors that it has reached."""

    def so_far(whole: TensorHistory) -> TensorHistory | None:
        histories = reference.trace.histories
        return histories[whole.index] if whole.index < len(histories) else None

    def is_behind(whole: TensorHistory, theirs: TensorHistory) -> bool:
        ours = so_far(whole)
        return not ours or not ours.values or ours.turns < theirs.turns

    for whole, theirs in due:
        is_coming = whole.kind != "buffer" and whole.values and whole.turns >= theirs.turns
        while is_coming and is_behind(whole, theirs) and not _has_repeated(reference, earlier):
            reference.advance()
    for whole, theirs in due:
        if (ours := so_far(whole)) and (ours.shape, ours.eps) == (theirs.shape, theirs.eps):
            if ours.kind == "buffer":
                is_due = _are_close(ours, theirs)
            else:  # what the reference never updates is put back, so that the losses can agree
                is_due = ours.turns == theirs.turns or not whole.turns
            if is_due and all(math.isfinite(last.norm) for last in ours.applied[-1:]):
                yield ours.index, theirs


def _are_close(ours: TensorHistory, theirs: TensorHistory) -> bool:
    """Only a late value of a buffer is compared, so a copy must not hide a difference."""
    if not (ours.values and theirs.values):
        return False
    wanted, found = ours.values[-1], theirs.values[-1]
    return 0 < wanted.distance(found) <= share_of_rounding(ours.eps) * wanted.norm


def _batches(due: Iterator[tuple[int, TensorHistory]]) -> Iterator[dict[int, TensorHistory]]:
    """Keep each message small, so that a large model is never held twice more."""
    batch, elements = dict[int, TensorHistory](), 0
    for index, history in due:
        batch[index], elements = history, elements + math.prod(history.shape)
        if elements >= _ELEMENTS_AT_ONCE:
            yield batch
            batch, elements = {}, 0
    if batch:
        yield batch
