"""Selects what one picture is about: a graph, and the finding to show on it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

from gradblame.kinds import spec_of
from gradblame.kinds.spec import Drawing
from gradblame.model.diagnosis import UNKNOWN_AFTER_FAULT, Diagnosis
from gradblame.model.finding import Finding, Label, Role
from gradblame.model.graph import VALUES_CHANGED, VERSION_MOVED, Graph, Mark, Saved, SavedState
from gradblame.model.site import Site
from gradblame.text import listed
from gradblame.view.graph import words
from gradblame.view.graph.call_groups import CallGroups
from gradblame.view.graph.folding import Folding

FAULTS_OPENED = 3
"""A step can break hundreds of edges. The others show as counts on their folds."""

SavedKey = tuple[int, int]
"""A node, and an index in its `saved`."""


@dataclass
class Subject:
    """A graph and at most one finding, with the facts that the drawing derives from them."""

    diagnosis: Diagnosis
    graph: Graph
    finding: Finding | None = None
    tags: Mapping[int, str] = field(default_factory=dict)
    """For nodes that an edit touched: "new", "edited", "gone" or "mended"."""
    notes: tuple[str, ...] = ()
    counterparts: tuple[int, ...] = ()
    """In an edit's run: the nodes that stand where the original's fault was."""
    once_broken: frozenset[tuple[int, str]] = frozenset()
    """The same for saved values, each as its node and its slot."""
    lost: tuple[str, ...] = ()
    """The titles of those that the edit has taken out of the graph."""
    iteration: int = 0
    """Round an edit: which call of its backward line the graph is from. 0 outside a loop."""

    @cached_property
    def is_warning(self) -> bool:
        return self.finding in self.diagnosis.warnings

    @cached_property
    def drawing(self) -> Drawing:
        """How the finding's kind is drawn. Without a finding it is the neutral default."""
        kind, cause = (self.finding.kind, self.finding.cause) if self.finding else ("", "")
        return spec_of(kind).cause(cause).drawing or spec_of(kind).drawing

    @cached_property
    def calls(self) -> CallGroups:
        return CallGroups(self.graph)

    @cached_property
    def folding(self) -> Folding:
        return Folding(self.calls, self.pins)

    @cached_property
    def watched(self) -> bool:
        """Whether the graph was made under a watch, so that its nodes have lines and times."""
        ops = [node for node in self.graph.nodes if not node.is_leaf]
        return not ops or any(node.time is not None for node in ops)

    @cached_property
    def containers(self) -> set[str]:
        """The modules that hold other modules."""
        paths = {node.module for node in self.graph.nodes}
        return {path[:at] for path in paths for at, char in enumerate(path) if char == "."}

    @cached_property
    def broken_states(self) -> tuple[SavedState, ...]:
        """The states that are drawn as faults. "freed" is one only if the finding says so."""
        own = self.drawing.broken_state
        return (VERSION_MOVED, VALUES_CHANGED, own) if own else (VERSION_MOVED, VALUES_CHANGED)

    @cached_property
    def stopped_at(self) -> int | None:
        return self.graph.backwards[-1].stopped_at if self.graph.backwards else None

    @cached_property
    def ends_at_outcome(self) -> bool:
        """Whether the line in the outcome box raised. How far backward got is then unknown."""
        raised = self.finding and self.finding.error and self.label("needed")
        return bool(raised) and self.drawing.has_outcome_box

    @cached_property
    def reached(self) -> set[int]:
        """The nodes to which a path leads from where backward starts."""
        reached = set(self.graph.roots)
        for node in reversed(self.graph.nodes):
            if node.id in reached:
                reached.update(node.inputs)
        return reached

    @cached_property
    def broken(self) -> list[SavedKey]:
        """The finding's saved values, in the order that backward meets them."""
        if self.finding is None:
            return []
        named = {(edge.node, edge.slot) for edge in self.finding.edges if edge.node is not None}
        state = self.drawing.broken_state
        slots = [
            (node.id, index)
            for node in reversed(self.graph.nodes)
            for index, saved in enumerate(node.saved)
            if saved.state == state and (not named or (node.id, saved.slot) in named)
        ]
        return sorted(slots, key=lambda slot: slot[0] != self.stopped_at)

    @cached_property
    def marks(self) -> list[Mark]:
        """The finding's marks, which are its faults on nodes."""
        if self.finding is None:
            return []
        kind, blame = self.finding.kind, self.finding.blame
        marks = [mark for mark in self.graph.marks if mark.kind == kind]
        if all(self.graph.nodes[mark.node].is_leaf for mark in marks):
            return marks  # each parameter of a group has the line that made it
        return [mark for mark in marks if same_line(mark.site, blame)] or marks

    @cached_property
    def shown(self) -> list[SavedKey]:
        """The broken values that get an edge of their own. Repeats in a loop count as one."""
        distinct: dict[object, SavedKey] = {}
        for node_id, index in self.broken:
            node = self.graph.nodes[node_id]
            saved = node.saved[index]
            freed = saved.state == "freed"
            key = "freed" if freed else (node.site, node.module, words.tensor_name(saved.tensor))
            distinct.setdefault(key, (node_id, index))
            if len(distinct) == FAULTS_OPENED:
                break
        return list(distinct.values())

    @cached_property
    def carried(self) -> tuple[int, int] | None:
        """The edge by which the finding's carrier brought an old graph past the guilty line."""
        carrier = self.finding.carrier if self.finding else None
        if carrier is None or not self.shown:
            return None
        nodes, (node, index) = self.graph.nodes, self.shown[0]
        write, freed_by = nodes[node].saved[index].write, nodes[node].freed_by
        guilty = None if freed_by is None else self.graph.backwards[freed_by].time
        guilty = guilty if write is None else self.graph.writes[write].time
        edges = (
            (source, user.id)
            for user in nodes
            if guilty is not None
            and (user.time or 0) > guilty
            and same_line(user.site, carrier.used)
            for source in user.inputs
            if (nodes[source].time or 0) < guilty and same_line(nodes[source].site, carrier.made)
        )
        return next((edge for edge in edges if not nodes[edge[0]].is_leaf), None)

    @cached_property
    def pins(self) -> set[int]:
        """The calls that are never folded away."""
        nodes = [*self.graph.roots[:FAULTS_OPENED], *self.counterparts, *(self.carried or ())]
        nodes += [mark.node for mark in self.marks[:FAULTS_OPENED]]
        for node_id, index in self.shown:
            source = self.graph.nodes[node_id].saved[index].source
            made_by_op = source is not None and not self.graph.nodes[source].is_leaf
            nodes += [node_id, source] if source is not None and made_by_op else [node_id]
        return {call for node in nodes if (call := self.calls.index_near(node)) is not None}

    def saved(self, slot: SavedKey) -> Saved:
        return self.graph.nodes[slot[0]].saved[slot[1]]

    def label(self, role: Role) -> Label | None:
        """Return the finding's last label with this role."""
        labels = self.finding.labels if self.finding else ()
        return next((label for label in reversed(labels) if label.role == role), None)

    def file_prefix(self, site: Site) -> str:
        """Return "model.py, " for a site outside the file of the guilty line or backward call."""
        calls = self.graph.backwards
        home = (self.finding and self.finding.blame) or (calls[-1].site if calls else None)
        return f"{PurePath(site.file).name}, " if home and home.file != site.file else ""


