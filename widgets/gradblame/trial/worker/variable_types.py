"""Notes the types of the user's variables, the first times that each line reaches torch."""

from __future__ import annotations

import re
import traceback
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from numbers import Number
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from gradblame.caches import BoundedDict
from gradblame.hooks import private
from gradblame.hooks.frames import is_users, locals_of, user_frames
from gradblame.hooks.places import Place
from gradblame.model.variables import Sort, ValueType, VariableTypes
from gradblame.record.collector import Collector, OpCall
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.source.texts import SourceTexts

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.[^\W\d]\w*)*")
_LINES_AROUND = 25
"""Names are read from this many lines on each side, so a long script costs no more per line."""
_SEEN_UNTIL = 2
"""A line is looked at once between two backward calls, and so often in all. A state that starts as
None has its real type in the second iteration."""
_MOST_ITEMS, _DEEPEST = 8, 3
_MOST_PLACES = 20_000
_ABSENT = object()
_SORTS: tuple[tuple[Any, Sort], ...] = (
    (np.ndarray, "array"),
    (Number, "number"),
    (type(None), "none"),
    (Optimizer, "optimizer"),
    (torch.amp.GradScaler, "scaler"),
)


class TypeLog(Collector):
    """A collector of the control run. It keeps no value alive, and runs no property.

    It names files from the folder in which it is made, as a session does.
    """

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._types: VariableTypes = {}
        self._texts = SourceTexts()
        self._visits: Counter[tuple[CodeType, int]] = Counter()
        self._since_backward: set[tuple[CodeType, int]] = set()
        self._places: BoundedDict[Place, tuple[int, int]] = BoundedDict(_MOST_PLACES)
        """How often each was visited, and after which backward call. It spares a stack walk."""
        self._lines: dict[str, list[str]] = {}

    def after_deep_op(self, call: OpCall) -> None:
        visits, latest = self._places.get(call.place, (0, -1))
        if visits < _SEEN_UNTIL and latest != self._logs.phase.backward_calls:
            self._places[call.place] = visits + 1, self._logs.phase.backward_calls
            self._visit()

    def after_backward_op(self, call: OpCall) -> None:
        self._visit()

    def before_deep_backward(self) -> None:
        self._visit()
        self._since_backward.clear()

    def close_with(self, error: BaseException | None) -> VariableTypes:
        """Return the types, with those in the frames of an error: its op never returned."""
        for frame, line in traceback.walk_tb(error.__traceback__ if error else None):
            if is_users(frame):
                self._note(frame, line)
        return self._types

    def _visit(self) -> None:
        for frame in user_frames():
            key = frame.f_code, frame.f_lasti
            if key in self._since_backward or self._visits[key] >= _SEEN_UNTIL:
                continue
            self._since_backward.add(key)
            self._visits[key] += 1
            self._note(frame, frame.f_lineno)

    def _note(self, frame: FrameType, line: int) -> None:
        # A user's class can raise anything when it is asked for its items.
        with suppress(Exception), private.unobserved():
            code = frame.f_code
            function = ".".join(p for p in code.co_qualname.split(".") if not p.startswith("<"))
            file = self._types.setdefault(self._texts.name(code.co_filename), {})
            known, local = file.setdefault(function, {}), dict(locals_of(frame))
            # The variables of a comprehension or a lambda are not those of its function.
            shadowing = code.co_varnames if code.co_name.startswith("<") else ()
            for chain in self._names_near(code.co_filename, line):
                name, *attributes = chain.split(".")
                if name in shadowing or (name not in local and name not in code.co_names):
                    continue
                value = local.get(name, frame.f_globals.get(name, _ABSENT))
                while value is not _ABSENT and not isinstance(value, ModuleType | type):
                    known.setdefault(name, set()).add(_type_of(value))
                    if not attributes:
                        break
                    name, value = f"{name}.{attributes[0]}", _stored(value, attributes.pop(0))

    def _names_near(self, filename: str, line: int) -> set[str]:
        if filename not in self._lines:
            self._lines[filename] = self._texts.syntax(filename).text.split("\n")
        near = self._lines[filename][max(line - _LINES_AROUND, 0) : line + _LINES_AROUND]
        return set(_NAME.findall("\n".join(near)))


def _stored(owner: object, name: str) -> object:
    """Return an attribute that an object or a module stores."""
    own = getattr(owner, "__dict__", {})
    tables = (own, *(own.get(table, {}) for table in ("_parameters", "_buffers", "_modules")))
    return next((table[name] for table in tables if name in table), _ABSENT)


def _type_of(value: object, depth: int = 0) -> ValueType:
    name = type(value).__name__
    if isinstance(value, torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        return ValueType("tensor", dtype=dtype, requires_grad=value.requires_grad)
    if isinstance(value, nn.Module):
        trains = any(one.requires_grad for one in islice(value.parameters(), _MOST_ITEMS))
        return ValueType("module", name, requires_grad=trains)
    if isinstance(value, tuple | list | deque | dict) and depth < _DEEPEST:
        inner = value.values() if isinstance(value, Mapping) else value
        items = frozenset(_type_of(one, depth + 1) for one in islice(inner, _MOST_ITEMS))
        sort: Sort = (
            "dict" if isinstance(value, dict) else "tuple" if isinstance(value, tuple) else "list"
        )
        return ValueType(sort, requires_grad=any(i.requires_grad for i in items), items=items)
    return ValueType(next((s for kind, s in _SORTS if isinstance(value, kind)), "other"), name)
