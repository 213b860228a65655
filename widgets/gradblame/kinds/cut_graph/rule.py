"""Decides which cuts are faults: those that leave a loss, a term or a parameter with no path."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.cut_graph.event import Cut, CutCause, CutsBehindLoss, ValuesCopiedIn
from gradblame.kinds.cut_graph.wording import (
    AFTER_ESTIMATOR,
    INTENT,
    notes_on,
    operation,
    what_it_does,
)
from gradblame.kinds.marked_graphs import joined, marked
from gradblame.kinds.naming import UPDATE_IN_PLACE, WATCH_DEEPLY, line_of
from gradblame.kinds.spec import KindSpec
from gradblame.model.events import REPEATED_WRITES, BackwardEnded, Event
from gradblame.model.finding import Finding, Label, Role
from gradblame.model.graph import Graph, Mark
from gradblame.model.site import Site
from gradblame.record.gradient_use import GradientUse, LeafUse

_MOST_CUTS = 500
_MOST_OTHERS = 8
# Where several cuts would explain it, the more deliberate ones come last.
_LAST = {"no_grad": 1, "discrete": 2, "function": 3, "unreturned": 4, "frozen": 5}


@dataclass(slots=True)
class _Seen:
    """The first time that a cut reached a backward line, and how often it has since."""

    cut: Cut
    backward: BackwardEnded
    backwards: int
    added: Site | None = None
    reaches: frozenset[int] = frozenset()
    count: int = 0


_Line = tuple[Role, Site | None, str]
_Table = dict[tuple[Site | None, CutCause, Site | None], _Seen]
"""By the cut's line and cause, and the backward line that it reached."""


