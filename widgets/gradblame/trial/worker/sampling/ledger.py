"""Samples each gradient, update and buffer as the program uses it."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gradblame.hooks.tensor_map import TensorMap
from gradblame.record import saved
from gradblame.trial.trace import Sample, TensorHistory, coarse, fine
from gradblame.trial.worker.sampling.networks import Networks, split_by_optimizer

_FINE_BYTES = 16 * 2**20


@dataclass
class LedgerEntry:
    """The history of one leaf, and the state that decides what is added to it."""

    history: TensorHistory
    index: int
    value: Tensor | None = None
    """A copy of its last value, by which an update by hand is noticed."""
    optimizer: int | None = None
    reached: int = 0
    """The last backward call that gave it gradient."""
    unread: bool = False
    last_read: Sample | None = None
    left: Sample | None = None
    held: Sample | None = None
    """What the program read from `.grad`, for as long as it is still there."""


class Ledger:
    """The histories of a run's leaves and buffers.

    Call its methods with gradients and torch function modes off.
    """

    def __init__(self) -> None:
        self.calls = 0
        self.steps = 0
        self.unsampled_steps: Counter[int] = Counter()
        """By the optimizer's id."""
        self._unsampled_calls = self._unsampled_checksum = 0
        self.elements = 0
        self.entries: list[LedgerEntry] = []
        self._live: TensorMap[LedgerEntry] = TensorMap()
        self._buffers: dict[tuple[int, str], TensorHistory] = {}
        self.networks = Networks()
        self._bytes = 0
        self._in_use: list[Tensor] = []
        """Kept until the next look, or the garbage collector would decide if an update is seen."""

    def track(self, tensor: Tensor) -> LedgerEntry:
        entry = self._live.get(tensor)
        if entry is None:
            is_parameter = isinstance(tensor, nn.Parameter)
            history = TensorHistory("", "", "parameter" if is_parameter else "leaf", (), 0.0)
            entry = LedgerEntry(history, len(self.entries))
            self._live.set(tensor, entry)
            self.entries.append(entry)
        return entry

    def hand_over(self, leaf: Tensor, stand_in: Tensor) -> None:
        """Continue the leaf's history with the stand-in, under the leaf's name."""
        entry = self.track(leaf)
        if not entry.history.name:
            self.networks.name([(leaf, entry.history)], True)
        self._live.discard(leaf)
        self._live.set(stand_in, entry)

    def is_trained(self, tensor: Tensor) -> bool:
        entry = self.track(tensor)
        return entry.optimizer is not None or bool(entry.history.applied)

    def passed_unsampled(self, leaves: Iterable[Tensor], returned: Iterable[Tensor | None]) -> None:
        """Sum up a backward call's gradients that no weight will show, as in a saliency map."""
        loose = (leaf.grad for leaf in leaves if leaf.is_leaf and not self._is_stepped(leaf))
        sums = (zlib.crc32(_bytes_of(one)) for one in (*loose, *returned) if one is not None)
        self._unsampled_checksum = hash((self._unsampled_checksum, sum(sums)))
        self._unsampled_calls += 1

    def _is_stepped(self, leaf: Tensor) -> bool:
        entry = self._live.get(leaf)
        return entry is not None and entry.optimizer in self.unsampled_steps

    def checksum(self) -> int:
        """Sum up the unsampled gradients, and each parameter, gradient and buffer as it is now."""
        tensors = [one for one, _ in self._live.items()]
        tensors += [one.grad for one in tensors if one.is_leaf and one.grad is not None]
        tensors += (buffer for _, buffer in self.networks.buffers())
        now = sum(zlib.crc32(_bytes_of(one)) for one in tensors if _has_values(one))
        return hash((self._unsampled_checksum, now))

    def look(self, due: Iterable[Tensor] = (), running: bool = True) -> None:
        """Note what has changed since the last backward call or step.

        Between two steps only the sum of the writes to a parameter counts, since a program may
        swap other values in for one pass. So it is looked at when it is `due`, before its step.
        """
        is_due = set(map(id, due))
        live = [(tensor, entry) for tensor, entry in self._live.items() if _has_values(tensor)]
        buffers = [
            (buffer, self._buffers.setdefault(place, TensorHistory("", "", "buffer", (), 0.0)))
            for place, buffer in self.networks.buffers()
            if _has_values(buffer)
        ]
        known = [*((tensor, entry.history) for tensor, entry in live), *buffers]
        if unnamed := [(tensor, history) for tensor, history in known if not history.name]:
            self.networks.name(unnamed, running)
        for tensor, entry in live:
            # As in meta-learning, where `autograd.grad` adapts the weights for one pass.
            adapting = entry.optimizer and entry.last_read and not entry.held
            by_hand = entry.last_read or not entry.history.stepped
            if id(tensor) in is_due or (by_hand and not adapting):
                self._note_update_by_hand(tensor, entry)
            if entry.left and not self._still_holds(tensor, entry.left):
                entry.history.left.append(entry.left)
                entry.left = None
            if entry.held and not self._still_holds(tensor, entry.held):
                entry.held = None
        for buffer, history in buffers:
            self._note_buffer(buffer, history)
        self._in_use.clear()

    def deposited(self, leaves: Iterable[Tensor]) -> None:
        """Note that a backward call has added to these leaves' `.grad`."""
        for leaf in leaves:
            entry = self.track(leaf)
            entry.reached, entry.unread = self.calls, True
            if entry.held:
                entry.history.partial.append(entry.held.at)
                entry.held = None
            if not self.steps and leaf.grad is not None:  # in training, unused ones do not count
                entry.left = self._sample(leaf.grad)

    def read(self, tensor: Tensor) -> None:
        entry = self._live.get(tensor)
        if entry and entry.unread and tensor.grad is not None:
            entry.unread, entry.left = False, None
            self.returned(tensor, tensor.grad)
            entry.held = entry.last_read

    def returned(self, tensor: Tensor, gradient: Tensor) -> None:
        entry = self.track(tensor)
        self._in_use.append(tensor)
        entry.last_read = self._sample(gradient)
        entry.history.read.append(entry.last_read)

    def applied(self, parameters: Iterable[Tensor]) -> None:
        for parameter in parameters:
            entry = self.track(parameter)
            entry.unread, entry.left, entry.last_read = False, None, None
            entry.history.stepped = True
            if parameter.grad is not None:
                entry.history.applied.append(self._sample(parameter.grad))

    def stepped(self, parameters: Iterable[Tensor]) -> None:
        for parameter in parameters:
            entry = self.track(parameter)
            if entry.value is not None and parameter.grad is not None:
                self._note_update(parameter, entry, entry.value)

    def close(self, finished: bool) -> tuple[TensorHistory, ...]:
        variables = self.networks.variables()
        for name in {entry.history.name for entry in self.entries if entry.history.read}:
            last = variables.get(name)  # `w = (w - w.grad).detach()` leaves one that no graph saw
            if isinstance(last, Tensor):
                self.track(last)
        self.look([tensor for tensor, _ in self._live.items() if finished], running=False)
        for entry in self.entries:
            if entry.left:
                entry.history.left.append(entry.left)
            if self._unsampled_calls:
                entry.history.earlier_steps = (
                    entry.optimizer and self.unsampled_steps[entry.optimizer]
                )
        split_by_optimizer((e.history, e.optimizer) for e in self.entries if e.optimizer)
        return (*(entry.history for entry in self.entries), *self._buffers.values())

    def value_of(self, tensor: Tensor) -> Sample:
        return self._sample(_finite(_dense(tensor)), counted=False)

    def _note_update_by_hand(self, tensor: Tensor, entry: LedgerEntry) -> None:
        if entry.value is None or entry.value.shape != tensor.shape:
            entry.value = _dense(tensor).clone()
            entry.history.shape, entry.history.eps = tuple(tensor.shape), _eps(tensor)
            entry.history.values.append(self._sample(_finite(entry.value)))
            self.elements += tensor.numel()
        elif not _equal(_dense(tensor), entry.value):
            if entry.last_read:
                entry.history.applied.append(entry.last_read)
            self._note_update(tensor, entry, entry.value)
        entry.last_read = None

    def _note_update(self, tensor: Tensor, entry: LedgerEntry, old: Tensor) -> None:
        entry.value = _dense(tensor).clone()
        change = _finite(entry.value) - _finite(old.to(entry.value))
        entry.history.updates.append(self._sample(change))

    def _note_buffer(self, buffer: Tensor, history: TensorHistory) -> None:
        sample = self.value_of(buffer)
        if not history.values or history.values[-1].distance(sample) != 0:
            history.shape, history.eps = tuple(buffer.shape), _eps(buffer)
            history.values.append(sample)
            self._bytes += len(sample.data)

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
            numbers = coarse(numbers)
        dtype = "f8" if wide else "f4"
        with np.errstate(all="ignore"):
            data = numbers.astype(dtype).tobytes()
        self._bytes += len(data) * counted
        return Sample(self.calls, data, dtype)


def leaves_under(roots: Iterable[Any]) -> list[Tensor]:
    """Return the leaves that backward reaches from the roots, without roots that are leaves."""
    nodes = (root.grad_fn if isinstance(root, Tensor) else root.node for root in roots)
    return saved.leaves_in(saved.walk(node for node in nodes if node is not None))


def _has_values(tensor: Tensor) -> bool:
    return not (nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_nested)


def _dense(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def _bytes_of(tensor: Tensor) -> memoryview:
    """Copy first: a storage that NumPy has seen can never be resized again."""
    flat = _dense(tensor).flatten().to("cpu", copy=True, memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().data


def _finite(tensor: Tensor) -> Tensor:
    """Replace NaN and the infinities by three arbitrary numbers, so that masks can be compared."""
    return tensor.nan_to_num(7e3, 1e4, -1e4) if tensor.is_floating_point() else tensor


def _equal(now: Tensor, old: Tensor) -> bool:
    old = old.to(now)
    return torch.equal(now, old) or torch.equal(_finite(now), _finite(old))


def _eps(tensor: Tensor) -> float:
    inexact = tensor.is_floating_point() or tensor.is_complex()
    return torch.finfo(tensor.dtype).eps if inexact else 0.0
