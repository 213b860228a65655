"""Joins the three ways to see a silent overwrite: in saved values, under hooks, and by NumPy."""

from __future__ import annotations

from typing import Any

import torch

from gradblame.hooks import op_table, private
from gradblame.hooks.places import Place
from gradblame.kinds.silent_overwrite.hooked_values import write_behind
from gradblame.kinds.silent_overwrite.numpy_aliases import NumpyAliases
from gradblame.kinds.silent_overwrite.saved_values import SavedValueCheck
from gradblame.model.graph import VALUES_CHANGED
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall, OpHandler
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.saved import Packed


class SilentOverwriteCollector(Collector):
    """Marks the slots whose values changed, and asks for a snapshot of their graph."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._numpy = NumpyAliases(logs)
        self._checks: dict[int, SavedValueCheck] = {}
        """For each running backward call that needs one, by its depth."""
        self._found_under_hook = False

    def after_write(self, call: OpCall, place: Place, time: int) -> None:
        for target in call.written:
            self._numpy.accept(target.memory)

    def op_handler(self, name: str, made_nodes: bool, writes: bool) -> OpHandler | None:
        if made_nodes:
            return self._numpy.note_nodes
        return self._numpy.note_shared if name in op_table.TO_NUMPY else None

    def after_backward_op(self, call: OpCall) -> None:
        for check in self._checks.values():
            check.note_read(call)

    def after_unpack(self, packed: Packed, tensor: Any, is_checkpoint: bool) -> None:
        if isinstance(tensor, torch.Tensor) and (
            write := write_behind(self._logs, packed, tensor, is_checkpoint)
        ):
            packed.slot.state, packed.slot.write = VALUES_CHANGED, write
            packed.slot.version = private.known_version(tensor)
            self._found_under_hook = True

    def inspect_graph(self, call: BackwardCall) -> None:
        if not call.nested:
            self._found_under_hook = False
        if call.slots is not None:
            check = self._checks[self._logs.phase.backward_depth] = SavedValueCheck(self._logs)
            check.start(call.slots, self._since_first_run(call))

    def before_deep_backward(self) -> None:
        self._numpy.check_all()

    def after_backward(self, call: BackwardCall) -> None:
        check = self._checks.pop(self._logs.phase.backward_depth, None)
        confirmed = check is not None and check.finish()
        if confirmed or self._found_under_hook:
            slots = (slot for saved in (call.slots or {}).values() for slot in saved)
            writes = (slot.write for slot in slots if slot.state == VALUES_CHANGED)
            call.silent_fault = lines = frozenset(write.place.frames for write in writes if write)
            if () in lines:
                self._numpy.trace_again()
        request = call.request
        if not (request.keep_graph or request.inputs or call.raised):
            self._numpy.note_freed(call.sequences)

    def leave_deep(self) -> None:
        self._numpy.close()

    def _since_first_run(self, call: BackwardCall) -> range | None:
        """Return the times from a reentrant checkpoint's forward pass to this backward call."""
        node = private.running_node() if call.nested else None
        if node is None or "Checkpoint" not in node.name():
            return None
        made = self._logs.ops.origin_of(node).time
        return None if made is None else range(made + 1, call.origin.time or 0)