class CutGraphRule(Rule):
    """Remembers the cuts behind each loss, and judges them by what is trained in the whole run."""

    def __init__(self, spec: KindSpec, use: GradientUse, note: Callable[[str], None]) -> None:
        super().__init__(spec, use, note)
        self._cuts: _Table = {}
        self._terms: _Table = {}
        self._derivatives: _Table = {}
        self._leaf_losses: _Table = {}
        self._constants: _Table = {}
        self._copied_in: Counter[int] = Counter()
        self._traced = False

    def on_backward(self, event: BackwardEnded) -> Iterator[Found]:
        behind = event.evidence_of(CutsBehindLoss)
        self._traced |= behind is not None
        if self._spec.raises(event.error):
            yield self._pathless_loss(event)
        elif behind and behind.unreachable:
            yield from self._cut_off_input(event, behind)
        elif behind and event.accumulates and not event.error:
            for cut in behind.cuts:
                if cut.cause == "constant":
                    self._remember(self._constants, cut, event)
                elif cut.leaves:
                    self._remember(self._cuts, cut, event)
                    if behind.loss_is_leaf and cut.cause != "frozen":
                        self._remember(self._leaf_losses, cut, event)
            for term in behind.dead_terms:
                table = self._derivatives if term.is_derivative else self._terms
                cut = min(term.cuts, key=self._rank)
                self._remember(table, cut, event, term.added, term.reaches)

    def on_event(self, event: Event) -> tuple[()]:
        if isinstance(event, ValuesCopiedIn):
            self._copied_in[event.leaf] += 1
        return ()

    def explains(self, own: Finding, other: Finding) -> bool:
        return bool(own.error) and (own.error, own.needed) == (other.error, other.needed)

    def conclusions(self) -> Iterator[Found]:
        for seen in self._leaf_losses.values():
            # Without an optimizer, it may be the first stage of a backward pass run by hand.
            if self._trains(seen.cut) or not any(use.deposits for use in self._upstream(seen.cut)):
                finding, graph, _ = self._pathless_loss(seen.backward)
                finding = replace(finding, count=seen.count, after_backwards=seen.backwards)
                yield Found(finding, graph)
        by_cut: dict[int, tuple[_Seen, list[int]]] = {}
        unexplained = []
        for key, use in [item for item in self._use.items() if item[1].never_gets_gradient]:
            reaching = [seen for seen in self._cuts.values() if key in seen.cut.leaves]
            if not reaching:
                unexplained.append(key)
            elif self._copied_in[key] < REPEATED_WRITES:
                best = self._likeliest(reaching, use)
                if best.cut.is_estimator:
                    best = self._in_place_of(best, key, use)
                by_cut.setdefault(id(best), (best, []))[1].append(key)
        for seen, keys in by_cut.values():
            yield self._cut_off_parameters(seen, keys)
        for seen in self._derivatives.values():
            if self._is_trained_by(seen.cut, seen.backward.site):
                yield self._constant_derivative(seen)
        for seen in self._terms.values():
            if self._is_trained_by(seen.cut, seen.backward.site) and self._trains_nothing(seen):
                yield self._dead_term(seen)
        yield from self._idle_optimizers(unexplained)

    def is_redundant(self, finding: Finding, reported: list[Finding]) -> bool:
        """Whether it is a silent symptom with no line, beside a cut that has one."""
        has_line = (other.kind == finding.kind and other.blame for other in reported)
        return finding.blame is None and not finding.error and any(has_line)

    def _remember(
        self,
        table: _Table,
        cut: Cut,
        event: BackwardEnded,
        added: Site | None = None,
        reaches: frozenset[int] = frozenset(),
    ) -> None:
        key = cut.site, cut.cause, event.site
        seen = table.get(key)
        if seen is None:
            if len(table) >= _MOST_CUTS:
                return
            seen = _Seen(cut, event, self._use.backwards, added, reaches)
            table[key] = seen
            self._note_in_loss(cut)
        elif cut.leaves is not seen.cut.leaves and not cut.leaves <= seen.cut.leaves:
            seen.cut = replace(seen.cut, leaves=seen.cut.leaves | cut.leaves)
            self._note_in_loss(cut)
        seen.count += 1

    def _note_in_loss(self, cut: Cut) -> None:
        for use in self._upstream(cut):
            use.in_loss = True
            if use.updates and cut.is_last and _LAST.get(cut.cause, 0) <= _LAST["no_grad"]:
                use.late_cut = cut.site, self._use.backwards

    def _likeliest(self, reaching: list[_Seen], use: LeafUse) -> _Seen:
        """Choose among cuts. One before another optimizer's loss, like a GAN's, is deliberate."""
        if len(reaching) == 1:
            return reaching[0]
        uses = self._use
        step = use.first_empty_step
        peers = [uses.get(key) for key in step.applied] if step else []
        ours = {line for peer in peers if peer for line in peer.trained_by}
        theirs = {line for other in uses.values() for line in other.trained_by} - ours
        return min(reaching, key=lambda s: (s.backward.site in theirs, self._rank(s.cut)))

    def _in_place_of(self, estimator: _Seen, key: int, use: LeafUse) -> _Seen:
        """An estimator is meant. Return another cut of the leaf, or the only one that follows."""
        others = [
            one
            for one in self._cuts.values()
            if one.backward.site == estimator.backward.site and _is_rival(one.cut, estimator.cut)
            if one.cut.is_last and not one.cut.is_estimator
        ]
        if beside := [one for one in others if key in one.cut.leaves]:
            return self._likeliest(beside, use)
        later = [one for one in others if one.cut.time >= estimator.cut.time]
        return later[0] if len(later) == 1 and key in later[0].cut.cut_before else estimator

    def _on_the_way(self, key: int, seen: _Seen) -> list[_Seen]:
        """Return the cuts between a leaf and the backward line that `seen` reached."""
        return [
            other
            for other in self._cuts.values()
            if key in other.cut.leaves or key in other.cut.cut_before
            if other.backward.site == seen.backward.site and _is_rival(other.cut, seen.cut)
        ]

    def _upstream(self, cut: Cut) -> list[LeafUse]:
        return [self._use[key] for key in cut.leaves if key in self._use]

    def _trains(self, cut: Cut) -> bool:
        return any(use.is_trained for use in self._upstream(cut))

    def _is_trained_by(self, cut: Cut, backward: Site | None) -> bool:
        return any(backward in use.trained_by for use in self._upstream(cut))

    def _trains_nothing(self, term: _Seen) -> bool:
        """Whether all that a term reaches learns only from losses that do not have its cut."""
        same = (s for s in self._cuts.values() if line_of(s.cut.site) == line_of(term.cut.site))
        lines = {seen.backward.site for seen in same}
        reached = (self._use.get(key) for key in term.reaches)
        return all(use and use.trained_by and lines.isdisjoint(use.trained_by) for use in reached)

    def _rank(self, cut: Cut) -> tuple[bool, int, int]:
        return not self._trains(cut), _LAST.get(cut.cause, 0), -cut.time

    def _pathless_loss(self, event: BackwardEnded) -> Found:
        loss = event.loss or "the loss"
        title = f"{loss} has no path back to anything that can be trained"
        needed = "nothing to backpropagate" if event.error else "reaches only a new leaf"
        behind = event.evidence_of(CutsBehindLoss)
        if behind is None or not behind.cuts:
            note = f"What cut it is unknown. {WATCH_DEEPLY}"
            if behind is not None:
                note = (
                    "No cut was seen on the way to it: either nothing that it depends on requires "
                    "grad, or the path was cut out of sight. Check that the parameters require "
                    "grad, and that the loss is computed from the model's output in torch."
                )
            lines = labels(("needed", event.site, needed))
            return Found(
                Finding(
                    "cut-graph",
                    title,
                    None,
                    None,
                    event.site,
                    labels=lines,
                    notes=(note,),
                    error=event.error,
                )
            )
        # Prefer a cut from something that this backward line has trained before.
        lost = [c for c in behind.cuts if self._is_trained_by(c, event.site)]
        cut = min(lost or behind.cuts, key=lambda one: (one.is_estimator, self._rank(one)))
        rivals = [one for one in behind.cuts if _is_rival(one, cut)]
        notes = []
        if not event.error:
            notes.append("`requires_grad_()` on the loss silences the error, and trains nothing.")
        finding = _finding(
            title, cut, [("needed", event.site, needed)], notes, event.site, others=rivals
        )
        finding = replace(finding, error=event.error, tensors=(loss,))
        if line_of(cut.first_op or cut.site) in map(line_of, self._use.update_lines):
            finding = replace(finding, notes=(*finding.notes[:-1], UPDATE_IN_PLACE))
        return Found(finding, self._graph(cut, event, ()))

    def _cut_off_input(self, event: BackwardEnded, behind: CutsBehindLoss) -> Iterator[Found]:
        """Report the cut between an input of `autograd.grad` and its output, if there is one."""
        cuts = [cut for cut in behind.cuts if cut.is_after(behind.unreachable[0])]
        if cut := min(cuts, key=self._rank, default=None):
            title = f"{event.loss or 'the output'} has lost its path to an input"
            asked: _Line = ("needed", event.site, "asks for that input's gradient")
            finding = _finding(title, cut, [asked], [], event.site)
            yield Found(replace(finding, error=event.error), self._graph(cut, event, ()))

    def _cut_off_parameters(self, seen: _Seen, keys: list[int]) -> Found:
        first = self._use[keys[0]]
        step = first.first_empty_step.site if first.first_empty_step else None
        network = self._use.network(keys)
        finding = _finding(
            f"{network} is being trained, but never gets a gradient",
            seen.cut,
            [
                ("related", seen.backward.site, f"does not reach {network}"),
                ("needed", step, "steps it with no gradient"),
            ],
            [AFTER_ESTIMATOR] if keys[0] in seen.cut.cut_before - seen.cut.leaves else [],
            step,
            f"{INTENT}, or freeze the parameter with `requires_grad_(False)`.",
            [other.cut for other in self._on_the_way(keys[0], seen)],
        )
        finding = replace(
            finding,
            tensors=tuple(self._use[key].name for key in keys),
            holders=tuple(sorted(self._use[key].name for key in seen.cut.holders)),
            count=first.empty_steps,
            after_backwards=first.empty_since,
        )
        return Found(finding, self._graph(seen.cut, seen.backward, keys))

    def _dead_term(self, seen: _Seen) -> Found:
        what = "update" if seen.reaches else "gradient"
        return self._constant_in_loss(
            seen,
            title=f"a term of {seen.backward.loss or 'the loss'} adds nothing to the {what}",
            at_use="adds that term" if seen.reaches else "adds it as a constant",
            at_backward=f"the {what} is the same without that term",
            intent=f"{INTENT}.",
        )

    def _constant_derivative(self, seen: _Seen) -> Found:
        is_first = seen.cut.derivative_order == 1  # often a direction that is meant to be fixed
        which = "derivative" if is_first else "second derivative"
        return self._constant_in_loss(
            seen,
            title=f"a {which} in {seen.backward.loss or 'the loss'} is a constant",
            at_use="uses it as a constant",
            at_backward="no gradient passes through that derivative",
            intent="If the cut is meant, call `.detach()` on the result.",
        )._replace(may_be_meant=is_first)

    def _constant_in_loss(
        self, seen: _Seen, title: str, at_use: str, at_backward: str, intent: str
    ) -> Found:
        site = seen.backward.site
        finding = _finding(
            title,
            seen.cut,
            [("related", seen.added, at_use), ("needed", site, at_backward)],
            [],
            site,
            intent,
        )
        finding = replace(finding, count=seen.count, after_backwards=seen.backwards)
        return Found(finding, self._graph(seen.cut, seen.backward, ()))

    def _idle_optimizers(self, keys_without_cut: list[int]) -> Iterator[Found]:
        """Report an optimizer none of whose parameters gets a gradient. A few may be unused."""
        uses, unexplained = self._use, set(keys_without_cut)
        steps = {id(step): step for key in keys_without_cut if (step := uses[key].first_empty_step)}
        for step in steps.values():
            keys = step.without_gradient
            if step.applied or not unexplained.issuperset(keys):
                continue
            if constant := self._constant_before(uses[keys[0]]):
                yield self._cut_off_parameters(constant, list(keys))
                continue
            note = f"What cut it off is unknown. {WATCH_DEEPLY}"
            if self._traced:
                note = (
                    "No cut was seen between it and a loss. Either no loss uses it, or the "
                    "optimizer holds other tensors than the ones that the forward pass uses. Give "
                    "it the parameters of the network that the loss runs."
                )
            yield Found(
                Finding(
                    "cut-graph",
                    f"{uses.network(keys)} is being trained, but never gets a gradient",
                    None,
                    None,
                    step.site,
                    labels=labels(("needed", step.site, "steps it with no gradient")),
                    notes=(note,),
                    tensors=tuple(uses[key].name for key in keys),
                    count=uses[keys[0]].empty_steps,
                    after_backwards=uses[keys[0]].empty_since,
                )
            )

    def _constant_before(self, use: LeafUse) -> _Seen | None:
        """Return a constant that was the whole loss before each of the leaf's steps."""
        earlier = (
            seen
            for seen in self._constants.values()
            if seen.backwards < use.empty_since and seen.count >= use.empty_steps
            if not any(
                self._use[key].is_trained for key in seen.backward.deposits if key in self._use
            )
        )
        return max(earlier, key=lambda seen: seen.backwards, default=None)

    def _graph(self, cut: Cut, event: BackwardEnded, cut_off: Iterable[int]) -> Graph | None:
        loss = event.snapshot or self._use.snapshots.get(event.site)
        leaves = {key: tensor for key in cut_off if (tensor := self._use[key].tensor)}
        snapshot = joined([loss, cut.upstream], leaves)
        label = "cut by " + operation(cut).replace("`", "")
        marks = dict.fromkeys(leaves, Mark(0, "cut-graph", "no gradient", cut.site))
        if cut.upstream is not None:
            end = cut.upstream.keys[cut.upstream.graph.roots[0]]
            marks = {end: Mark(0, "cut-graph", label, cut.site), **marks}
        elif marks:
            marks = dict.fromkeys(leaves, Mark(0, "cut-graph", label, cut.site))
        graph = marked(snapshot, marks)
        if loss is None:
            graph = replace(graph, roots=())
        return graph if graph.nodes else None


