"""`lost-gradient`: what a backward call computed is cleared before anything uses it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.marked_graphs import marked
from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing
from gradblame.model.events import Stepped
from gradblame.model.finding import Finding
from gradblame.model.graph import Mark
from gradblame.model.site import Site
from gradblame.record.gradient_use import ENOUGH_STEPS, Deposit, GradientUse

_Cause = Literal["before-step", "unapplied"]
_MOST_LINES = 200
_WORDS = {
    "before-step": (
        "the gradient of {} is cleared before the step can apply it",
        "has no gradient left to apply",
        "Use this order: `zero_grad()`, `backward()`, `step()`.",
    ),
    "unapplied": (
        "the gradient that a backward call gives {} is cleared before anything uses it",
        "applies only what came after that",
        "To add up several backward calls, clear the gradient only once for each step. If this "
        "backward call is not meant to train anything, remove it.",
    ),
}
_NOW_AND_THEN = (
    "This happened to {:,} of the {:,} backward calls. It may be meant, as in a warm-up or when a "
    "bad batch is skipped."
)


@dataclass(slots=True)
class _Loss:
    """The first time that a line cleared a gradient too early, and how often it has."""

    cause: _Cause
    step: Stepped
    backward: Site | None
    backwards: int
    leaves: dict[int, None] = field(default_factory=dict)
    calls: int = 0
    last_call: int = -1
    last_step: int = -1
    in_a_row: int = 0
    """A row ends when two steps keep their gradient. An epoch's last step alone often does."""


class LostGradientRule(Rule):
    """A line that still does so step after step is a finding. Any other is a warning."""

    def __init__(self, spec: KindSpec, use: GradientUse, note: Callable[[str], None]) -> None:
        super().__init__(spec, use, note)
        self._losses: dict[tuple[Site | None, int], _Loss] = {}
        """By the line that clears, and the stepper."""
        self._steps: Counter[int] = Counter()
        self._last_backward: dict[int, int] = {}
        """Of each stepper that has lost a gradient. By hand, each leaf is an event of its own."""

    def on_step(self, event: Stepped) -> None:
        uses, stepper = self._use, event.stepper
        if stepper in self._last_backward and self._last_backward[stepper] != uses.backwards:
            self._last_backward[stepper] = uses.backwards
            self._steps[stepper] += 1
        if not event.applied:
            for key in event.without_gradient:
                # A critic that learns at other steps may lose what the actor's loss gave it.
                use = uses[key]
                if use.is_lost and use.last_deposit and (uses.discarded or not use.updates):
                    self._count("before-step", event, use.lost_at, use.last_deposit, [key])
        for deposit, site in uses.discarded.items() if event.applied else ():
            if self._is_wasted(deposit) and (keys := set(deposit.leaves) & set(event.applied)):
                self._count("unapplied", event, site, deposit, sorted(keys, reverse=True))

    def conclusions(self) -> Iterator[Found]:
        for (site, stepper), loss in self._losses.items():
            goes_on = loss.in_a_row >= ENOUGH_STEPS and self._steps[stepper] - loss.last_step < 2
            if goes_on or loss.calls >= ENOUGH_STEPS:
                yield self._found(site, loss, may_be_meant=not goes_on)

    def _is_wasted(self, deposit: Deposit) -> bool:
        """Whether nothing has used the call's gradient, and no optimizer still can."""
        uses = (self._use[key] for key in deposit.leaves if key in self._use)
        is_held = (use.in_optimizer and use.pending.get(deposit.loss) is deposit for use in uses)
        return not (deposit.was_read or deposit.appliers or any(is_held))

    def _count(
        self, cause: _Cause, step: Stepped, site: Site | None, lost: Deposit, keys: Iterable[int]
    ) -> None:
        key, steps = (site, step.stepper), self._steps[step.stepper]
        if key not in self._losses:
            if len(self._losses) >= _MOST_LINES:
                return
            self._losses[key] = _Loss(cause, step, lost.site, self._use.backwards)
            self._last_backward[step.stepper] = self._use.backwards
        loss = self._losses[key]
        loss.leaves.update(dict.fromkeys(keys))
        if lost.backwards > loss.last_call:
            loss.calls, loss.last_call = loss.calls + 1, lost.backwards
        if gap := steps - loss.last_step:
            loss.in_a_row, loss.last_step = loss.in_a_row + 1 if gap <= 2 else 1, steps

    def _found(self, site: Site | None, loss: _Loss, may_be_meant: bool) -> Found:
        title, at_step, advice = _WORDS[loss.cause]
        rarity = [_NOW_AND_THEN.format(loss.calls, self._use.backwards)] if may_be_meant else []
        finding = Finding(
            self._spec.name,
            title.format(self._use.network(loss.leaves)),
            site,
            None,
            loss.step.site,
            loss.cause,
            labels(
                ("related", loss.backward, "computes the gradient"),
                ("blame", site, "clears it"),
                ("needed", loss.step.site, at_step),
            ),
            (*rarity, advice),
            tuple(self._use[key].name for key in loss.leaves),
            count=loss.calls,
            after_backwards=loss.backwards,
        )
        snapshot = self._use.snapshots.get(loss.backward)
        marks = dict.fromkeys(loss.leaves, Mark(0, self._spec.name, "gradient cleared", site))
        return Found(finding, marked(snapshot, marks) if snapshot else None, may_be_meant)


KIND = KindSpec(
    name="lost-gradient",
    rule=LostGradientRule,
    explains_links=("kept",),
    causes={
        "before-step": CauseSpec(
            "The step finds no gradient.",
            masked_if_unchanged="it trains just as before, so the step still applies no gradient",
        ),
        "unapplied": CauseSpec("The step applies only the gradient of a later backward call."),
    },
    silent_clause="a gradient is cleared before it is used",
    drawing=Drawing(
        "clears the gradient",
        phase="backward",
        outcome_phase="step",
    ),
    judging=Judging(
        withholds_gradient=True,
        expects="path",
        expected_change="the unedited program threw that gradient away",
    ),
    repairing=Repairing(("keep-gradient",)),
)
