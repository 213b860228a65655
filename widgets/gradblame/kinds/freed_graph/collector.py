"""Finds the node whose saved values were freed, and a retained graph that has gone out of date."""

from __future__ import annotations

import torch

from gradblame.hooks import private
from gradblame.hooks.private import Node
from gradblame.kinds.freed_graph import KIND
from gradblame.kinds.freed_graph.rule import OldGraph
from gradblame.model.graph import is_view_op
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector
from gradblame.record.graph_builder import GraphBuilder
from gradblame.record.saved import Slot, children_of, is_leaf


class FreedGraphCollector(Collector):
    """Reads the log of the backward calls that freed nodes, and the writes to parameters."""

    _last_roots: list[int] | None = None

    def locate_error(self, call: BackwardCall, builder: GraphBuilder) -> Node | None:
        # Read afterwards, what the failed call freed cannot be told from what the earlier one did.
        if not (KIND.raises(call.error) and call.slots_read_before and call.slots is not None):
            return None
        nodes, slots = builder.in_backward_order(call.running), call.slots
        wrappers = {private.sequence_of(n): n for n in nodes if private.hides_saved_values(n)}
        for sequence in self._logs.ops.freeings_of(set(wrappers)):
            slots[wrappers[sequence]] = [Slot("wrapped op", "freed")]
        return next((n for n in nodes if any(s.state == "freed" for s in slots.get(n, ()))), None)

    def after_backward(self, call: BackwardCall) -> OldGraph | None:
        """Look for an op of an earlier iteration whose parameter has been written since."""
        logs, previous = self._logs, call.previous_time
        if not (call.request.keep_graph and logs.phase.deep and call.slots and call.leaves):
            return None
        if previous is None or call.raised:
            return None
        # Losses that were made first may go backward in turn, and one loss may serve several
        # optimizers. That is stale only once the same loss has updated a parameter twice.
        is_old_loss = any((logs.ops.origin_of(root).time or 0) < previous for root in call.roots)
        roots = [*map(private.sequence_of, call.roots)]
        same_loss, self._last_roots = roots == self._last_roots, roots
        if is_old_loss and not same_loss:
            return None
        for node in call.running:
            place, time = logs.ops.origin_of(node)
            if time is not None and time < previous and not is_view_op(node.name()):
                memories = filter(None, map(logs.memories.of, _leaves_read_by(node)))
                updates = (sum(w.count for w in one.writes if w.follows(time)) for one in memories)
                if max(updates, default=0) > is_old_loss:
                    site = logs.places.site(place)
                    return OldGraph(site) if site else None
        return None


def _leaves_read_by(node: Node) -> list[torch.Tensor]:
    """Return the leaves among an op's inputs, also behind views such as a transposed weight."""
    inputs = children_of(node)
    for one in inputs:
        if is_view_op(one.name()):
            inputs += children_of(one)
    return [one.variable for one in inputs if is_leaf(one)]
