"""`kept-graph`: the graphs of earlier steps stay alive, and their number grows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal

from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.spec import CauseSpec, Drawing, KindSpec, Repairing
from gradblame.model.events import Event
from gradblame.model.finding import Finding
from gradblame.model.site import Site
from gradblame.record.gradient_use import GradientUse

ENOUGH_GRAPHS = 5
KeeperCause = Literal["", "computed", "stored"]
_LABELS = {
    "": "",
    "computed": "makes a tensor that is kept, together with its graph",
    "stored": "stores a tensor together with its graph",
}


class GraphsAlive(Event, frozen=True):
    """How many graphs of a backward line's earlier steps were alive, at the most."""

    backward: Site | None
    most: int
    is_growing: bool
    cause: KeeperCause
    keeper: Site | None


class KeptGraphRule(Rule):
    """Warns of each line whose count still grows. A window of fixed length stops growing."""

    def __init__(self, spec: KindSpec, use: GradientUse, note: Callable[[str], None]) -> None:
        super().__init__(spec, use, note)
        self._latest: dict[Site | None, GraphsAlive] = {}

    def on_event(self, event: Event) -> tuple[()]:
        if isinstance(event, GraphsAlive):
            self._latest[event.backward] = event
        return ()

    def conclusions(self) -> Iterator[Found]:
        for alive in self._latest.values():
            if not alive.is_growing:
                continue
            unknown = [] if alive.keeper else ["The line that keeps them is unknown."]
            advice = (
                "A tensor that is computed from the parameters keeps its whole graph alive, so "
                "memory grows with each step. Keep only its value, with `.item()` or `.detach()`."
            )
            finding = Finding(
                self._spec.name,
                f"the graphs of {alive.most:,} earlier steps are alive at once",
                alive.keeper,
                None,
                alive.backward,
                alive.cause,
                labels(
                    ("needed", alive.backward, "has finished with each of them"),
                    ("blame", alive.keeper, _LABELS[alive.cause]),
                ),
                (*unknown, advice),
            )
            snapshot = self._use.snapshots.get(alive.backward)
            yield Found(finding, snapshot.graph if snapshot else None)

    def is_redundant(self, finding: Finding, reported: list[Finding]) -> bool:
        """Whether a finding already says that an old graph is carried into the next step."""
        return any(other.carrier for other in reported)


KIND = KindSpec(
    name="kept-graph",
    rule=KeptGraphRule,
    collector=f"{__name__}.collector:KeptGraphCollector",
    is_warning=True,
    causes={
        "computed": CauseSpec("A tensor that is computed from the graph is kept."),
        "stored": CauseSpec("A list keeps a tensor of the graph."),
    },
    silent_clause="old graphs stay alive",
    drawing=Drawing("keeps the graph alive", phase="backward"),
    repairing=Repairing(("drop-graph",)),
)
