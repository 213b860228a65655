"""The function mode, through which every torch call passes. It has to be fast.

Two other hooks would hide the fault that we look for. Under a TorchDispatchMode, `foreach` ops do
not move versions (pytorch/pytorch#191154). A saved-tensor hook turns the version check off.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from gradblame.hooks import faults
from gradblame.hooks.listener import OpListener
from gradblame.hooks.op_table import OPS, Args, Kwargs
from gradblame.hooks.private import next_sequence, uncompiled

_NO_KEYWORDS: Kwargs = {}
_GLOBALS, _known_op = globals(), OPS.get  # `[]` is slower on a subclass of dict


class Mode(TorchFunctionMode):
    """Reports each op to one listener, or passes it on once the listener is None."""

    def __init__(self, listener: OpListener) -> None:
        self.listener: OpListener | None = listener

    @uncompiled
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if is_compiling():
            return func(*args, **(kwargs or {}))
        kwargs = kwargs or _NO_KEYWORDS
        listener, prepared = self.listener, None
        try:  # as `faults.contain` does, less the cost of a call
            op = _known_op(func) or OPS[func]
            if op.is_query or listener is None:
                func, listener = op.direct or func, None
            else:
                if op.may_write or (kwargs and ("out" in kwargs or kwargs.get("inplace"))):
                    prepared = listener.before_op(op, args, kwargs)
                first_node = next_sequence()
        except Exception as fault:
            faults.report(fault)
            listener = None
        if listener is None:
            return func(*args, **kwargs)
        try:
            result = func(*args, **kwargs) if kwargs else func(*args)
        except RuntimeError as error:
            retry = faults.contain(listener.op_failed, error, op, args, kwargs)
            if retry is None:
                raise
        else:
            try:
                caller = sys._getframe(1)
                while caller.f_globals is _GLOBALS and caller.f_back:  # a trial has several modes
                    caller = caller.f_back
                return listener.after_op(op, args, kwargs, result, first_node, prepared, caller)
            except Exception as fault:
                faults.report(fault)
                return result
        return retry(func, args, kwargs)