def same_line(one: Site | None, other: Site | None) -> bool:
    return bool(one and other and (one.file, one.line) == (other.file, other.line))


def subjects_of(diagnosis: Diagnosis) -> list[Subject]:
    """Return a subject for each finding and warning. Without a finding, the other graphs follow."""
    nothing, reported = Graph(nodes=(), roots=()), (*diagnosis.findings, *diagnosis.warnings)
    subjects = [
        Subject(diagnosis, nothing if one.graph is None else diagnosis.graphs[one.graph], one)
        for one in reported
    ]
    if not diagnosis.findings:
        drawn = {one.graph for one in reported}
        others = (graph for index, graph in enumerate(diagnosis.graphs) if index not in drawn)
        subjects += [Subject(diagnosis, graph) for graph in others]
    return subjects or [Subject(diagnosis, nothing)]


def headline(subject: Subject) -> str:
    """Return the finding's title, or a clause that says that there is none."""
    if subject.finding:
        return subject.finding.title
    if subject.diagnosis.own_fault:
        return UNKNOWN_AFTER_FAULT
    graph = subject.graph
    clear = "No fault was found" + " so far" * subject.diagnosis.ended_early
    if not graph.nodes:
        return f"{clear}, and there is no graph to draw"
    names = [words.tensor_name(graph.nodes[root].output) for root in graph.roots[:2]]
    name = listed(filter(None, names))
    return f"{clear} in the graph of {name}" if name else clear
