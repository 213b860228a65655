"""A graph's stale saved tensors, grouped by the line that wrote them."""

from __future__ import annotations

from typing import NamedTuple

from gradblame.diagnose.common import and_more, line_of, saved_name
from gradblame.model.events import Snapshot
from gradblame.model.finding import BrokenEdge
from gradblame.model.graph import Node, Saved, SavedState, Write
from gradblame.model.messages import complaint_in


class Edge(NamedTuple):
    name: str
    node: Node
    saved: Saved
    write: Write | None
    cause: str

    def plain(self) -> BrokenEdge:
        node, saved = self.node, self.saved
        return BrokenEdge(
            self.name, node.id, saved.slot, node.site, saved.saved_version, saved.version
        )


def by_guilty_line(snapshot: Snapshot, state: SavedState, error: str = "") -> list[list[Edge]]:
    """In the order that backward meets them, so the one that PyTorch complained of is first."""
    graph, complaint = snapshot.graph, complaint_in(error)
    edges = []
    for node in reversed(graph.nodes):
        for saved in node.saved:
            if saved.state == state:
                write = None if saved.write is None else graph.writes[saved.write]
                cause = "" if saved.write is None else snapshot.causes[saved.write]
                edges.append(Edge(saved_name(graph, node, saved), node, saved, write, cause))

    def is_the_complaint(edge: Edge) -> bool:
        shape = edge.saved.tensor.shape if edge.saved.tensor else ()
        stopped = bool(graph.backwards) and edge.node.id == graph.backwards[-1].stopped_at
        return stopped and complaint is not None and complaint.fits(shape, edge.saved.saved_version)

    groups: dict[tuple[str, int] | None, list[Edge]] = {}
    for edge in sorted(edges, key=is_the_complaint, reverse=True):
        groups.setdefault(line_of(edge.write.site if edge.write else None), []).append(edge)
    return list(groups.values())


def changed_title(edges: list[Edge], what: str) -> str:
    first, more = and_more((edge.name for edge in edges), "tensor")
    return f"{first} {what}" + (f" (so did {more})" if more else "")
