"""Looks at each leaf until its gradient has once been other than zero, a step has once moved it,
and a backward call has once found it changed.

A healthy parameter gets past all three at its first steps, and from then on its gradient is
only looked at now and then, since it can still become zero.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch.optim import Optimizer

from gradblame.hooks import private
from gradblame.hooks.places import Place
from gradblame.hooks.tensor_map import TensorMap, tensors_in
from gradblame.model.events import ValuesChecked
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall, OpHandler
from gradblame.record.copies import can_read, is_zero
from gradblame.record.gradient_use import ENOUGH_STEPS, LeafUse
from gradblame.record.leaves import Leaf, Leaves
from gradblame.record.logs import Logs

_UPDATES_BETWEEN_LOOKS = 16
_WIDTH = 4096
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


class LearningChecks(Collector):
    """Works only under deep watching, since it reads values."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._before_step: TensorMap[torch.Tensor] = logs.new_tensor_map()
        """The fingerprint of each parameter that has not moved yet."""
        self._at_backward: TensorMap[tuple[int, int, torch.Tensor]] = logs.new_tensor_map()
        """For each leaf that has not progressed: its updates, its rounds and its fingerprint."""

    def after_backward(self, call: BackwardCall) -> None:
        known = self._leaves.known.by_id
        for tensor in call.leaves if self._logs.phase.deep and not call.raised else ():
            leaf = known.get(id(tensor))
            if leaf and not leaf.use.has_had_signal:
                self._check_gradients([tensor], in_optimizer=False)
            if leaf and not leaf.use.has_progressed and leaf.use.deposits:
                self._check_progress(tensor, leaf)

    def op_handler(self, name: str, made_nodes: bool, writes: bool) -> OpHandler | None:
        return self._follow_returned if name == "autograd.grad" else None

    def _follow_returned(self, call: OpCall) -> None:
        """Where no optimizer steps, these gradients may go into an update by hand."""
        inputs = () if self._leaves.use.steps else tensors_in(call.operands[1:2])
        for tensor, gradient in zip(inputs, call.result, strict=False):
            if gradient is not None and tensor.is_leaf and tensor.grad is None:
                self._leaves.derived.by_id[id(gradient)] = self._leaves.of(tensor)

    def before_deep_step(self, optimizer: Optimizer, parameters: list[torch.Tensor]) -> None:
        self._before_step.clear()
        known = self._leaves.known.by_id
        unmoved = [p for p in parameters if not ((leaf := known.get(id(p))) and leaf.use.has_moved)]
        self._check_gradients(parameters, in_optimizer=True)
        for parameter in unmoved:
            # Under a closure, the first gradient comes only during the step.
            may_move = parameter.grad is not None or not self._leaves.of(parameter).use.empty_steps
            if parameter.requires_grad and may_move and can_read(parameter):
                self._before_step.set(parameter, _fingerprint(parameter))

    def after_deep_step(self, parameters: list[torch.Tensor], place: Place) -> None:
        if not self._before_step.by_id:
            return
        self._check_gradients(parameters, in_optimizer=True)  # a closure has only now made them
        moved, unmoved = [], []
        for parameter, before in self._before_step.items():
            if not can_read(parameter):
                continue
            grad = parameter.grad
            if _differ(before, _fingerprint(parameter)):
                moved.append(self._leaves.key_of(parameter))
            elif grad is None or not can_read(grad) or grad.isfinite().all():
                # A fused optimizer under a GradScaler skips a step that has overflowed.
                unmoved.append(self._leaves.key_of(parameter))
        self._before_step.clear()
        self._logs.emit(ValuesChecked("moved", tuple(moved)))
        self._logs.emit(ValuesChecked("unmoved", tuple(unmoved)))

    def leave_deep(self) -> None:
        self._before_step.clear()
        self._at_backward.clear()

    def _check_progress(self, tensor: torch.Tensor, leaf: Leaf) -> None:
        """Look after each update. Outside an optimizer, also look for one that no call shows."""
        use, logs, earlier = leaf.use, self._logs, self._at_backward.get(tensor)
        turn = use.updates, 0 if use.in_optimizer else min(use.clearings, ENOUGH_STEPS)
        if (earlier and earlier[:2] == turn) or not can_read(tensor):
            return
        if (storage := private.storage_of(tensor)) is None or not storage.nbytes():  # as under FSDP
            return
        self._at_backward.set(tensor, (*turn, now := _fingerprint(tensor)))
        if earlier and _differ(earlier[2], now):
            logs.emit(ValuesChecked("progressed", (leaf.key,)))
            if use.has_progressed:
                self._at_backward.discard(tensor)
        elif earlier and earlier[0] != use.updates and (use.has_moved or not use.is_stepped):
            memory = logs.memories.find(storage)
            site = logs.places.site(memory.writes[-1].place) if memory and memory.writes else None
            logs.emit(ValuesChecked("stalled", (leaf.key,), site))

    def _check_gradients(self, tensors: Iterable[torch.Tensor], in_optimizer: bool) -> None:
        """An optimizer's leaves are checked at its step, so that only what it applies counts."""
        zero: list[int] = []
        not_zero: list[int] = []
        known = self._leaves.known.by_id
        for tensor in tensors:
            leaf = known.get(id(tensor))
            if leaf is None or leaf.use.in_optimizer != in_optimizer or not _is_due(leaf.use):
                continue
            found = None if tensor.grad is None else is_zero(tensor.grad)
            if found is not None:
                (zero if found else not_zero).append(leaf.key)
        if zero:
            self._logs.emit(ValuesChecked("zero", tuple(zero)))
        if not_zero:
            self._logs.emit(ValuesChecked("not zero", tuple(not_zero)))


def _is_due(use: LeafUse) -> bool:
    if not use.has_had_signal:
        return True
    return bool(use.pending) and (
        use.zeros_in_a_row > 0 or not use.updates % _UPDATES_BETWEEN_LOOKS
    )


def _differ(one: torch.Tensor, other: torch.Tensor) -> bool:
    return (one.device, one.dtype) != (other.device, other.dtype) or not torch.equal(one, other)


def _fingerprint(tensor: torch.Tensor) -> torch.Tensor:
    """Return a small tensor's bits, and sums of a large one's. A copy could fill the device."""
    values = tensor.detach().resolve_conj().contiguous().view(-1)
    bits = values.view(_INTEGERS.get(values.element_size(), torch.int64))
    if not (rows := len(bits) // _WIDTH):
        return bits.clone()
    sums = bits[: rows * _WIDTH].view(rows, _WIDTH).sum(0, dtype=bits.dtype)
    return torch.cat([sums, bits[rows * _WIDTH :]])
