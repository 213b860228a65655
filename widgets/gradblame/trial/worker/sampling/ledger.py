"""Samples each gradient, update and buffer as the program uses it.

NOTE [The record in a trial]
What has happened to a leaf stands in a `GradientUse`, as under a watch. Here the ledger sends it
the events, and the recorder does not. The recorder hears one thread, is absent from a reference,
and infers an update by hand from calls. A verdict needs every thread, and the same facts about both
runs. It also needs the updates that no call shows, which only a copy of each weight reveals.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn
from torch.optim import Optimizer

from gradblame.hooks.optimizers import parameters_of
from gradblame.hooks.tensor_map import TensorMap
from gradblame.model.events import BackwardEnded, LeavesChanged, Stepped
from gradblame.record import saved
from gradblame.record.gradient_use import Deposit, GradientUse, LeafUse
from gradblame.trial.sketches import Sample, coarse, fine, projected
from gradblame.trial.trace import UNNAMED, SavedTensor, TensorHistory
from gradblame.trial.worker.sampling.networks import Networks

_FINE_BYTES, _COARSE_BYTES = 16 * 2**20, 128 * 2**20
"""After so many bytes of samples, the next smaller sketch is used."""
_SERIES = ("values", "applied", "updates", "read", "partial", "left", "settings")


@dataclass
class LedgerEntry:
    """The samples of one leaf or buffer. Its key in the record is its history's index."""

    history: TensorHistory
    use: LeafUse
    sent: tuple[Any, ...] = ()
    """The history when it was last sent, with a length for each of its series."""
    value: Tensor | None = None
    """A copy of its value after its last update. An update by hand is noticed by it."""
    last_read: Sample | None = None
    gradient: Sample | None = None
    """A sample of `.grad`, for as long as `.grad` equals it."""
    sampled: Deposit | None = None
    """The latest deposit that is in the history, as read or as applied."""

    @property
    def is_unread(self) -> bool:
        return self.sampled is not self.use.last_deposit

    def drop_gradient(self) -> None:
        if self.gradient and self.is_unread:
            self.history.left.append(self.gradient)
        self.gradient = None


