"""Supplies what torch 2.6 to 2.9 lack. No other file of the package tells releases apart."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar, cast

import torch

Referent = TypeVar("Referent")

OLDEST = (2, 6)
RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])


class _Hooks(ctypes.Structure):
    """`PySavedVariableHooks`, from torch's `python_saved_variable_hooks.h`."""

    _fields_ = (
        ("methods", ctypes.c_void_p),
        ("pack", ctypes.py_object),
        ("unpack", ctypes.py_object),
        ("packed", ctypes.py_object),
    )


class _Saved(ctypes.Structure):
    """The start of `SavedVariable`, from `saved_variable.h`. It is the same from 2.6 to 2.9."""

    _fields_ = (
        ("tensor", ctypes.c_void_p),
        ("owners", ctypes.c_void_p * 4),
        ("version", ctypes.c_uint32),
        ("output", ctypes.c_uint32),
        ("flags", ctypes.c_bool * 5),
        ("hooks", ctypes.POINTER(_Hooks)),
    )


def _fields_of(raw: object) -> _Saved:
    """A pybind11 object holds the address of its C++ object just after Python's own header."""
    address = ctypes.c_void_p.from_address(id(raw) + object.__basicsize__).value
    assert address
    return _Saved.from_address(address)


@functools.cache
def _no_tensor() -> int:
    """Return the address that stands for an undefined tensor, as `clamp` saves for no `max`."""
    with torch._C.DisableTorchFunction(), torch.inference_mode(False), torch.enable_grad():
        one = torch.ones(1, requires_grad=True, device="cpu")
        node: Any = one.clamp(min=one).grad_fn
    return int(_fields_of(node._raw_saved_max).tensor)


class _OldSlot:
    """Gives a saved slot the `data`, `unpack_hook` and `unpack` that it has from torch 2.10 on.

    It reads the C++ object and changes nothing. The two ways that Python offers would change the
    program: unpacking runs the user's hook, and `register_hooks` turns the version check off.
    """

    def __init__(self, raw: object) -> None:
        saved = _fields_of(raw)
        self._version = saved.version
        self.data: Any = None
        self.unpack_hook = None
        if saved.hooks:
            self.data, self.unpack_hook = saved.hooks.contents.packed, saved.hooks.contents.unpack
        elif saved.tensor != _no_tensor():
            with torch._C.DisableTorchFunction():
                self.data = torch.Tensor.__new__(torch.Tensor, cdata=saved.tensor)

    def unpack(self) -> None:
        """Raise what PyTorch would, if the tensor is stale."""
        if self.data is None:
            raise RuntimeError("Only the whole list tells whether it is freed.")
        if self.data._version != self._version:
            raise RuntimeError(
                f"modified by an inplace operation: [{self.data.type()} {list(self.data.shape)}] "
                f"is at version {self.data._version}; expected version {self._version} instead."
            )


readable: Callable[[Any], Any] = _OldSlot if RELEASE < (2, 10) else lambda raw: raw
"""Takes a node's `_raw_saved_*` slot."""


storage_use_count: Callable[[int], int] = getattr(torch._C, "_storage_Use_Count", lambda _: 2**31)
"""Old CPU builds cannot count a storage's users, so there every storage seems to have many."""


def referent(reference: weakref.ref[Referent]) -> Referent | None:
    """Return `reference()`, safely for a tensor or a storage that only C++ still holds.

    Before torch 2.10 its Python object must take it back, or it may be freed while in use. A shared
    storage's Python object can even outlive it, and using that corrupts the heap.
    """
    if RELEASE >= (2, 10):
        return reference()
    was_collecting = gc.isenabled()
    gc.disable()  # a collection could free the C++ object before it is taken back
    try:
        return cast("Referent | None", _taken_back(reference()))
    finally:
        if was_collecting:
            gc.enable()


def _taken_back(found: Any) -> Any:
    if isinstance(found, torch.UntypedStorage) and found._expired(found._cdata):
        return None
    if isinstance(found, torch.Tensor | torch.UntypedStorage):
        with torch._C.DisableTorchFunction():
            cast("Any", found)._fix_weakref()
    return found


def skip_compiling(function: Callable[..., Any], callees_too: bool) -> None:
    frames: Any = torch._C._dynamo.eval_frame
    if RELEASE >= (2, 7):
        action = frames._FrameAction
        strategy = frames._FrameExecStrategy(
            action.SKIP, action.SKIP if callees_too else action.DEFAULT
        )
        frames.set_code_exec_strategy(function.__code__, strategy)
    elif callees_too:
        _skip_with_callees(function, frames)
    else:
        frames.skip_code(function.__code__)


@functools.cache
def _skip_with_callees(function: Callable[..., Any], frames: Any) -> None:
    """torch 2.6 sets this mark only as a call starts. So start one, and stop it before line one."""

    def stop(frame: FrameType, *_event: object) -> None:
        if frame.f_code is function.__code__:
            raise InterruptedError

    tracer = sys.gettrace()
    callback = frames.set_eval_frame(lambda *_frame: frames.skip_code_recursive_flag)
    try:
        sys.settrace(stop)
        function(*[None] * function.__code__.co_argcount)
    except InterruptedError:
        pass
    finally:
        frames.set_eval_frame(callback)
        sys.settrace(tracer)


def with_own_reference(get_hook: Callable[[], object]) -> Callable[[], object]:
    """Mend `get_eval_frame_callback`, which before torch 2.8 gives away a reference it lacks.

    Each call would lower its result's reference count, until Python frees it, even if it is None.
    """
    if RELEASE >= (2, 8):
        return get_hook
    add_reference = ctypes.pythonapi.Py_IncRef

    def mended() -> object:
        add_reference(ctypes.py_object(hook := get_hook()))
        return hook

    skip_compiling(mended, callees_too=False)
    return mended


def set_version(tensor: torch.Tensor, version: int) -> None:
    arguments: Any = (tensor, version) if RELEASE < (2, 7) else ((tensor,), (version,))
    torch._C._autograd._unsafe_set_version_counter(*arguments)
