"""Notices when a leaf's `.grad` is filled, cleared or applied, and sends that as events."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType

import torch
from torch import nn
from torch.optim import Optimizer

from gradblame.hooks import op_table, private
from gradblame.hooks.frames import is_users, running_frames
from gradblame.hooks.names import Names
from gradblame.hooks.optimizers import parameters_of
from gradblame.hooks.places import Place
from gradblame.hooks.tensor_map import TensorMap
from gradblame.model.events import (
    REPEATED_WRITES,
    Clearing,
    GradientsCleared,
    LeafNamed,
    LeavesChanged,
    Stepped,
)
from gradblame.model.site import Site
from gradblame.record.copies import is_zero
from gradblame.record.derived_values import DerivedValues
from gradblame.record.gradient_use import ENOUGH_STEPS, GradientUse, LeafUse
from gradblame.record.graph_builder import plain_tensor
from gradblame.record.logs import Logs

_keys = itertools.count(-1, -1)


@dataclass(slots=True, eq=False)
class Leaf:
    """What it takes to notice a change to one leaf's `.grad`. Its history is in `use`."""

    key: int
    use: LeafUse
    filled_at: int | None = None
    """The time of the last backward call that added to its gradient; None once it is cleared."""
    grad_version: int = 0
    grad_was_read: bool = False
    version: int | None = None
    """Its own version at its last gradient, until something applies one."""
    summed_at: int = -1
    """How many backward calls had ended when an update of it was last computed."""
    writes_sent: int = 0
    name_sent: bool = False
    """These two start again when a watch joins."""

    @property
    def in_optimizer(self) -> bool:
        return self.use.in_optimizer

    @property
    def updates(self) -> int:
        return self.use.updates