class Ledger:
    """The histories of a run's leaves and buffers.

    Call its methods with gradients and torch function modes off.
    """

    def __init__(self) -> None:
        self.use = GradientUse()
        self.turns = self.elements = 0
        self.entries: list[LedgerEntry] = []
        self._live: TensorMap[LedgerEntry] = TensorMap()
        self._buffers: dict[tuple[int, str], LedgerEntry] = {}
        self._open: dict[int, LedgerEntry] = {}
        """By index, the entries that may have something to send."""
        self.networks = Networks()
        self._bytes = 0
        self._in_use: list[Tensor] = []
        """Kept until the next look, or the garbage collector would decide if an update is seen."""

    @property
    def calls(self) -> int:
        return self.use.backwards

    def track(self, tensor: Tensor) -> LedgerEntry:
        entry = self._live.get(tensor)
        if entry is None:
            entry = self._add("parameter" if isinstance(tensor, nn.Parameter) else "leaf")
            self._live.set(tensor, entry)
        return entry

    def _add(self, kind: Literal["parameter", "leaf", "buffer"]) -> LedgerEntry:
        index = len(self.entries)
        history = TensorHistory("", "", kind, (), 0.0, index=index)
        self.entries.append(self._open.setdefault(index, LedgerEntry(history, self.use[index])))
        return self.entries[index]

    def add_optimizer(self, optimizer: Optimizer) -> None:
        histories = [self.track(parameter).history for parameter in parameters_of(optimizer)]
        self.use.change(LeavesChanged("given to an optimizer", tuple(h.index for h in histories)))
        for history in histories:
            history.optimizer = id(optimizer)

    def news(self) -> list[TensorHistory]:
        """Return the histories that have changed since the last call, with their new samples."""
        found, alive = [], {entry.history.index for entry in self._live.by_id.copy().values()}
        for index, entry in list(self._open.items()):
            history = entry.history
            history.stepped, history.is_reached = entry.use.is_stepped, entry.use.deposits > 0
            if index not in alive and history.kind != "buffer":
                entry.drop_gradient()
                self._open.pop(index).value = None
                self.use.change(LeavesChanged("gone", (index,)))
            state = tuple(
                len(one) if type(one) is list else one for one in structs.astuple(history)
            )
            if state != entry.sent:
                sent = dict(zip(history.__struct_fields__, entry.sent, strict=False))
                new = {name: getattr(history, name)[sent.get(name, 0) :] for name in _SERIES}
                found.append(structs.replace(history, **new))
                entry.sent = state
        return found

    def give(self, indices: Iterable[int]) -> dict[int, bytes]:
        """Return the bytes that these tensors had after their latest update."""
        values = ((index, self.entries[index].value) for index in indices)
        return {index: _bytes_of(value) for index, value in values if value is not None}

    def take(self, values: dict[int, bytes]) -> None:
        """Put those bytes into the tensors that have not been written to since their update."""
        for tensor, entry in self._tensors():
            data, old = values.get(entry.history.index), entry.value
            fits = data and old is not None and len(data) == old.nbytes
            if fits and old is not None and _is_dense(tensor) and _equal(_dense(tensor), old):
                new = torch.frombuffer(bytearray(data or b""), dtype=old.dtype).view(old.shape)
                _dense(tensor).data.copy_(old.copy_(new))  # `.data` keeps the version

    def saved(self, tensors: dict[str, Tensor]) -> dict[str, SavedTensor]:
        return {
            path: SavedTensor(tuple(one.shape), _eps(one), self._sample(_finite(_dense(one))))
            for path, one in tensors.items()
            if _has_values(one)
        }

    def _tensors(self) -> list[tuple[Tensor, LedgerEntry]]:
        """Return each leaf and each buffer that has values, with its entry."""
        found = [pair for pair in self._live.items() if _has_values(pair[0])]
        for place, buffer in self.networks.buffers():
            if _has_values(buffer):
                if place not in self._buffers:
                    self._buffers[place] = self._add("buffer")
                found.append((buffer, self._buffers[place]))
        return found

    def hand_over(self, leaf: Tensor, stand_in: Tensor) -> None:
        """Continue the leaf's history with the stand-in, under the leaf's name."""
        entry = self.track(leaf)
        if not entry.history.name:
            self.networks.name([(leaf, entry.history)], True)
        self._live.discard(leaf)
        self._live.set(stand_in, entry)

    def look(self, due: Iterable[Tensor] = (), running: bool = True) -> None:
        """Note what has changed since the last backward call or step.

        Between two steps only the sum of the writes to a parameter counts, since a program may
        swap other values in for one pass. So it is looked at when it is `due`, before its step.
        """
        is_due, known = set(map(id, due)), self._tensors()
        unnamed = [
            (one, history)
            for one, entry in known
            if not (history := entry.history).name
            # FSDP puts a parameter back into its module only for the step.
            or (id(one) in is_due and not history.turns and history.name.startswith(UNNAMED))
        ]
        if unnamed:
            self.networks.name(unnamed, running)
        for tensor, entry in known:
            if entry.history.kind == "buffer":
                self._note_buffer(tensor, entry)
                continue
            # As in meta-learning, where `autograd.grad` adapts the weights for one pass.
            is_from_grad = entry.gradient and not entry.is_unread
            adapting = entry.use.in_optimizer and entry.last_read and not is_from_grad
            by_hand = entry.last_read or not entry.use.is_stepped
            if id(tensor) in is_due or (by_hand and not adapting):
                self._note_update_by_hand(tensor, entry)
            if entry.gradient and not self._still_holds(tensor, entry.gradient):
                entry.drop_gradient()
        self._in_use.clear()

    def deposited(self, leaves: Iterable[Tensor]) -> None:
        """Note that a backward call has ended, and has added to these leaves' `.grad`."""
        entries = [(leaf, self.track(leaf)) for leaf in leaves if leaf.is_leaf]
        for _, entry in entries:
            if entry.gradient and not entry.is_unread:
                entry.history.partial.append(entry.gradient.at)
                entry.gradient = None
        keys = tuple(entry.history.index for _, entry in entries)
        self.use.deposit(BackwardEnded(None, self.calls, deposits=keys))
        for leaf, entry in entries:
            if not self.use.steps and leaf.grad is not None:  # in training, unused ones don't count
                entry.gradient = self._sample(leaf.grad)

    def read(self, tensor: Tensor) -> None:
        entry = self._live.get(tensor)
        if entry and entry.is_unread and tensor.grad is not None:
            self.returned(tensor, tensor.grad)
            entry.gradient, entry.sampled = entry.last_read, entry.use.last_deposit

    def returned(self, tensor: Tensor, gradient: Tensor) -> None:
        entry = self.track(tensor)
        self._in_use.append(tensor)
        entry.last_read = self._sample(gradient)
        entry.history.read.append(entry.last_read)

    def applied(self, parameters: Iterable[Tensor]) -> None:
        """Note an optimizer's step, with the gradients that it applies."""
        applied: list[int] = []
        without: list[int] = []
        for parameter in parameters:
            entry = self.track(parameter)
            entry.gradient = None if entry.is_unread else entry.gradient
            entry.sampled, entry.last_read = entry.use.last_deposit, None
            (without if parameter.grad is None else applied).append(entry.history.index)
            if parameter.grad is not None:
                entry.history.applied.append(self._sample(parameter.grad))
        self.use.step(Stepped(0, None, tuple(applied), tuple(without)))

    def stepped(self, optimizer: Optimizer, undoes: bool = False) -> None:
        for parameter in parameters_of(optimizer):
            entry = self.track(parameter)
            # Only the optimizers of torch that keep statistics of each element count their steps.
            entry.history.is_rescaled = "step" in optimizer.state.get(parameter, ())
            if entry.value is not None and parameter.grad is not None:
                self._note_update(parameter, entry, entry.value, undoes)
            else:
                self._count_turn(entry)

    def undo_write(self, leaf: Tensor) -> None:
        """Sample a write to a leaf that has had a gradient, and put its old value back."""
        entry = self._live.get(leaf)
        if entry and (entry.use.deposits or entry.history.read) and entry.value is not None:
            self._apply_last_read(entry)
            if entry.value.shape == leaf.shape:
                self._note_update(leaf, entry, entry.value, undoes=True)

    def close(self, finished: bool) -> None:
        variables = self.networks.variables()
        for name in {entry.history.name for entry in self.entries if entry.history.read}:
            last = variables.get(name)  # `w = (w - w.grad).detach()` leaves one that no graph saw
            if isinstance(last, Tensor):
                self.track(last)
        self.look([tensor for tensor, _ in self._live.items() if finished], running=False)
        for entry in self._open.values():
            entry.drop_gradient()

    def value_of(self, tensor: Tensor) -> Sample:
        return self._sample(_finite(_dense(tensor)), counted=False)

    def _note_update_by_hand(self, tensor: Tensor, entry: LedgerEntry) -> None:
        if entry.value is None or entry.value.shape != _dense(tensor).shape:
            entry.value = _dense(tensor).clone()
            entry.history.shape, entry.history.eps = tuple(tensor.shape), _eps(tensor)
            entry.history.values.append(self._sample(_finite(entry.value)))
            self.elements += tensor.numel()
        elif not _equal(_dense(tensor), entry.value):
            self._apply_last_read(entry)
            self._note_update(tensor, entry, entry.value)
        entry.last_read = None

    def _apply_last_read(self, entry: LedgerEntry) -> None:
        if entry.last_read:
            self.use.step(Stepped(0, None, (entry.history.index,), counts=False))
            entry.history.applied.append(entry.last_read)
            entry.last_read = None

    def _note_update(
        self, tensor: Tensor, entry: LedgerEntry, old: Tensor, undoes: bool = False
    ) -> None:
        now = _dense(tensor)
        if old.shape != now.shape or old.dtype != now.dtype or old.device != now.device:
            old = entry.value = old.to(now)
        change = self._sample(now - old)
        if not math.isfinite(change.norm):
            change = self._sample(_finite(now) - _finite(old))
        if undoes:
            now.data.copy_(old)  # `.data` keeps the version
        else:
            old.copy_(now)
        entry.history.updates.append(change)
        self._count_turn(entry)

    def _count_turn(self, entry: LedgerEntry) -> None:
        entry.history.turns += 1
        self.turns += 1

    def _note_buffer(self, buffer: Tensor, entry: LedgerEntry) -> None:
        history, old, now = entry.history, entry.value, _dense(buffer)
        if old is None or old.shape != now.shape or not _equal(now, old):
            history.shape, history.eps, entry.value = tuple(buffer.shape), _eps(buffer), now.clone()
            history.values.append(self._sample(_finite(now)))

    def _still_holds(self, tensor: Tensor, gradient: Sample) -> bool:
        now = tensor.grad
        return now is not None and self._sample(now, counted=False).distance(gradient) == 0

    def _sample(self, tensor: Tensor, counted: bool = True) -> Sample:
        tensor = _dense(tensor).cpu().resolve_conj().resolve_neg()
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor)
        wide = tensor.dtype == torch.float64
        numbers = fine((tensor if wide else tensor.float()).numpy().ravel())
        if self._bytes > _FINE_BYTES:
            numbers = (projected if self._bytes > _COARSE_BYTES else coarse)(numbers)
        dtype = "f8" if wide else "f4"
        with np.errstate(all="ignore"):
            data = numbers.astype(dtype).tobytes()
        self._bytes += len(data) * counted
        return Sample(self.calls, data, dtype)


