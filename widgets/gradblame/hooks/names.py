"""Finds the user's own names for tensors and modules, from the variables in their frames."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from gradblame.hooks import private
from gradblame.hooks.frames import is_users, locals_of

_MOST_OBJECTS = 50_000
_MOST_ITEMS = 64
_DEEPEST = 4
_OPAQUE = (type, ModuleType, FunctionType, str, bytes, int, float, torch.optim.Optimizer)
_NOT_THE_USERS = frozenset({"In", "Out", "exit", "quit", "get_ipython"})


class Names:
    """The names that some frames' variables give to tensors and modules.

    It must be short-lived. It runs none of the user's code: it reads `__dict__`, never a property.
    Outer scopes come first, so that `critic.4.weight` wins over a method's `self.4.weight`.
    """

    def __init__(self, frames: Iterable[FrameType]) -> None:
        self.modules: list[nn.Module] = []
        self._members: dict[int, str] = {}
        self._variables: dict[int, str] = {}
        self._modules: dict[int, str] = {}
        self._member_storages: dict[int, str] = {}
        self._storages: dict[tuple[int, tuple[int, ...]], str] = {}
        self._sequences: dict[int, str] = {}
        self._seen: set[int] = set()
        frames = list(filter(is_users, frames))
        for scope in {id(frame.f_globals): frame.f_globals for frame in frames}.values():
            self._search(list(scope.items()))
        for frame in frames:
            self._search(locals_of(frame))

    def of_module(self, module: nn.Module | None) -> str:
        if module is not None and id(module) not in self._modules:
            self._search([(type(module).__name__, module)])  # no variable leads to it
        return self._modules.get(id(module), "")

    def of_member(self, identity: int | None, storage: torch.UntypedStorage | None) -> str:
        """Return the name of the parameter or buffer that has this identity or this storage."""
        by_storage = None if storage is None else private.storage_key(storage)
        return self._members.get(identity or 0) or self._member_storages.get(by_storage or 0, "")

    def of_variable(
        self, identity: int | None, storage: torch.UntypedStorage | None, shape: tuple[int, ...]
    ) -> str:
        key = 0 if storage is None else private.storage_key(storage)
        return self._variables.get(identity or 0) or self._storages.get((key, shape), "")

    def of_tensor(self, tensor: torch.Tensor) -> str:
        storage = private.storage_of(tensor)
        shape = private.shape_of(tensor)
        return self.of_member(id(tensor), storage) or self.of_variable(id(tensor), storage, shape)

    def of_node(self, sequence: int) -> str:
        return self._sequences.get(sequence, "")

    def _search(self, variables: list[tuple[str, Any]]) -> None:
        queue = deque(
            (name, value, 0, False)
            for name, value in variables
            if isinstance(name, str) and name.isidentifier()
            if not name.startswith("_") and name not in _NOT_THE_USERS
        )
        while queue and len(self._seen) < _MOST_OBJECTS:
            name, value, depth, is_member = queue.popleft()
            if issubclass(type(value), torch.Tensor):
                self._add_tensor(name, value, is_member)
            elif not issubclass(type(value), _OPAQUE) and id(value) not in self._seen:
                self._seen.add(id(value))
                if issubclass(type(value), nn.Module):
                    self._modules[id(value)] = name
                    self.modules.append(value)
                    members = private.members_of(value).items()
                    # Depth first, so that a loop's `layer` does not rename `model.layers.3`.
                    queue.extendleft(
                        (
                            f"{name}.{key}",
                            member,
                            depth + _added_depth(member),
                            _is_state(value, member),
                        )
                        for key, member in reversed(members)
                    )
                elif depth < _DEEPEST:
                    queue.extend(
                        (name + key, part, depth + 1, False) for key, part in _parts(value)
                    )

    def _add_tensor(self, name: str, tensor: torch.Tensor, is_member: bool) -> None:
        storage = private.storage_of(tensor)
        (self._members if is_member else self._variables).setdefault(id(tensor), name)
        if storage is not None and is_member:
            self._member_storages.setdefault(private.storage_key(storage), name)
        elif storage is not None:
            self._storages.setdefault(
                (private.storage_key(storage), private.shape_of(tensor)), name
            )
        # Asking a view for its grad_fn can rebuild it, or raise.
        if private.base_of(tensor) is None and tensor.grad_fn is not None:
            self._sequences.setdefault(private.sequence_of(tensor.grad_fn), name)


def _added_depth(member: Any) -> int:
    return 0 if issubclass(type(member), nn.Module) else 1


def _is_state(module: nn.Module, member: Any) -> bool:
    """Whether it is a parameter or a buffer, and not a tensor in a plain attribute."""
    is_tensor = issubclass(type(member), torch.Tensor)
    return is_tensor and id(member) not in map(id, vars(module).values())


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if type(value) in (list, tuple, deque):
        if len(value) <= _MOST_ITEMS:
            yield from ((f"[{index}]", item) for index, item in enumerate(tuple(value)))
    elif issubclass(type(value), dict):
        if dict.__len__(value) <= _MOST_ITEMS:
            items = tuple(dict.items(value))
            yield from ((f"[{key!r}]", item) for key, item in items if type(key) in (str, int))
    elif not type(value).__module__.startswith(("gradblame", "IPython", "ipy", "_pytest")):
        if any(type(vars(base).get("__dict__")) is property for base in type(value).__mro__):
            return
        try:
            attributes = tuple(object.__getattribute__(value, "__dict__").items())
        except (AttributeError, TypeError):
            return
        yield from ((f".{key}", item) for key, item in attributes if not str(key).startswith("_"))
