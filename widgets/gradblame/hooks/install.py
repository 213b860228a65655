"""The table of patches, for what no function mode sees, and the handler of each."""

from __future__ import annotations

import sys
import threading
from contextlib import ExitStack
from multiprocessing.process import BaseProcess
from typing import Any

import torch
from torch import nn
from torch.compiler import is_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from gradblame.hooks import blind_spots, faults, private, processes, relayed_warnings, threads
from gradblame.hooks.calls import Call, intercept
from gradblame.hooks.frames import called_from
from gradblame.hooks.hub import OTHER_THREADS, Hub, current
from gradblame.hooks.optimizers import is_self_contained
from gradblame.hooks.patching import Original, Wrapper, replace
from gradblame.hooks.tensor_map import discard_everywhere, tensors_in
from gradblame.hooks.wrapping import patch, patch_for_speed

_FUSED_MODULES = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)
_FALSE_FLAGS = frozenset({"requires_grad", "requires_grad_", "require_grad", "required_grad"})


def common_patches() -> ExitStack:
    """Patch torch, `threading` and `multiprocessing`. Closing the result undoes all of it."""
    with ExitStack() as undo:
        patch(undo, *private.ENGINE, _engine, _training_hub)
        patch(undo, torch.Tensor, "backward", Hub.unobserved)  # the engine's patch sees it
        patch(undo, nn.Parameter, "set_", _set)  # on Tensor it would break torch.compile
        patch(undo, *private.PUSH_SAVED_HOOKS, _push_saved_hooks)
        patch(undo, Optimizer, "zero_grad", _zero_grad)
        patch(undo, nn.Module, "zero_grad", _zero_grad)
        replace(undo, nn.Module, "__setattr__", _hearing_flags)
        patch(undo, Optimizer, "add_param_group", _add_param_group)
        patch(undo, torch.utils, "swap_tensors", _swap_tensors)
        for optimizer in private.hooked_optimizers():
            patch_for_speed(undo, optimizer, "step", _step)
        for leaf_maker in (nn.Parameter, torch.autograd.Variable):
            patch(undo, type(leaf_maker), "__call__", _new_leaf)
        for module in _FUSED_MODULES:
            patch(undo, module, "__call__", _keep_fused_kernel)
        for script in private.SCRIPT_TYPES:
            patch(undo, script, "__call__", _script)
        for tracer in private.TRACERS:  # a trace would record our own ops
            patch(undo, *tracer, Hub.unobserved)
        if hasattr(*private.DDP_BROADCAST):
            patch(undo, *private.DDP_BROADCAST, _broadcast)
        undo.enter_context(register_optimizer_step_pre_hook(_before_step))
        undo.enter_context(register_optimizer_step_post_hook(_after_step))
        intercept(undo, *relayed_warnings.SHOW_WARNING, relayed_warnings.show)
        intercept(undo, threading.Thread, "start", threads.start)
        intercept(undo, threading.Condition, "notify", threads.notify)
        undo.enter_context(processes.before_each_start(_start_process))
        return undo.pop_all()


def interceptor_patches() -> ExitStack:
    """Patch what only a trial needs to hear."""
    with ExitStack() as undo:
        patch(undo, nn.Module, "__init__", _new_module)
        patch(undo, nn.Module, "__setstate__", _new_module)  # makes a deep copy
        patch(undo, torch.autocast, "__enter__", _enter_autocast)
        return undo.pop_all()


@private.uncompiled
def _training_hub() -> Hub | None:
    return current() or faults.contain(threads.report_foreign_training)


def _engine(hub: Hub, call: Call) -> Any:
    if not private.in_functorch():
        return hub.run_backward(call)
    hub.note(blind_spots.FUNCTORCH)
    return call.run()


@private.uncompiled
def _before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not is_compiling() and (hub := _training_hub()):
        has_closure = any(map(callable, (*args[1:], *kwargs.values())))
        faults.contain(hub.begin_step, optimizer, has_closure, sys._getframe(1))


@private.uncompiled
def _after_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not is_compiling():
        faults.contain((current() or OTHER_THREADS).end_step)