class Leaves:
    """Keeps a Leaf for each leaf tensor, and sends the events that change its record."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._gone: list[Leaf] = []
        self.use = GradientUse()
        self.has_hooks = False
        """Whether the program has code that runs during backward."""
        self._has_unnamed = False
        self._is_unread = False
        """No `.grad` has been read since the latest backward call."""
        self.derived: DerivedValues[Leaf] = DerivedValues(self._note_sum)
        self.known: TensorMap[Leaf] = logs.new_tensor_map(self._gone.append)

    def of(self, tensor: torch.Tensor) -> Leaf:
        leaf = self.known.get(tensor)
        if leaf is None:
            key, self._has_unnamed = next(_keys), True
            self.known.set(tensor, leaf := Leaf(key, self.use[key]))
        return leaf

    def key_of(self, tensor: torch.Tensor) -> int:
        return self.of(tensor).key

    def read_from(self, use: GradientUse) -> None:
        """Read this watch's record from now on."""
        if use is not self.use:
            self.use = use
            for _, leaf in self.known.items():
                leaf.use = use[leaf.key]

    def reintroduce(self) -> None:
        """Send again what a watch that has just joined has missed."""
        self._has_unnamed = True
        for _, leaf in self.known.items():
            leaf.name_sent, leaf.writes_sent = False, 0
        held = [leaf for _, leaf in self.known.items() if leaf.use.in_optimizer]
        for site in dict.fromkeys(leaf.use.optimizer for leaf in held):
            keys = tuple(leaf.key for leaf in held if leaf.use.optimizer == site)
            self._logs.emit(LeavesChanged("given to an optimizer", keys, site))

    def note_optimized(
        self, tensors: Iterable[torch.Tensor], site: Site | None = None
    ) -> list[Leaf]:
        """Return the leaves of an optimizer. `site` is the line that is making it, if any."""
        leaves, new, known = [], [], self.known.by_id
        for tensor in tensors:
            leaves.append(leaf := known.get(id(tensor)) or self.of(tensor))
            if site or not leaf.use.in_optimizer:
                new.append(leaf.key)
        if new:
            self._logs.emit(LeavesChanged("given to an optimizer", tuple(new), site))
        return leaves

    def note_step(
        self, tensors: list[torch.Tensor], stepper: int, site: Site | None, whole: bool
    ) -> None:
        applied, without, frozen, cleared = [], [], [], []
        # The first steps of a light watch pay for no search, since a watch can be one step long.
        wants_names = self._logs.phase.deep or self.use.steps == ENOUGH_STEPS - 1
        self.derived.clear()
        for tensor, leaf in zip(tensors, self.note_optimized(tensors), strict=True):
            grad, use, leaf.version = tensor.grad, leaf.use, None
            unusual = use.applied_by or len(use.pending) > 1
            # To zero a gradient in place, the program has to ask for it first.
            may_be_cleared = unusual or leaf.grad_was_read or grad is None
            if may_be_cleared and use.pending and self._was_cleared(grad, leaf):
                cleared.append(leaf)
            # The look at a lost gradient waits for the device, but this step is not healthy.
            if grad is not None and not (use.is_lost and is_zero(grad)):
                wants_names, leaf.grad_was_read = wants_names or bool(unusual), False
                applied.append(leaf.key)
            elif tensor.requires_grad:
                without.append(leaf.key)
            else:
                frozen.append(leaf.key)
        if cleared:
            self._note_cleared(cleared, "replaced")
        if wants_names or not applied or without:
            self.name_all()
        self._logs.emit(
            Stepped(stepper, site, tuple(applied), tuple(without), whole, tuple(frozen))
        )

    def note_deposits(
        self, tensors: Iterable[torch.Tensor], time: int
    ) -> tuple[tuple[int, ...], tuple[int, ...], list[torch.Tensor]]:
        """Return the keys of the leaves with a gradient and of those without one, and the leaves
        for `Collector.after_unapplied_deposit`."""
        keys, passed_over, unapplied, wants_names, known = [], [], [], False, self.known.by_id
        self.derived.clear()
        self._is_unread = True
        for tensor in tensors:
            leaf = known.get(id(tensor)) or self.of(tensor)
            if (grad := tensor.grad) is None:
                passed_over.append(leaf.key)
                continue
            leaf.filled_at, leaf.grad_was_read = time, False
            leaf.grad_version = private.known_version(grad)
            keys.append(leaf.key)
            use = leaf.use
            if not (use.in_optimizer and use.updates):
                wants_names = wants_names or (use.deposits > 0 and not leaf.name_sent)
                if not use.updates:
                    self._note_unseen_update(tensor, leaf)
                    unapplied += [tensor] if use.deposits < 2 else []
        if wants_names:
            self.name_all(always=True)
        if self._gone:
            gone = tuple(self._gone.pop().key for _ in range(len(self._gone)))
            self._logs.emit(LeavesChanged("gone", gone))
        return tuple(keys), tuple(passed_over), unapplied

    def _note_unseen_update(self, tensor: torch.Tensor, leaf: Leaf) -> None:
        """Count a change that no hook saw as a write. A compiled step makes one."""
        earlier, leaf.version = leaf.version, private.known_version(tensor)
        if earlier not in (None, leaf.version):
            self._note_written(leaf)

    def _note_sum(self, leaf: Leaf, other: torch.Tensor, op: str) -> bool:
        use, logs = leaf.use, self._logs
        if use.is_trained or use.is_written_by_hand or use.computed_updates >= ENOUGH_STEPS:
            return False
        is_update = leaf in map(self.known.get, logs.owners_of(other))
        if is_update and leaf.summed_at != self.use.backwards:
            leaf.summed_at = self.use.backwards
            logs.emit(LeavesChanged("summed", (leaf.key,), logs.places.site(logs.places.here(op))))
            if use.is_rebound:
                self.name_all(always=True)
        return is_update

    def _note_written(self, leaf: Leaf) -> None:
        if leaf.writes_sent < REPEATED_WRITES:
            leaf.writes_sent += 1
            self._logs.emit(LeavesChanged("written", (leaf.key,)))

    def name_all(self, always: bool = False) -> None:
        """Look the names up while the variables still exist. Unless `always`, that takes a leaf
        without a name that outlives one step."""
        if not self._has_unnamed:
            return
        unnamed = (leaf.use for _, leaf in self.known.items() if not leaf.name_sent)
        if not (always or any(use.in_optimizer or use.deposits > 1 for use in unnamed)):
            return
        logs, names, self._has_unnamed = self._logs, Names(running_frames()), False
        for tensor, leaf in self.known.items():
            if not leaf.name_sent:
                leaf.name_sent = True
                described = plain_tensor(names.of_tensor(tensor), tensor)
                made = logs.places.site(logs.maker_of(tensor).place)
                logs.emit(LeafNamed(leaf.key, described, isinstance(tensor, nn.Parameter), made))

    def known_of(self, tensors: Iterable[torch.Tensor]) -> list[Leaf]:
        return [leaf for tensor in tensors if (leaf := self.known.get(tensor))]

    def note_zero_grad(self, owner: Optimizer | nn.Module) -> None:
        if isinstance(owner, nn.Module):
            leaves = self.known_of(owner.parameters())
        else:
            leaves = self.note_optimized(parameters_of(owner))
        self._note_cleared(leaves, "zero_grad")
        if not self.use.backwards and self.use.period == ENOUGH_STEPS:
            self.name_all()

    def _note_cleared(self, leaves: list[Leaf], how: Clearing) -> None:
        keys, site, loses = [], None, False
        for leaf in leaves:
            if leaf.filled_at is not None and not leaf.use.applied_by:
                loses = True
            leaf.filled_at = None
            keys.append(leaf.key)
        if loses and how != "replaced":
            site = self._logs.places.site(self._logs.places.here("zero_grad"))
        self._logs.emit(GradientsCleared(tuple(keys), how, site))

    def note_grad_read(self, tensor: torch.Tensor, grad: torch.Tensor, caller: FrameType) -> None:
        leaf = self.known.get(tensor)
        if self._is_unread:
            self._is_unread = False
            self._logs.emit(LeavesChanged("read", (leaf.key,) if leaf else ()))
        if leaf and not self._logs.phase.step_name:
            leaf.grad_was_read = True
            self.derived.add(grad, leaf)
            if not leaf.use.is_inspected and is_users(caller):
                self._logs.emit(LeavesChanged("inspected", (leaf.key,)))

    def note_grad_assigned(self, tensor: torch.Tensor, value: object) -> None:
        """Note `tensor.grad = value`. It clears, unless the value was computed from the old one."""
        if (leaf := self.known.get(tensor)) is None:
            return
        if not isinstance(value, torch.Tensor):
            self._note_cleared([leaf], "replaced" if self._logs.phase.step_name else "emptied")
        elif self.derived.leaf_of(value) is leaf:
            self._note_adjusted(leaf, value)
        else:
            self._note_cleared([leaf], "replaced")

    def _note_adjusted(self, leaf: Leaf, grad: torch.Tensor) -> None:
        if leaf.filled_at is not None:
            leaf.filled_at, leaf.grad_version = self._logs.ops.now, private.known_version(grad)

    def find_cleared(self, tensors: Iterable[torch.Tensor]) -> None:
        """Note the gradients that were overwritten in place, or cleared out of sight."""
        known, cleared = self.known.by_id, []
        for tensor in tensors:
            leaf = known.get(id(tensor))
            if leaf and leaf.filled_at is not None and self._was_cleared(tensor.grad, leaf):
                cleared.append(leaf)
        if cleared:
            self._note_cleared(cleared, "replaced")

    def note_write(self, tensor: torch.Tensor, sources: list[torch.Tensor], place: Place) -> None:
        """Note a write to a leaf or its gradient. `sources` are the call's other operands."""
        if self._logs.phase.step_name:
            return
        owners = self._logs.owners_of(tensor)
        for holder in filter(None, map(self.derived.leaf_holding, owners)):
            if place.call in op_table.ZEROES and tensor.numel() == owners[-1].numel():
                self._note_cleared([holder], "emptied")
            elif any(self.derived.leaf_of(source) is holder for source in sources):
                self._note_adjusted(holder, owners[-1])
            elif holder.use.is_lost and not op_table.scales(place.call):
                self._note_cleared([holder], "replaced")
        leaf = next(filter(None, map(self.known.get, owners)), None)
        if leaf is None:
            return
        use, keys, leaf.version = leaf.use, (leaf.key,), None
        may_add_gradient = sources or not op_table.scales(place.call)
        is_by_hand = leaf.grad_was_read and not use.in_optimizer and may_add_gradient
        if is_by_hand and leaf.filled_at is not None:
            leaf.grad_was_read = False
            self._logs.emit(Stepped(id(place), self._logs.places.site(place), keys, counts=False))
        elif is_by_hand and use.is_lost and leaf in map(self.derived.leaf_of, sources):
            self._logs.emit(Stepped(id(place), self._logs.places.site(place), (), keys, False))
        elif sources and self._logs.phase.backward_calls:
            self._note_written(leaf)

    def _was_cleared(self, grad: torch.Tensor | None, leaf: Leaf) -> bool:
        if grad is None:
            return True
        moved = private.known_version(grad) != leaf.grad_version
        if moved or self._logs.saw_data:
            memory = self._logs.memories.find(private.storage_of(grad))
            writes = [w for w in (memory.writes if memory else ()) if w.follows(leaf.filled_at)]
            adjust = (op_table.adjusts(write.place.call) for write in writes)
            if (moved and not writes) or not all(adjust):
                return True
        # This waits for the device, so it is only for a gradient handled after its update.
        return bool(leaf.use.applied_by) and leaf.grad_was_read and bool(is_zero(grad))
