"""Locates the recorded graph in the code: which expression made a value, and which ones took it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gradblame.model.site import Site
from gradblame.repair.cst.code import Node
from gradblame.repair.fault import Fault, Trail

Edge = tuple[int, int]
"""The ids of an op, and of one that takes its result."""


@dataclass(eq=False)
class Handover:
    """The edges between two sites. Both lists of frames start with the innermost."""

    makers: list[Node]
    """The op that made the value, then each call that the value has left."""
    takers: list[Node]
    """The op that took it, then each call that the value has entered."""
    edges: set[Edge]
    is_carried: bool
    """It leads from an op before the guilty line ran to one after it."""


class Flow:
    """The ways from the fault to the loss. They start at the broken ops, or the marked leaves."""

    def __init__(self, fault: Fault) -> None:
        graph = fault.graph
        self._nodes, self._roots = (graph.nodes, graph.roots) if graph else ((), ())
        broken = [edge.node for edge in fault.finding.edges if edge.node is not None]
        marked = [mark.node for mark in graph.marks] if graph else []
        self._sources = set(broken[:1] or marked)
        self._behind = {*self._sources, *broken}
        fresh = {node.id for node in fault.ages.fresh}
        pairs: dict[tuple[Site | None, Site | None, bool], set[Edge]] = defaultdict(set)
        for node in self._nodes:
            for made in node.inputs:
                is_carried = node.id in fresh and made not in fresh
                pairs[self._nodes[made].site, node.site, is_carried].add((made, node.id))
            if self._behind.intersection(node.inputs):
                self._behind.add(node.id)
        self._sound = fresh - self._behind
        self.links: list[Handover] = []
        """In the order that the values were taken."""
        for (first, second, is_carried), edges in pairs.items():
            makers, takers = (Trail(fault.code, site).frames for site in (first, second))
            while not is_carried and makers and takers and makers[-1] is takers[-1]:
                makers, takers = makers[:-1], takers[:-1]
            self.links.append(Handover(makers, takers, edges, is_carried))

    def is_faulty(self, link: Handover) -> bool:
        """Whether backward goes along it to the fault."""
        return any(made in self._behind for made, _ in link.edges)

    def is_mended_without(self, links: Iterable[Handover]) -> bool:
        """Whether backward would then miss a source, and still reach a leaf and the sound ops."""
        cut, reached = {edge for link in links for edge in link.edges}, set(self._roots)
        for node in reversed(self._nodes):
            if node.id in reached:
                reached.update(made for made in node.inputs if (made, node.id) not in cut)
        learns = self._sound <= reached and any(self._nodes[at].is_leaf for at in reached)
        return learns and not self._sources <= reached
