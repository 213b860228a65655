"""Find the program's networks, tensors and buffers under the names that it gave them."""

from __future__ import annotations

import sys
import traceback
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from types import FrameType, FunctionType, MethodType, ModuleType

from torch import Tensor, nn
from torch.optim import Optimizer

from gradblame.record.sources import OWNERS, Owner

_DEPTH, _ITEMS, _OBJECTS = 3, 32, 4000
_OPAQUE = (type, ModuleType, FunctionType, MethodType, Optimizer, str, int, float)


@dataclass
class Names:
    tensors: dict[int, tuple[str, str]] = field(default_factory=dict)
    """A network and a full name, by the tensor's id."""
    buffers: list[tuple[nn.Module, str, str, str]] = field(default_factory=list)
    """A buffer's module and key there, its network and its full name."""


def find_names() -> Names:
    """The shortest path wins, and then the outermost and oldest variable."""
    names, loose = Names(), []
    queue = deque((name, value, 0) for name, value in _variables())
    seen: set[int] = set()
    while queue and len(seen) < _OBJECTS:
        path, value, depth = queue.popleft()
        kind = type(value)  # isinstance would ask a proxy for its __class__
        if id(value) in seen or issubclass(kind, _OPAQUE):
            continue
        seen.add(id(value))
        if issubclass(kind, Tensor):
            loose.append((path, value))
        elif issubclass(kind, nn.Module) and isinstance(value, nn.Module):
            _add_network(names, path, value)
        elif depth < _DEPTH:
            queue.extend((path + step, item, depth + 1) for step, item in _members(value))
    for path, tensor in loose:  # last, since the `p` of a loop is no parameter's name
        names.tensors.setdefault(id(tensor), (path, path))
    return names


def is_users(frame: FrameType) -> bool:
    return OWNERS[frame.f_code.co_filename] is Owner.USER


def _variables() -> Iterator[tuple[str, object]]:
    frames = [frame for frame, _ in traceback.walk_stack(None) if is_users(frame)]
    scopes = [vars(sys.modules["__main__"])]
    scopes += [scope for frame in reversed(frames) for scope in (frame.f_locals, frame.f_globals)]
    for scope in {id(scope): scope for scope in scopes}.values():
        for name, value in list(scope.items()):
            if name.isidentifier() and not name.startswith("_"):
                yield type(value).__name__ if name == "self" else name, value


def _add_network(names: Names, network: str, module: nn.Module) -> None:
    if "_modules" not in vars(module):  # still in its __init__
        return
    for path, part in module.named_modules(prefix=network):
        for key, parameter in part.named_parameters(recurse=False):
            names.tensors.setdefault(id(parameter), (network, f"{path}.{key}"))
        for key, _ in part.named_buffers(recurse=False):
            names.buffers.append((part, key, network, f"{path}.{key}"))
        for key, value in vars(part).items():
            if issubclass(type(value), Tensor):
                names.tensors.setdefault(id(value), (network, f"{path}.{key}"))


def _members(value: object) -> list[tuple[str, object]]:
    if type(value) is list or type(value) is tuple:
        return [(f"[{index}]", item) for index, item in enumerate(value[:_ITEMS])]
    if type(value) is dict:
        items = islice(value.items(), _ITEMS)
        return [(f"[{key!r}]", item) for key, item in items if isinstance(key, str | int)]
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return []
    return [(f".{key}", item) for key, item in list(attributes.items())]
