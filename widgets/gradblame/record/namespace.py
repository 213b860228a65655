"""Looks into a notebook's variables, and runs none of the user's code to do so."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

from gradblame.hooks import private

_MOST_OBJECTS, _MOST_ITEMS, _MOST_NUMBERS = 50_000, 1_000, 4_096
_ATOMS = (bool, int, float, complex, str, bytes, type(None))
_SHARED = (type, ModuleType, FunctionType, CodeType, FrameType)
_SURROUNDINGS = ("gradblame", "IPython", "ipykernel", "ipywidgets", "logging", "weakref")
"""Packages whose objects lead to everything else in the process."""


class Fingerprint(NamedTuple):
    """Numbers that differ once a value has been changed in place."""

    whole: int
    """Of all but the modes."""
    modes: int
    """Of `training` in its modules."""
    weights: int
    """Of its parameters alone: their values, and whether they require grad."""


class Contents(NamedTuple):
    """What a value holds that matters to training."""

    weights: frozenset[int]
    """The ids of its parameters, and of its leaves that require grad."""
    with_gradient: frozenset[int]
    has_nan: bool
    """One of those weights holds NaN."""
    has_graph: bool


def fingerprint(value: object) -> Fingerprint:
    whole: list[object] = []
    weights: list[object] = []
    modes: list[object] = []
    with private.unobserved():
        for part in _parts(value):
            kind = type(part)
            if issubclass(kind, torch.Tensor):
                values = id(part), part.requires_grad, _sample(part)
                whole.append((values, private.known_version(part)))
                weights += [values] * _is_weight(part)
            elif issubclass(kind, torch.nn.Module):
                modes.append(vars(part).get("training"))
                whole.append(id(part))
            elif kind in _ATOMS or issubclass(kind, _SHARED):
                whole.append(hash(part) if kind in _ATOMS else id(part))
            elif kind is getattr(sys.modules.get("numpy"), "ndarray", None):
                whole.append(part.flat[:: part.size // _MOST_NUMBERS + 1].tobytes())
            else:
                whole.append(len(part) if kind in (list, dict, set, deque) else id(kind))
    return Fingerprint(hash(tuple(whole)), hash(tuple(modes)), hash(tuple(weights)))


def contents_of(value: object) -> Contents:
    with private.unobserved():
        tensors = [part for part in _parts(value) if issubclass(type(part), torch.Tensor)]
        weights = list(filter(_is_weight, tensors))
        return Contents(
            frozenset(map(id, weights)),
            frozenset(id(one) for one in weights if one.grad is not None),
            any(map(is_nan, weights)),
            any(one.requires_grad and not _is_weight(one) for one in tensors),
        )


def is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor)


def is_nan(value: object) -> bool:
    """Whether it is a float that is NaN, or a tensor that holds one."""
    if not isinstance(value, torch.Tensor):
        return isinstance(value, float) and value != value
    with (
        private.unobserved(),
        suppress(RuntimeError, TypeError, ValueError),
    ):  # it may hold no values
        return bool(value.detach().isnan().any())
    return False


def _is_weight(tensor: torch.Tensor) -> bool:
    base = private.base_of(tensor)
    if (
        base is not None and base.requires_grad
    ):  # to ask a view for its node can remake it, or raise
        return False
    return isinstance(tensor, torch.nn.Parameter) or (tensor.is_leaf and tensor.requires_grad)


def _sample(tensor: torch.Tensor) -> str:
    """Sum some of its elements. A write through `.data` shows in nothing but the values."""
    with suppress(RuntimeError, TypeError, ValueError):  # sparse, lazy or without values
        size = tensor.numel()
        places = torch.arange(0, size, size // _MOST_NUMBERS + 1, device=tensor.device)
        return f"{tensor.dtype} {tensor.device} {tensor.detach().take(places).sum().item()}"
    return ""


def _parts(value: object) -> Iterator[Any]:
    """Yield the value and what it refers to, nearest first."""
    waiting, seen = deque([value]), {id(value)}
    while waiting:
        yield (part := waiting.popleft())
        kind = type(part)
        is_outside = str(kind.__module__).partition(".")[0] in _SURROUNDINGS
        if is_outside or issubclass(kind, (*_ATOMS, *_SHARED, torch.Tensor)):
            continue
        with suppress(Exception):  # Python makes it on first use, which would seem a change
            object.__getattribute__(part, "__dict__")
        if issubclass(kind, torch.nn.Module):
            inside = [one for key, one in vars(part).items() if key != "training"]
        else:
            inside = gc.get_referents(part)[:_MOST_ITEMS]
        for inner in inside:
            if type(inner) in _ATOMS:
                yield inner
            elif id(inner) not in seen and len(seen) < _MOST_OBJECTS:
                seen.add(id(inner))
                waiting.append(inner)
