"""Makes the finding for a gradient that is NaN or infinite."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.naming import line_of
from gradblame.kinds.nan_gradient.advice import advice_for
from gradblame.kinds.nan_gradient.event import GradientNotFinite
from gradblame.model.events import BackwardEnded, Event, Stepped
from gradblame.model.finding import Finding
from gradblame.model.graph import Graph, Mark
from gradblame.model.site import Site
from gradblame.text import listed


class NanGradientRule(Rule):
    """Reports each GradientNotFinite event."""

    _last_step: Site | None = None

    def on_step(self, event: Stepped) -> None:
        self._last_step = event.site

    def on_event(self, event: Event) -> Iterator[Found]:
        if isinstance(event, GradientNotFinite):
            for key in event.leaves:
                self._use[key].is_spoilt = True
            yield Found(self._finding(event), self._graph(event))

    def on_backward(self, event: BackwardEnded) -> Iterable[Found]:
        anomaly = event.evidence_of(GradientNotFinite)
        return self.on_event(anomaly) if anomaly else ()

    def is_redundant(self, finding: Finding, reported: list[Finding]) -> bool:
        """Whether it has no line, beside one that has."""
        has_line = (other.kind == finding.kind and other.blame for other in reported)
        return finding.blame is None and not finding.error and any(has_line)

    def _finding(self, event: GradientNotFinite) -> Finding:
        named = [key for key in event.leaves if self._use[key].tensor]
        whose = self._use.network(named) if named else listed(event.tensors, most=3)
        update, notes = event.update, advice_for(event)
        title = f"{f'the gradient of {whose}' if whose else 'a gradient'} is {event.value}"
        harm = ""
        if event.harm == "weights":
            title = f"training has made {whose or 'the weights'} NaN"
            update = None if event.site else self._last_step
        elif event.harm == "raised":
            title, harm = (
                f"the program stops on a value that is {event.value}",
                "stops because of it",
            )
        elif event.harm == "statistics":
            title = f"{whose or 'a running variance'} is {event.value}"
            harm = "keeps it in its running statistics"
        if event.skipped_steps:
            skipped = f"It was so {event.skipped_steps} times in a row, and no step applied it."
            notes.insert(0, skipped)
        same_line = line_of(event.turned_nan) == line_of(event.site)
        is_shown = line_of(event.spread_by) in map(line_of, (event.site, event.turned_nan))
        return Finding(
            self._spec.name,
            title,
            event.site,
            None,
            event.harmed_at or update or event.backward,
            event.cause,
            labels(
                ("blame", event.site, event.detail),
                ("related", None if same_line else event.turned_nan, "turns that into NaN"),
                (
                    "related",
                    None if is_shown else event.spread_by,
                    "its derivative uses that value",
                ),
                (
                    "related",
                    event.left_out,
                    "keeps it out of the loss, but not out of the gradient",
                ),
                ("related" if update else "needed", event.backward, "computes the gradient"),
                ("needed", update, "applies it" if event.backward else "the latest update"),
                ("needed", event.harmed_at, harm),
            ),
            tuple(notes),
            event.tensors or tuple(self._use[key].name for key in named),
            error=event.error,
        )

    def _graph(self, event: GradientNotFinite) -> Graph | None:
        if event.snapshot is None or event.node is None:
            return event.snapshot.graph if event.snapshot else None
        label = "derivative not finite" if event.cause == "derivative" else "not finite from here"
        mark = Mark(event.node, self._spec.name, label, event.site)
        return replace(event.snapshot.graph, marks=(mark,))
