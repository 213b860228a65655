"""Finds saved tensors whose values changed while their version stayed the same.

A suspect is confirmed when backward reaches it: the node's formula is run on the old values and on
the new ones, with the gradient that arrived. If the results agree, backward does not read what
changed, and there is no fault.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from gradblame.hooks import op_table, private
from gradblame.hooks.private import Node
from gradblame.hooks.tensor_map import tensors_in
from gradblame.model.graph import VALUES_CHANGED
from gradblame.record.collector import OpCall
from gradblame.record.copies import holds_values, same_bits, undo
from gradblame.record.logs import Logs
from gradblame.record.memory import Region, WriteRecord
from gradblame.record.saved import Slot, Slots

_ROUNDING = 4  # times the dtype's epsilon


class SavedValueCheck:
    """Checks the saved values of one backward call."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._hooks: list[RemovableHandle] = []
        self._attributes: list[tuple[Node, Slot, WriteRecord]] = []
        self._confirmed = False

    def start(self, slots: Slots, recomputes: range | None) -> None:
        """Hook the suspects. `recomputes` has the times since a recomputed graph first ran."""
        for node, saved in slots.items():
            for slot in saved:
                memory = slot.facts.memory if slot.facts else None
                if slot.state == "ok" and memory and memory.writes:
                    self._examine(node, slot, memory.writes, recomputes)

    def finish(self) -> bool:
        """Remove the hooks, and return whether any suspect was confirmed."""
        for hook in self._hooks:
            hook.remove()
        return self._confirmed

    def _examine(
        self, node: Node, slot: Slot, writes: list[WriteRecord], recomputes: range | None
    ) -> None:
        ops = self._logs.ops
        saved_at = ops.origin_of(node).time
        if saved_at is None and not ops.predates(node):
            return
        later = [w for w in writes if w.follows(saved_at) and w.function_time != saved_at]
        if slot.saved_version is not None and any(_is_noticed(write, slot) for write in later):
            return
        if recomputes is not None:
            between = (w for w in writes if w.time in recomputes and not w.place.in_function)
            later[:0] = (w for w in between if w.earlier is not None or _surely_changes(w))
        tensor = _content(node, slot) if later else None
        if tensor is None or not holds_values(tensor) or private.is_training_norm(node):
            return
        suspect = self._earlier_value(tensor, later)
        if suspect and slot.name.startswith(private.ATTRIBUTE):
            self._attributes.append((node, slot, suspect[1]))
        elif suspect:
            confirm = functools.partial(self._logs.guard, self._confirm, node, slot, *suspect)
            self._hooks.append(node.register_prehook(confirm))

    def _earlier_value(
        self, tensor: torch.Tensor, writes: list[WriteRecord]
    ) -> tuple[torch.Tensor | None, WriteRecord] | None:
        """Return the value that was saved, if there is a copy, and the write that changed it."""
        if rebindings := [write for write in writes if write.rebound == id(tensor)]:
            first = rebindings[0]
            same = [same_bits(w.earlier, tensor) for w in rebindings if w.earlier is not None]
            if first.earlier is not None:
                return None if same[0] else (first.earlier, first)
            return self._without_copy(first, drifting=len(same) > 1 and not any(same))
        region = Region.of(tensor)
        writes = [write for write in writes if write.rebound is None and write.touches(region)]
        uncopied = next((write for write in writes if write.earlier is None), None)
        undone = undo(tensor, writes) if any(w.earlier is not None for w in writes) else None
        if uncopied is None or (
            undone and undone.drifting and undone.first_change.time < uncopied.time
        ):
            return undone and undone[:2]
        return self._without_copy(uncopied, drifting=undone is not None and undone.drifting)

    def _without_copy(self, write: WriteRecord, drifting: bool) -> tuple[None, WriteRecord] | None:
        if drifting or _surely_changes(write):
            return None, write
        self._logs.note(
            f"{self._logs.places.site(write.place) or 'Some line'} wrote to a saved tensor "
            "without moving its version. With no copy kept, whether it changed is unknown."
            + ("" if self._logs.phase.deep else " `watch(deep=True)` keeps larger copies.")
        )
        return None

    def note_read(self, call: OpCall) -> None:
        """Confirm a tensor on `ctx` when backward uses it, since only its shape may be needed."""
        if not self._attributes or op_table.reads_shapes_only(call.name):
            return
        operands = call.tensors
        for node, slot, write in self._attributes:
            used = slot.facts and any(id(operand) == slot.facts.identity for operand in operands)
            if used and private.running_node() is node:
                slot.state, slot.write, self._confirmed = VALUES_CHANGED, write, True

    def _confirm(
        self,
        node: Node,
        slot: Slot,
        earlier: torch.Tensor | None,
        write: WriteRecord,
        gradients: Sequence[Any],
    ) -> None:
        tensor = _content(node, slot)
        if tensor is not None and _reads(node, gradients, tensor, earlier):
            slot.state, slot.write = VALUES_CHANGED, write
            slot.hooked = self._logs.phase.backward_depth > 1 and not write.unseen
            self._confirmed = True


def _surely_changes(write: WriteRecord) -> bool:
    """Whether a write counts as a change although there is no copy to compare with."""
    return op_table.is_arithmetic(write.place.call) or write.cause in ("step", "fused")


def _is_noticed(write: WriteRecord, slot: Slot) -> bool:
    """Whether the write moved this tensor's own version, so that PyTorch is about to raise."""
    facts = slot.facts
    own = facts is not None and write.counter == facts.counter and write.rebound is None
    return own and facts is not None and write.version_before < write.version_after == facts.version


def _content(node: Node, slot: Slot) -> torch.Tensor | None:
    held = {name: saved for name, saved, _ in private.saved_slots(node)}
    return (held | dict(private.kept_attributes(node))).get(slot.name)


def _reads(
    node: Node, gradients: Sequence[Any], tensor: torch.Tensor, earlier: torch.Tensor | None
) -> bool:
    """Whether the node's result depends on the change from `earlier` to `tensor`."""
    # The user's own backward may have side effects, and an RNN kernel consumes its workspace.
    if isinstance(node, private.CustomNode) or "Rnn" in node.name() or "Cpp" in node.name():
        return True
    with torch.no_grad():
        if earlier is None:
            if not (tensor.is_floating_point() or tensor.is_complex()):
                return True
            earlier = 1.5 * tensor + 0.37  # any other values show whether the formula looks
        present = tensor.data
        try:
            now = tensors_in([node(*gradients)])
            tensor.data = earlier
            then = tensors_in([node(*gradients)])
        except RuntimeError:
            return True  # the new value does not even fit the formula
        finally:
            tensor.data = present
        return not all(_close(a, b) for a, b in zip(now, then, strict=True))


def _close(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether two results agree up to rounding: an accelerator may sum in any order."""
    one, other = (t.to_dense().nan_to_num() for t in (one, other))
    if one.shape != other.shape or one.numel() == 0:
        return one.shape == other.shape
    allowed = _ROUNDING * torch.finfo(one.dtype).eps * other.abs().max()
    return bool((one - other).abs().max() <= allowed)
