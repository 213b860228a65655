"""Reads from the recorded graph what its out-of-date part is to the loss."""

from __future__ import annotations

from functools import cached_property

from gradblame.model.finding import Finding
from gradblame.model.graph import Graph, Node, is_view_op

_ELEMENTWISE = frozenset(
    {"Add", "Sub", "Rsub", "Mul", "Div", "Minimum", "Maximum", "Where", "Xlogy"}
)
_REARRANGING = frozenset({"Cat", "Stack", "CopySlices", "IndexPut"})


class GraphAges:
    """Splits a finding's graph into the ops made before the guilty line ran, and the fresh ones."""

    def __init__(self, finding: Finding, graph: Graph | None) -> None:
        self._nodes = graph.nodes if graph else ()
        self._guilty = _guilty_time(finding, graph) if graph else None
        ops = [node for node in self._nodes if not node.is_leaf and node.time is not None]
        self.fresh = [node for node in ops if self.is_fresh(node)]
        self.old = [node for node in ops if not self.is_fresh(node)]

    def is_fresh(self, node: Node) -> bool:
        return self._guilty is not None and (node.time or 0) > self._guilty

    @cached_property
    def old_part_is_a_target(self) -> bool:
        """Whether the old values are a record that fresh ones are compared with, or weighted by.

        That is so if the same layers run again, and the two results meet element by element, as
        with PPO's old probabilities. In a matrix product the old values are features instead.
        """
        runs_again = self._uses_of_leaves(self.old) & self._uses_of_leaves(self.fresh)
        return bool(runs_again) and all(map(_is_elementwise, self._meetings()))

    def _uses_of_leaves(self, ops: list[Node]) -> set[tuple[int, str]]:
        return {(i, node.function) for node in ops for i in node.inputs if self._nodes[i].is_leaf}

    def _meetings(self) -> list[Node]:
        """Return the first fresh ops that combine an old value with a new one."""
        from_old, found = {node.id for node in self.old}, []
        for node in self.fresh:
            olds = from_old.intersection(node.inputs)
            moves = node.op_stem in _REARRANGING or is_view_op(node.op_name)
            if olds and (moves or olds == set(node.inputs)):
                from_old.add(node.id)
            elif olds:
                found.append(node)
        return found


def writes_to_weights(finding: Finding, graph: Graph | None) -> bool:
    """Whether the guilty line writes to the memory of one of the graph's leaves."""
    nodes, writes = (graph.nodes, graph.writes) if graph else ((), ())
    owned = {one.output.storage for one in nodes if one.is_leaf and one.output} - {None}
    return any(one.storage in owned and one.site == finding.blame for one in writes)


def _is_elementwise(node: Node) -> bool:
    return node.op_stem in _ELEMENTWISE or node.op_stem.endswith(("Loss", "CrossEntropy"))


def _guilty_time(finding: Finding, graph: Graph) -> int | None:
    """Return when the first broken value was freed or overwritten."""
    for edge in finding.edges:
        if edge.node is None:
            continue
        node = graph.nodes[edge.node]
        if node.freed_by is not None:
            return graph.backwards[node.freed_by].time
        for saved in node.saved:
            if saved.write is not None:
                return graph.writes[saved.write].time
    return None
