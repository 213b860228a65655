"""Write down each gradient, update and buffer as the program uses it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gradblame.model.trace import History, Sample, coarse, fine
from gradblame.record.probe.networks import Names, find_names
from gradblame.record.tensor_map import TensorMap

_FINE_BYTES = 16 * 2**20


@dataclass
class Entry:
    history: History
    value: Tensor | None = None
    """As last seen, to notice an update by hand."""
    named: bool = False
    optimizer: int | None = None
    reached: int = 0
    """The last backward call that gave it gradient."""
    unread: bool = False
    last_read: Sample | None = None
    left: Sample | None = None


class Ledger:
    """Call its methods with gradients and torch function modes off."""

    def __init__(self) -> None:
        self.calls = 0
        self.steps = 0
        self.elements = 0
        self.entries: list[Entry] = []
        self._live: TensorMap[Entry] = TensorMap()
        self._buffers: list[tuple[nn.Module, str, History]] = []
        self._buffer_keys: set[tuple[int, str]] = set()
        self._bytes = 0

    def track(self, tensor: Tensor) -> Entry:
        entry = self._live.get(tensor)
        if entry is None:
            is_parameter = isinstance(tensor, nn.Parameter)
            history = History("", "", "parameter" if is_parameter else "leaf", (), 0.0)
            entry = Entry(history)
            self._live.set(tensor, entry)
            self.entries.append(entry)
        return entry

    def is_trained(self, tensor: Tensor) -> bool:
        entry = self.track(tensor)
        return entry.optimizer is not None or bool(entry.history.applied)

    def look(self) -> None:
        """Note what has changed since the last backward call or step."""
        live = [(tensor, entry) for tensor, entry in self._live.items() if _has_values(tensor)]
        if not all(entry.named for _, entry in live):
            self._name(live, find_names())
        for tensor, entry in live:
            self._note_update_by_hand(tensor, entry)
            if entry.left and not self._still_holds(tensor, entry.left):
                entry.history.left.append(entry.left)
                entry.left = None
        for module, key, history in self._buffers:
            self._note_buffer(getattr(module, key, None), history)

    def deposited(self, leaves: Iterable[Tensor]) -> None:
        for leaf in leaves:
            entry = self.track(leaf)
            entry.reached, entry.unread = self.calls, True
            if not self.steps and leaf.grad is not None:  # leftovers of training mean nothing
                entry.left = self._sample(leaf.grad)

    def read(self, tensor: Tensor) -> None:
        entry = self._live.get(tensor)
        if entry and entry.unread and tensor.grad is not None:
            entry.unread, entry.left = False, None
            self.returned(tensor, tensor.grad)

    def returned(self, tensor: Tensor, gradient: Tensor) -> None:
        entry = self.track(tensor)
        entry.last_read = self._sample(gradient)
        entry.history.read.append(entry.last_read)

    def applied(self, parameters: Iterable[Tensor]) -> None:
        for parameter in parameters:
            entry = self.track(parameter)
            entry.unread, entry.left, entry.last_read = False, None, None
            if parameter.grad is not None:
                entry.history.applied.append(self._sample(parameter.grad))

    def stepped(self, parameters: Iterable[Tensor]) -> None:
        self.steps += 1
        for parameter in parameters:
            entry = self.track(parameter)
            if entry.value is not None and parameter.grad is not None:
                self._note_update(parameter, entry, entry.value)

    def close(self) -> tuple[History, ...]:
        self.look()
        for entry in self.entries:
            if entry.left:
                entry.history.left.append(entry.left)
        _split_networks(self.entries)
        buffers = (history for _, _, history in self._buffers)
        return (*(entry.history for entry in self.entries), *buffers)

    def _name(self, live: list[tuple[Tensor, Entry]], names: Names) -> None:
        for tensor, entry in live:
            if not entry.named:
                unnamed = f"a tensor of shape {list(tensor.shape)}"
                entry.history.network, entry.history.name = names.tensors.get(
                    id(tensor), (unnamed, unnamed)
                )
                entry.named = True
        for module, key, network, name in names.buffers:
            if (id(module), key) not in self._buffer_keys:
                self._buffer_keys.add((id(module), key))
                self._buffers.append((module, key, History(name, network, "buffer", (), 0.0)))

    def _note_update_by_hand(self, tensor: Tensor, entry: Entry) -> None:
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

    def _note_update(self, tensor: Tensor, entry: Entry, old: Tensor) -> None:
        entry.value = _dense(tensor).clone()
        change = _finite(entry.value) - _finite(old.to(entry.value))
        entry.history.updates.append(self._sample(change))

    def _note_buffer(self, buffer: object, history: History) -> None:
        if isinstance(buffer, Tensor) and _has_values(buffer):
            sample = self._sample(_finite(_dense(buffer)), counted=False)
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


def _split_networks(entries: list[Entry]) -> None:
    """Parts of one module with an optimizer each, such as `gan.gen`, are networks of their own."""
    parts: dict[str, dict[int, list[History]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        if entry.optimizer is not None:
            parts[entry.history.network][entry.optimizer].append(entry.history)
    for network, by_optimizer in parts.items():
        for histories in by_optimizer.values() if len(by_optimizer) > 1 else ():
            children = {
                history.name.removeprefix(network).split(".")[1]
                for history in histories
                if history.name != network
            }
            for history in histories if len(children) == 1 else ():
                history.network = ".".join([network, *children])


def _has_values(tensor: Tensor) -> bool:
    return not (nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_nested)


def _dense(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def _finite(tensor: Tensor) -> Tensor:
    """A mask of infinities is a value like any other."""
    return tensor.nan_to_num(7e3, 1e4, -1e4) if tensor.is_floating_point() else tensor


def _equal(now: Tensor, old: Tensor) -> bool:
    old = old.to(now)
    return torch.equal(now, old) or torch.equal(_finite(now), _finite(old))


def _eps(tensor: Tensor) -> float:
    inexact = tensor.is_floating_point() or tensor.is_complex()
    return torch.finfo(tensor.dtype).eps if inexact else 0.0
