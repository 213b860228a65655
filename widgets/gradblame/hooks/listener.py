"""What the hooks report, and to whom. The recorder and a trial's sampler are both listeners.

Every method has a default that does nothing. An error in one does not reach the program: see
NOTE [Own faults].
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
from msgspec import Struct
from torch import nn
from torch.optim import Optimizer

from gradblame.hooks.op_table import Args, Kwargs, Op

SavedHook = Callable[[Any], Any]
Retry = Callable[[Callable[..., Any], Args, Kwargs], Any]
"""Takes a torch function that raised, with its arguments, and returns a result in its place."""


class BackwardRequest(Struct, frozen=True):
    """One call of the autograd engine. The fields after `caller` are the engine's own arguments."""

    caller: FrameType | None
    outputs: Sequence[Any]
    grad_tensors: Sequence[Any] = ()
    keep_graph: bool = False
    create_graph: bool = False
    inputs: Sequence[Any] = ()
    allow_unreachable: bool = False
    accumulate_grad: bool = False
    """True for `backward`, and False for `torch.autograd.grad`."""

    @classmethod
    def of(cls, caller: FrameType | None, args: Args, kwargs: Kwargs) -> BackwardRequest:
        """Read the arguments that we know. A later release of torch may pass more."""
        known = {name: kwargs[name] for name in kwargs if name in ENGINE_ARGUMENTS}
        return cls(caller, *args[: len(ENGINE_ARGUMENTS)], **known)


ENGINE_ARGUMENTS = BackwardRequest.__struct_fields__[1:]


class Step(Struct, frozen=True):
    """One outermost `optimizer.step()`. A step that it makes itself counts as part of it."""

    optimizer: Optimizer
    name: str
    has_closure: bool
    skips_ops: bool
    """It writes only to its parameters and its own state, so the observer is not told its ops."""


class OpListener:
    """Hears each torch function that is not a mere query, such as `size`."""

    def before_op(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        """Return a value for `after_op`. It is called only for an op that may write."""

    def after_op(
        self,
        op: Op,
        args: Args,
        kwargs: Kwargs,
        result: Any,
        first_node: int,
        prepared: Any,
        caller: FrameType,
    ) -> Any:
        """Return the result. The op's nodes have the sequence numbers from `first_node` on."""
        return result

    def op_failed(self, error: RuntimeError, op: Op, args: Args, kwargs: Kwargs) -> Retry | None:
        """Return None to let the error propagate."""
        return None


class Listener:
    """Hears what happens on one thread besides the ops, which go to `ops`."""

    ops = OpListener()
    deep = False
    intercepts = False
    """True for a trial's listeners, which may change results. They hear every op, and the backward
    calls and steps of other threads too. A thread's one other listener, its observer, is skipped
    where that is faster or keeps a fused kernel in use."""

    def around_backward(self, run: Callable[[BackwardRequest], Any], call: BackwardRequest) -> Any:
        """Return the engine's result, which `run` computes."""
        return run(call)

    def before_step(self, step: Step, caller: FrameType) -> None: ...

    def after_step(self, step: Step, completed: bool) -> None:
        """A step that raised is reported late: at the next step, `zero_grad` or backward call."""

    def before_zero_grad(self, owner: Optimizer | nn.Module) -> None: ...

    def after_param_group(self, optimizer: Optimizer) -> None:
        """The optimizer has taken the parameters of its last group."""

    def after_new_leaf(self, maker: str, value: Any, leaf: torch.Tensor) -> None:
        """`Parameter(value)` or `Variable(value)` has returned."""

    def before_false_flag(self, module: nn.Module) -> None:
        """`module.requires_grad = True`, or the like, will set an attribute that nothing reads."""

    def after_new_module(self, module: nn.Module) -> None:
        """Only an interceptor hears this, and `after_autocast`."""

    def after_autocast(self, autocast: Any) -> None: ...

    def wrap_saved_hooks(self, pack: SavedHook, unpack: SavedHook) -> tuple[SavedHook, SavedHook]:
        """Return the saved-tensor hooks to push in place of the program's."""
        return pack, unpack

    def before_set(self, tensor: torch.Tensor) -> Callable[[], None] | None:
        """Hear of `parameter.set_(...)`. Return a function to call after it."""
        return None

    def before_broadcast(self, tensors: list[torch.Tensor]) -> Callable[[], None] | None:
        """Hear that DistributedDataParallel copies buffers. Return a function to call after it."""
        return None

    def after_script(self, first_node: int) -> None:
        """A TorchScript function has returned."""

    def after_fused_module(self, name: str, operands: Args, result: Any) -> None:
        """A module has run its inference kernel, which it does only with the mode off."""

    def on_blind_spot(self, note: str) -> None:
        """Something cannot be watched. The note is for the report."""

    def on_foreign_nodes(self, end: int) -> None:
        """Called on another thread, which has made the nodes with numbers below `end`."""

    def on_foreign_training(self) -> None:
        """Called on another thread, which is running a backward call or a step."""

    def close(self) -> None:
        """Release what the listener holds. Nothing more will be reported."""