def _is_rival(other: Cut, cut: Cut) -> bool:
    """Whether it is worth showing beside `cut`. Most comparisons and frozen weights are not."""
    return _LAST.get(other.cause, 0) <= max(_LAST.get(cut.cause, 0), _LAST["no_grad"])


def _other_cuts(cuts: Iterable[Cut]) -> Iterator[Label]:
    for cut in cuts:
        text = f"{operation(cut)} is another cut on the way"
        if cut.is_estimator:
            text = "a straight-through estimator, which passes no gradient to one side"
        if cut.site:
            yield Label("related", cut.site, text, is_aside=True)


def _finding(
    title: str,
    cut: Cut,
    later: list[_Line],
    notes: list[str],
    needed: Site | None,
    intent: str = "",
    others: Iterable[Cut] = (),
) -> Finding:
    by_line = {line_of(one.site): one for one in others if line_of(one.site) != line_of(cut.site)}
    shown = sorted(by_line.values(), key=lambda one: one.time)[-_MOST_OTHERS:]
    lines = (
        *_other_cuts(one for one in shown if one.time < cut.time),
        *labels(
            ("blame", cut.site, what_it_does(cut)),
            ("related", cut.first_op, "so this is not recorded"),
        ),
        *_other_cuts(one for one in shown if one.time >= cut.time),
        *labels(*later),
    )
    why, advice = notes_on(cut)
    explained = (why, *notes, f"{advice} {intent}".strip())
    finding = Finding("cut-graph", title, cut.site, None, needed, cut.cause, lines, explained)
    estimators = (one.site for one in (cut, *shown) if one.is_estimator and one.site)
    return replace(finding, estimators=tuple(estimators))
