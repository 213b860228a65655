"""The base class with which a kind turns the recorder's events into findings."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from gradblame.model.diagnosis import Diagnosis
from gradblame.model.events import BackwardEnded, Event, Snapshot, Stepped
from gradblame.model.finding import Finding, Label, Role
from gradblame.model.graph import Graph
from gradblame.model.site import Site
from gradblame.record.gradient_use import GradientUse

if TYPE_CHECKING:
    from gradblame.kinds.spec import KindSpec


class Found(NamedTuple):
    """A finding, and the graph to draw it on."""

    finding: Finding
    graph: Graph | None = None
    may_be_meant: bool = False
    """It is a warning, whatever the level of its kind."""


def labels(*parts: tuple[Role, Site | None, str]) -> tuple[Label, ...]:
    """Return a finding's labels, without repeats and without those whose site is unknown."""
    return tuple(dict.fromkeys(Label(role, site, text) for role, site, text in parts if site))


class Rule:
    """One kind's logic for one watch. It gets plain data, and so needs no torch.

    It hears each event before `use` does.
    """

    def __init__(self, spec: KindSpec, use: GradientUse, note: Callable[[str], None]) -> None:
        """`note` adds a sentence to the report that belongs to no finding."""
        self._spec, self._use, self._note = spec, use, note

    def on_backward(self, event: BackwardEnded) -> Iterable[Found]:
        return ()

    def on_step(self, event: Stepped) -> None: ...

    def on_event(self, event: Event) -> Iterable[Found]:
        """Hear an event that some kind's collector has defined."""
        return ()

    def on_graph(self, snapshot: Snapshot) -> Iterable[Found]:
        """Hear of a graph that `explain` read, and that backward has not run."""
        return ()

    def conclusions(self) -> Iterable[Found]:
        """Return the findings that rest on the whole run so far. Later events can clear one."""
        return ()

    def is_redundant(self, finding: Finding, reported: list[Finding]) -> bool:
        """Whether one of this kind's findings adds nothing to the others in the report."""
        return False

    def explains(self, own: Finding, other: Finding) -> bool:
        """Whether a finding of another kind is only a symptom of one of this kind's."""
        return False

    def amend(self, diagnosis: Diagnosis) -> Diagnosis:
        """Return the finished diagnosis, with any field that this kind fills."""
        return diagnosis
