"""Notes each new node's values, and follows each backward call. It is on only under `--values`."""

from __future__ import annotations

import weakref
from collections.abc import Iterable

import torch

from gradblame.hooks import private
from gradblame.hooks.private import Node, base_or_self
from gradblame.hooks.tensor_map import tensors_in
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.saved import children_of, is_leaf
from gradblame.record.values.gradient_flow import GradientFlow
from gradblame.record.values.node_notes import (
    CopyBudget,
    NodeNote,
    SavedNote,
    add_note,
    note_of,
    saved_tensors,
)
from gradblame.record.values.tensor_summaries import summary_of
from gradblame.record.write_log import Target


class ValueCollector(Collector):
    """Gives each node a NodeNote, from which `numbers_of` later fills a snapshot."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._budget = CopyBudget()
        self._notes: weakref.WeakSet[NodeNote] = weakref.WeakSet()
        self._flows: dict[int, GradientFlow] = {}
        """By the id of their running BackwardCall."""
        self._saw_tensor_hook = False

    def before_write(self, targets: list[Target]) -> None:
        """Note a custom Function's node, which no op has announced, while its output is intact."""
        self._note_new_nodes(base_or_self(target.tensor) for target in targets)

    def after_deep_op(self, call: OpCall) -> None:
        if call.name == "register_hook":
            self._saw_tensor_hook |= not call.operands[0].is_leaf
        elif call.made_nodes:
            # Asking an older view for its node could rebuild that node, so ask its base.
            operands = map(base_or_self, call.tensors)
            self._note_new_nodes([*tensors_in([call.result]), *operands])

    def inspect_graph(self, call: BackwardCall) -> None:
        if not call.nested:
            self._note_new_nodes(tensors_in(call.request.outputs))
        flow = self._flows[id(call)] = GradientFlow(call, self._budget)
        flow.attach(self._logs.guard)

    def after_backward(self, call: BackwardCall) -> None:
        if flow := self._flows.pop(id(call), None):
            flow.finish(self._saw_tensor_hook)

    def leave_deep(self) -> None:
        while self._flows:
            self._flows.popitem()[1].detach()
        for note in list(self._notes):
            note.drop_copies()

    def _note_new_nodes(self, tensors: Iterable[torch.Tensor]) -> None:
        """Give a note to each node behind these tensors that was made in this watch."""
        outputs = {node: tensor for tensor in tensors if (node := private.grad_fn_of(tensor))}
        pending = list(outputs)
        for node in pending:
            if is_leaf(node) or note_of(node) is not None:
                continue
            if (time := self._logs.ops.origin_of(node).time) is not None:
                self._add_note(node, time, outputs.get(node))
                pending += children_of(node)

    def _add_note(self, node: Node, time: int, output: torch.Tensor | None) -> None:
        note = add_note(node)
        self._notes.add(note)
        has_one_output = len(private.outputs_of(node)) == 1
        if output is not None and has_one_output and self._is_unwritten(output, time):
            note.value = summary_of(output)
        for name, tensor in saved_tensors(node).items():
            if self._is_unwritten(tensor, time):
                version, copy = private.known_version(tensor), self._budget.copy(tensor)
                note.saved[name] = SavedNote(summary_of(tensor), version, copy)
        for index, child in enumerate(children_of(node)):
            if is_leaf(child) and self._is_unwritten(child.variable, time):
                note.leaves[index] = summary_of(child.variable)

    def _is_unwritten(self, tensor: torch.Tensor, time: int) -> bool:
        """Return whether the tensor still holds what it held when the op at `time` ended."""
        memory = self._logs.memories.of(tensor)
        writes = memory.writes if memory else ()
        return not any(write.follows(time) and write.function_time != time for write in writes)
