"""Locates a finding in the code. Every family of edits starts from there."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import libcst as cst

from gradblame.kinds import spec_of
from gradblame.kinds.spec import Blamed
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding
from gradblame.model.graph import Graph
from gradblame.model.graph import Node as GraphNode
from gradblame.model.site import Site
from gradblame.model.variables import VariableTypes
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.def_use import Loop
from gradblame.repair.cst.nodes import is_no_grad_block
from gradblame.repair.cst.value_types import reads_a_gradient, steps
from gradblame.source import Program
from gradblame.trial.judging.old_graph import GraphAges, writes_to_weights


class Trail:
    """A site and the calls that led to it. It is empty where the site is not known."""

    def __init__(self, code: Code, site: Site | None) -> None:
        self.code, self.site = code, site
        located = (code.node_at(one) for one in ((site, *site.callers) if site else ()))
        self.frames: list[Node] = []
        """The site's own node, then each caller's."""
        for node in filter(None, located):
            # A comprehension or a lambda has a frame of its own, in the same statement.
            if not self.frames or code.statements(node)[:1] != code.statements(self.frames[-1])[:1]:
                self.frames.append(node)
        self.node = code.node_at(site)
        self.statements = [one for node in self.frames for one in code.statements(node)]
        """All that were running, innermost first."""

    def meet(self, other: Trail) -> tuple[Node, Node] | None:
        """Two different statements of one block: the first leads here, the second there."""
        for mine in reversed(self.statements):
            for theirs in reversed(other.statements):
                if mine is not theirs and self.code.parent(mine) is self.code.parent(theirs):
                    return mine, theirs
        return None

    def before(self, other: Trail) -> tuple[Node, Node] | None:
        """As `meet`, if this one comes first."""
        pair = self.meet(other)
        ordered = pair and self.code.place(pair[0]).start < self.code.place(pair[1]).start
        return pair if ordered else None

    def within(self, statement: Node) -> Node | None:
        """The statement directly in the body of `statement` that leads here."""
        index = self.statements.index(statement) if statement in self.statements else 0
        return self.statements[index - 1] if index else None

    def caller_of(self, node: Node) -> cst.Call | None:
        """Return the call on this trail that entered the function around a node."""
        scopes = [self.code.scope(frame) for frame in self.frames[:-1]]
        scope = self.code.scope(node)
        call = self.frames[scopes.index(scope) + 1] if scope in scopes else None
        return call if isinstance(call, cst.Call) else None

    def loops(self) -> Iterator[cst.For | cst.While]:
        return (one for one in self.statements if isinstance(one, Loop))


class Fault:
    """A run's first finding, with its sites located in the program's syntax trees."""

    def __init__(self, program: Program, diagnosis: Diagnosis, types: VariableTypes) -> None:
        self.finding: Finding = diagnosis.findings[0]
        self.spec = spec_of(self.finding.kind)
        index = self.finding.graph
        self.graph: Graph | None = None if index is None else diagnosis.graphs[index]
        self.code = code = Code(program, _files(program, diagnosis), types)
        self.blame = Trail(code, self.finding.blame)
        self.saved = Trail(code, self.finding.saved)
        self.needed = Trail(code, self.finding.needed)
        related = (one.site for one in self.finding.labels if one.role == "related")
        self.related = [Trail(code, site) for site in related]
        self.ages = GraphAges(self.finding, self.graph)

    def blames(self, *roles: Blamed) -> bool:
        """Whether the guilty line is one of these."""
        return self.spec.repairing.blamed in roles

    def savers(self) -> list[Trail]:
        """Every site that saved one of the broken values, the finding's own first."""
        sites = [edge.saved for edge in self.finding.edges if edge.saved]
        trails = [self.saved, *(Trail(self.code, site) for site in dict.fromkeys(sites))]
        unique: dict[Node, Trail] = {}
        for trail in trails:
            if trail.node is not None:
                unique.setdefault(trail.node, trail)
        return list(unique.values())

    def nodes_made_in(self, place: Node, whole: bool = False) -> list[GraphNode]:
        """Return the graph's ops that this code made, itself or in the functions that it calls.

        With `whole`, those of its arguments do not count.
        """
        return [
            node
            for frame, nodes in self._made.items()
            if (frame is place if whole else self.code.holds(place, frame))
            for node in nodes
        ]

    @cached_property
    def _made(self) -> dict[Node, list[GraphNode]]:
        made: dict[Node, list[GraphNode]] = {}
        for node in self.graph.nodes if self.graph else ():
            sites = (node.site, *node.site.callers) if node.site else ()
            for frame in filter(None, map(self.code.node_at, sites)):
                made.setdefault(frame, []).append(node)
        return made

    @property
    def breaks_weights(self) -> bool:
        """Whether the guilty line changes weights: by an update, a copy or a moving average."""
        is_written = self.blames("overwrite") and writes_to_weights(self.finding, self.graph)
        return self.is_update or is_written

    @cached_property
    def crosses_iterations(self) -> bool:
        """Whether the graph was built before an update that an earlier iteration made."""
        if self.blame.before(self.needed) and not self.finding.carrier:
            return False
        loop = next(self.needed.loops(), None)
        return loop is not None and updates_weights(self.code, loop, self.needed)

    @property
    def is_update(self) -> bool:
        """Whether the blame is an optimizer's step, or an update by hand."""
        if self.spec.cause(self.finding.cause).is_weight_update:
            return True
        written = self.code.statement(self.blame.node) if self.blame.node else None
        is_leaf = not self.blames("overwrite") or writes_to_weights(self.finding, self.graph)
        return is_leaf and written is not None and reads_a_gradient(self.code, written)

    @cached_property
    def network_calls(self) -> list[Trail]:
        """Where the networks were run whose leaves the finding marks or names."""
        nodes, marks = (self.graph.nodes, self.graph.marks) if self.graph else ((), ())
        named = (
            n for n in nodes if n.is_leaf and n.output and n.output.name in self.finding.tensors
        )
        leaves = {mark.node for mark in marks} | {node.id for node in named}
        sites = [node.site for node in reversed(nodes) if leaves.intersection(node.inputs)]
        return [Trail(self.code, site) for site in dict.fromkeys(sites) if site][:2]


def updates_weights(code: Code, loop: Node, backward: Trail) -> bool:
    """Whether a loop steps, itself or in a function on the way to its backward call."""
    inner = backward.statements[: backward.statements.index(loop)]
    scopes = {code.scope(one) for one in inner} - {code.scope(loop)}
    return any(
        steps(code, region)
        or any(is_no_grad_block(one) for one in code.find(region, cst.With))
        or reads_a_gradient(code, *code.find(region, cst.AugAssign))
        for region in (loop, *scopes)
    )


def _files(program: Program, diagnosis: Diagnosis) -> list[str]:
    finding = diagnosis.findings[0]
    sites = [site for site in (finding.blame, finding.saved, finding.needed) if site]
    names = [one.file for site in sites for one in (site, *site.callers)]
    names += [source.file for source in (*diagnosis.sources, *program.cells)]
    return list(dict.fromkeys(names))