def _step(hub: Hub, call: Call) -> Any:
    """Take the mode off before the step's own hooks do: its profiler calls are slow under one."""
    if len(call.args) > 1 or call.kwargs or not is_self_contained(call.args[0]):
        return call.run()
    return hub.unobserved(call)


def _zero_grad(hub: Hub, call: Call) -> Any:
    hub.close_failed_step()
    for listener in hub.listeners:
        listener.before_zero_grad(call.argument(0, "self"))
    return hub.unobserved(call)


def _hearing_flags(original: Original) -> Wrapper:
    """A descriptor on Module would show in `dir(module)`. torch.compile traces this wrapper where
    a forward pass assigns, and by its name never starts at it."""

    def __setattr__(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and args[1] is True and args[0] in _FALSE_FLAGS and not is_compiling():
            hub = current()
            for listener in hub.listeners if hub else ():
                faults.contain(listener.before_false_flag, self)
        return original(self, *args, **kwargs)

    return __setattr__


def _add_param_group(hub: Hub, call: Call) -> Any:
    result = call.run()
    for listener in hub.listeners:
        listener.after_param_group(call.argument(0, "self"))
    return result


def _push_saved_hooks(hub: Hub, call: Call) -> Any:
    pack, unpack = call.argument(0, "pack_hook"), call.argument(1, "unpack_hook")
    for listener in hub.listeners:
        pack, unpack = listener.wrap_saved_hooks(pack, unpack)
    call.set_argument(0, "pack_hook", pack)
    call.set_argument(1, "unpack_hook", unpack)
    return call.run()


def _swap_tensors(hub: Hub, call: Call) -> Any:
    """Drop our weak references to both tensors first: `swap_tensors` refuses one that has any."""
    for tensor in tensors_in((*call.args, *call.kwargs.values())):
        discard_everywhere(tensor)
    return hub.unobserved(call)


def _new_leaf(hub: Hub, call: Call) -> Any:
    leaf = call.run()
    for listener in hub.listeners:
        listener.after_new_leaf(call.args[0].__name__, call.argument(1, "data"), leaf)
    return leaf


def _new_module(hub: Hub, call: Call) -> Any:
    result = call.run()
    for listener in hub.listeners:
        listener.after_new_module(call.argument(0, "self"))
    return result


def _enter_autocast(hub: Hub, call: Call) -> Any:
    result = call.run()
    for listener in hub.listeners:
        listener.after_autocast(call.args[0])
    return result


def _keep_fused_kernel(hub: Hub, call: Call) -> Any:
    """Run inference with the mode off. Under a mode these modules use a kernel that rounds
    differently."""
    module, *inputs = call.args
    if module.training:
        return call.run()
    operands = (*inputs, *call.kwargs.values(), *module.parameters())
    with private.unobserved():
        builds_graph = torch.is_grad_enabled() and any(
            tensor.requires_grad for tensor in tensors_in(operands)
        )
    if builds_graph:
        return call.run()
    result = hub.unobserved(call)
    for listener in hub.listeners:
        listener.after_fused_module(type(module).__name__, operands, result)
    return result


def _script(hub: Hub, call: Call) -> Any:
    first_node = private.next_sequence()
    result = call.run()
    hub.note(blind_spots.SCRIPTED)
    for listener in hub.listeners:
        listener.after_script(first_node)
    return result


def _set(hub: Hub, call: Call) -> Any:
    """Report `set_`, the one in-place method that bypasses function modes."""
    followers = [listener.before_set(call.args[0]) for listener in hub.listeners]
    result = hub.unobserved(call)
    for follow in filter(None, followers):
        follow()
    return result


def _broadcast(hub: Hub, call: Call) -> Any:
    """Report that DistributedDataParallel copies rank 0's buffers before a forward pass."""
    tensors = tensors_in([call.argument(1, "tensors")])
    followers = [listener.before_broadcast(tensors) for listener in hub.listeners]
    result = call.run()
    for follow in filter(None, followers):
        follow()
    return result


def _start_process(_: BaseProcess) -> None:
    if (hub := current()) and not called_from((processes.DATA_LOADER,)):
        hub.note(processes.OTHER_PROCESSES)
