"""Finds the node that holds the tensor of PyTorch's version error, also where no node lists it."""

from __future__ import annotations

from dataclasses import replace

from gradblame.caches import BoundedDict
from gradblame.hooks import private
from gradblame.hooks.blind_spots import overriders
from gradblame.hooks.places import Place
from gradblame.hooks.private import Node
from gradblame.kinds.overwritten.rule import Overriders
from gradblame.model.graph import VERSION_MOVED
from gradblame.model.version_error import VersionError, parse_version_error
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall
from gradblame.record.graph_builder import GraphBuilder
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.op_log import MOST_OPERATIONS, Origin
from gradblame.record.saved import Slot, Slots, TensorFacts


class OverwrittenCollector(Collector):
    """Keeps the operands of in-place ops on views, which a CopySlices node saves out of sight."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._operands: BoundedDict[int | None, list[TensorFacts]] = BoundedDict(MOST_OPERATIONS)
        """By the op's time: its result, then its other operands."""

    def after_write(self, call: OpCall, place: Place, time: int) -> None:
        target = call.written[0]
        if call.made_nodes and private.base_of(target.tensor) is not None:
            result, *others = (TensorFacts.of(one, self._logs) for one in call.tensors)
            # The op saves its result after the write, and its other operands before it.
            self._operands[time] = [result] + [
                replace(facts, version=target.version) if facts.memory is result.memory else facts
                for facts in others
            ]

    def after_backward(self, call: BackwardCall) -> Overriders | None:
        return Overriders(overriders()) if call.error else None

    def locate_error(self, call: BackwardCall, builder: GraphBuilder) -> Node | None:
        error, slots = parse_version_error(call.error), call.slots
        if error is None or slots is None:
            return None
        nodes = builder.in_backward_order(call.running)
        if node := _first_fitting(nodes, slots, error) or _add_checkpoint(call, builder, error):
            return node
        self._add_copy_slices(call.running, slots, error)
        return _first_fitting(nodes, slots, error)

    def _add_copy_slices(self, nodes: list[Node], slots: Slots, error: VersionError) -> None:
        """Add the stale values that CopySlices nodes hide.

        The error tells which operand such an op saves. That operand of the same op is then checked
        in every other node.
        """
        candidates = []
        for node in filter(private.hides_saved_values, nodes):
            place, time = self._logs.ops.origin_of(node)
            for position, facts in enumerate(self._operands.get(time, ())):
                if slot := _stale(f"operand {position}" if position else "result", facts, time):
                    candidates.append((node, (place.call, position), slot, facts))
        saves = {use for _, use, _, facts in candidates if error.fits(facts.shape, facts.version)}
        for node, use, slot, _ in candidates:
            if use in saves:
                slots.setdefault(node, []).append(slot)


def _first_fitting(nodes: list[Node], slots: Slots, error: VersionError) -> Node | None:
    for node in nodes:
        for slot in slots.get(node, ()):
            stale = slot.state == VERSION_MOVED
            if stale and slot.facts and error.fits(slot.facts.shape, slot.saved_version):
                return node
    return None


def _add_checkpoint(call: BackwardCall, builder: GraphBuilder, error: VersionError) -> Node | None:
    """Add the stale input of the checkpoint that could not recompute. Return the node it is on."""
    if call.failed_checkpoint is None or call.slots is None:
        return None
    segment, node = call.failed_checkpoint
    for facts in segment.inputs if builder.id_of(node) else ():
        fits = error.fits(facts.shape, facts.version)
        if fits and (slot := _stale("checkpoint's input", facts, segment.time)):
            call.slots.setdefault(node, []).append(slot)
            builder.origins[node] = Origin(segment.place, builder.origins[node].time)
            return node
    return None


def _stale(name: str, facts: TensorFacts, time: int | None) -> Slot | None:
    """Return a slot for a tensor that was noted at `time`, if a logged write has moved it since."""
    slot = Slot(name, VERSION_MOVED, facts, facts.version)
    slot.blame(time)
    if slot.write is None or facts.memory is None:
        return None
    slot.version = max(w.version_after for w in facts.memory.writes if w.counter == facts.counter)
    return slot
