"""Maps tensors to values without keeping them alive, and finds the tensors among arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import MethodType
from typing import Any, Generic, TypeVar
from weakref import WeakSet, ref

from torch import Tensor, UntypedStorage
from torch.nn import Parameter

from gradblame.hooks.private import referent

Value = TypeVar("Value")

_FEW = 1024
_SEQUENCES = (list, tuple)
# `isinstance` is slow for Tensor, which has a metaclass.
_USUAL_TENSORS = frozenset({Tensor, Parameter})
_PLAIN_VALUES = frozenset({int, float, bool, type(None)})
_maps: WeakSet[TensorMap[Any]] = WeakSet()


class TensorMap(Generic[Value]):
    """A weak map that is keyed by the identity of a tensor, or of a storage.

    torch's WeakTensorKeyDictionary makes a reference at each look-up, which is too slow for every
    argument of every op.
    """

    def __init__(self, on_death: Callable[[Value], None] | None = None) -> None:
        self.by_id: dict[int, Value] = {}
        self._references: dict[int, ref[Any]] = {}
        """Also those of dead tensors, until their ids are used again or they are swept out."""
        self._sweep_at = _FEW
        self._forget: Callable[[int, Any], object] = self.by_id.pop  # runs no Python code
        if on_death is not None:
            self._forget = partial(_forget_and_tell, self.by_id, on_death)
        _maps.add(self)

    def get(self, tensor: Tensor | UntypedStorage | None) -> Value | None:
        return self.by_id.get(id(tensor))

    def set(self, tensor: Tensor | UntypedStorage, value: Value) -> None:
        key = id(tensor)
        self.by_id[key] = value
        self._references[key] = ref(tensor, MethodType(self._forget, key))
        if len(self._references) > self._sweep_at:
            self._references = {key: self._references[key] for key in self.by_id.copy()}
            self._sweep_at = 2 * len(self._references) + _FEW

    def discard(self, tensor: Tensor | UntypedStorage) -> None:
        if id(tensor) in self.by_id:
            self._forget(id(tensor), self._references.pop(id(tensor)))

    def items(self) -> Iterator[tuple[Tensor, Value]]:
        # Listing a dict's items makes tuples, which can start a garbage collection that changes it.
        for key, reference in self._references.copy().items():
            if (tensor := referent(reference)) is not None and key in self.by_id:
                yield tensor, self.by_id[key]

    def clear(self) -> None:
        self._references.clear()
        self.by_id.clear()


def _forget_and_tell(
    values: dict[int, Value], on_death: Callable[[Value], None], key: int, _: object
) -> None:
    if key in values:
        on_death(values.pop(key))


def discard_everywhere(tensor: Tensor) -> None:
    for tensor_map in list(_maps):
        tensor_map.discard(tensor)


def tensors_in(values: Iterable[Any], depth: int = 3) -> list[Tensor]:
    """Return the tensors among a call's arguments or results, including those in lists."""
    found = []
    for value in values:
        if (kind := type(value)) in _USUAL_TENSORS:
            found.append(value)
        elif kind in _PLAIN_VALUES:
            continue
        elif isinstance(value, Tensor):
            found.append(value)
        elif depth and isinstance(value, _SEQUENCES) and not _is_plain_data(value):
            found += tensors_in(value, depth - 1)
    return found


def _is_plain_data(values: list[Any] | tuple[Any, ...]) -> bool:
    """Whether it is a long list of numbers, which is not worth searching."""
    return len(values) > 64 and not isinstance(values[0], Tensor)
