"""Finds gradient that is applied twice, applied by another loss's optimizer, or never used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from gradblame.caches import BoundedDict
from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.marked_graphs import feeds, marked
from gradblame.kinds.naming import first_use, line_of
from gradblame.kinds.spec import KindSpec
from gradblame.model.events import Stepped
from gradblame.model.finding import Finding, Role
from gradblame.model.graph import Mark
from gradblame.model.site import Site
from gradblame.record.gradient_use import Deposit, GradientUse, LeafUse

_MOST_SUSPECTS = 200
_MOST_LEAVES = 2000
_MARKS = {
    "twice": "applied twice",
    "foreign": "another loss's gradient",
    "piles-up": "never cleared",
}


@dataclass(slots=True)
class _Suspect:
    """The first time that a step applied these deposits, and how often it has since."""

    step: Stepped
    deposits: tuple[Deposit, ...]
    backwards: int
    leaves: dict[int, None] = field(default_factory=dict)
    count: int = 0
    last_seen: int = -1


_Suspects = dict[tuple[Site | None, ...], _Suspect]
"""By the lines of the step and of the backward calls."""


class StrayGradientRule(Rule):
    """Notes suspects at each step, and judges them on the whole run."""

    def __init__(self, spec: KindSpec, use: GradientUse, note: Callable[[str], None]) -> None:
        super().__init__(spec, use, note)
        self._twice: _Suspects = {}
        self._mixed: _Suspects = {}
        self._last_steps: BoundedDict[int, int] = BoundedDict(_MOST_SUSPECTS)
        """For each optimizer, how many backward calls had ended by its latest step."""
        self._trains = False
        """Whether a network is trained. An attack or a saliency map leaves gradient harmlessly."""

    def on_step(self, event: Stepped) -> None:
        for key in event.applied:
            use = self._use[key]
            if event.stepper in use.applied_by and use.pending:
                self._suspect(self._twice, event, key, (self._reapplied(use, event.stepper),))
            elif len(use.pending) > 1:
                self._suspect(self._mixed, event, key, tuple(use.pending.values()))
            self._trains |= use.is_parameter
        if event.counts:
            self._last_steps[event.stepper] = self._use.backwards

    def conclusions(self) -> Iterator[Found]:
        repeats = Counter(suspect.step.site for suspect in self._twice.values())
        for suspect in self._twice.values():
            # A loop that never clears starts with what the loop before it left. That is one fault.
            if suspect.count > 1 or repeats[suspect.step.site] == 1 or self._still_runs(suspect):
                yield self._applied_twice(suspect)
        for suspect in self._mixed.values():
            yield from self._applied_by_another(suspect)
        if self._trains:
            yield from self._piling_up()

    def _reapplied(self, use: LeafUse, stepper: int) -> Deposit:
        """Return a deposit that this stepper has applied before, from a line that still runs."""
        since, latest = self._last_steps.get(stepper, 0), self._use.latest_calls
        applied = (one for one in use.pending.values() if stepper in one.appliers)
        running = (one for one in applied if latest[one.site] >= since)
        return next(running, None) or next(iter(use.pending.values()))

    def _still_runs(self, suspect: _Suspect) -> bool:
        return self._use.latest_calls[suspect.deposits[0].site] >= suspect.backwards - 1

    def _suspect(
        self,
        suspects: _Suspects,
        step: Stepped,
        key: int,
        deposits: tuple[Deposit, ...],
    ) -> None:
        lines = (step.site, *(deposit.site for deposit in deposits))
        if lines not in suspects:
            if len(suspects) >= _MOST_SUSPECTS:
                return
            suspects[lines] = _Suspect(step, deposits, self._use.backwards)
        suspect = suspects[lines]
        if len(suspect.leaves) < _MOST_LEAVES:
            suspect.leaves[key] = None
        suspect.count += suspect.last_seen != self._use.backwards
        suspect.last_seen = self._use.backwards

    def _applied_twice(self, suspect: _Suspect) -> Found:
        site, network = suspect.deposits[0].site, self._use.network(suspect.leaves)
        advice = "Call `zero_grad()` once for each step."
        if site is not None and site.inside and line_of(site) == line_of(suspect.step.site):
            advice = "A library makes both calls, so look at its settings and its callbacks."
        return self._found(
            "twice",
            f"the same gradient of {network} is applied more than once",
            suspect,
            [
                ("blame", site, "adds to .grad"),
                (
                    "related",
                    suspect.step.site,
                    "applies it again, after an earlier step already has",
                ),
            ],
            "Backward adds to `.grad`, and nothing cleared it after the update. " + advice,
        )

    def _applied_by_another(self, suspect: _Suspect) -> Iterator[Found]:
        """Report a network that has its own loss, and also applies another optimizer's.

        A shared encoder is not reported: all its gradients are shared, or they arrive together.
        """
        stepper = suspect.step.stepper
        own = [deposit for deposit in suspect.deposits if set(deposit.appliers) == {stepper}]
        own = [deposit for deposit in own if not self._awaits_another(deposit, stepper)]
        for deposit in suspect.deposits:
            others = [site for other, site in deposit.appliers.items() if other != stepper]
            if not others or not own:
                continue
            apart = all(mine.period != deposit.period for mine in own)
            if not apart and not self._is_a_critic(suspect, own[0], deposit):
                continue
            network = self._use.network(suspect.leaves)
            yield self._found(
                "foreign",
                f"{network} is also trained on a loss that is meant for another optimizer",
                suspect,
                [
                    ("blame", deposit.site, f"also adds to the gradient of {network}"),
                    ("related", suspect.step.site, "applies that along with its own gradient"),
                ],
                f"This backward call is for the step at {others[0] or 'an unknown line'}. The loss "
                f"that is meant for {network} is the one at {own[0].site or 'an unknown line'}. "
                "Clear the gradient between the two, step sooner, or pass `inputs=` to `backward`.",
            )

    def _is_a_critic(self, suspect: _Suspect, own: Deposit, shared: Deposit) -> bool:
        """Whether the network runs on data for its own loss, and in the shared loss only scores
        another network's output."""
        alone, together = (self._use.snapshots.get(call.site) for call in (own, shared))
        if alone is None or together is None:
            return False
        runs_alone = any(node.module and not node.is_leaf for node in alone.graph.nodes)
        trained = {k for k, a in self._use.items() if shared.site in a.trained_by}
        ours, theirs = set(suspect.leaves), trained - set(suspect.step.applied)
        return runs_alone and feeds(together, theirs, ours) and not feeds(together, ours, theirs)

    def _awaits_another(self, deposit: Deposit, stepper: int) -> bool:
        """Whether another optimizer has yet to apply the same backward call."""
        return any(
            use.in_optimizer and stepper not in use.applied_by
            for use in self._use.values()
            if use.pending.get(deposit.loss) is deposit
        )

    def _piling_up(self) -> Iterator[Found]:
        by_line: dict[Site | None, _Suspect] = {}
        for key, use in self._use.items():
            first, last = next(iter(use.pending.values()), None), use.last_deposit
            is_unused = use.is_never_applied and not (use.in_optimizer or use.clearings)
            if is_unused and first and last and first.period < last.period:
                fresh = _Suspect(Stepped(0, None, ()), (first,), first.backwards + 2)
                suspect = by_line.setdefault(first.site, fresh)
                suspect.leaves[key] = None
                suspect.count = max(suspect.count, use.deposits)
        for suspect in by_line.values():
            network = self._use.network(suspect.leaves)
            yield self._found(
                "piles-up",
                f"gradient piles up in {network}, which is never stepped or cleared",
                suspect,
                [("blame", suspect.deposits[0].site, f"adds to the .grad of {network} every time")],
                "That costs time and memory, and becomes a wrong update if the network ever shares "
                "weights or an optimizer. If it should learn, give its parameters to an optimizer. "
                "If not, compute its output under `torch.no_grad()`, or freeze it with "
                "`requires_grad_(False)` where gradient must pass through it.",
            )

    def _found(
        self,
        cause: Literal["twice", "foreign", "piles-up"],
        title: str,
        suspect: _Suspect,
        lines: list[tuple[Role, Site | None, str]],
        note: str,
    ) -> Found:
        blame = lines[0][1]
        finding = Finding(
            "stray-gradient",
            title,
            blame,
            None,
            suspect.step.site,
            cause,
            labels(*lines),
            (note,),
            tuple(self._use[key].name for key in suspect.leaves),
            count=suspect.count,
            after_backwards=suspect.backwards,
        )
        snapshot = self._use.snapshots.get(blame)
        if snapshot is None:
            return Found(finding)
        mark = Mark(0, "stray-gradient", _MARKS[cause], blame)
        graph = marked(snapshot, dict.fromkeys(suspect.leaves, mark))
        if cause != "twice":
            entry = first_use(graph, {mark.node for mark in graph.marks})
            finding = replace(
                finding, labels=labels(("related", entry, "puts it in the graph"), *lines)
            )
        return Found(finding, graph)