def nodes_under(roots: Iterable[Any]) -> list[Any]:
    """Return the nodes that backward reaches from the roots, without roots that are leaves."""
    nodes = (root.grad_fn if isinstance(root, Tensor) else root.node for root in roots)
    return saved.walk(node for node in nodes if node is not None)


def _has_values(tensor: Tensor) -> bool:
    if nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_nested:
        return False
    local = _local(tensor)  # FSDP frees the memory of a whole parameter between two uses
    return not (_is_dense(local) and local.numel()) or local.untyped_storage().nbytes() > 0


def _local(tensor: Tensor) -> Tensor:
    """Return this rank's shard of a DTensor, and any other tensor as it is."""
    return getattr(tensor, "_local_tensor", tensor)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_quantized


def _dense(tensor: Tensor) -> Tensor:
    tensor = _local(tensor).detach()
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def _bytes_of(tensor: Tensor) -> bytes:
    return tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()


def _finite(tensor: Tensor) -> Tensor:
    """Replace NaN and the infinities by three arbitrary numbers, so that masks can be compared."""
    return tensor.nan_to_num(7e3, 1e4, -1e4) if tensor.is_floating_point() else tensor


def _equal(now: Tensor, old: Tensor) -> bool:
    old = old.to(now)
    return torch.equal(now, old) or torch.equal(_finite(now), _finite(old))


def _eps(tensor: Tensor) -> float:
    inexact = tensor.is_floating_point() or tensor.is_complex()
    return torch.finfo(tensor.dtype).eps if inexact else 0.0
