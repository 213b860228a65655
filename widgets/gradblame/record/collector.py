"""The base class with which a kind gathers what the shared logs lack, while tensors are live."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any

import torch
from msgspec import Struct
from torch.optim import Optimizer

from gradblame.hooks.op_table import Args
from gradblame.hooks.places import UNKNOWN, Place
from gradblame.hooks.private import Node
from gradblame.hooks.tensor_map import tensors_in
from gradblame.model.events import Event
from gradblame.model.finding import WriteCause
from gradblame.record.backward_call import BackwardCall
from gradblame.record.graph_builder import GraphBuilder
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.op_log import Origin
from gradblame.record.saved import Packed
from gradblame.record.write_log import Target


class OpCall(Struct, frozen=True, gc=False):
    """A torch function that has returned."""

    name: str
    operands: Args
    """Its arguments, positional ones first."""
    tensors: list[torch.Tensor]
    """Those among the operands."""
    result: Any
    written: Sequence[Target]
    made_nodes: bool
    place: Place = UNKNOWN
    """Known for `after_deep_op` and `after_write`."""

    @property
    def sources(self) -> list[torch.Tensor]:
        """The tensors that it has only read."""
        written = {id(target.tensor) for target in self.written}
        return [one for one in self.tensors if id(one) not in written]

    @classmethod
    def without_nodes(cls, name: str, operands: Args, result: Any, place: Place) -> OpCall:
        return cls(name, operands, tensors_in(operands), result, [], False, place)


OpHandler = Callable[[OpCall], object]


class RaisedError(Struct, frozen=True):
    """An error that a kind recognises, raised outside the autograd engine."""

    message: str
    place: Place
    frames: list[FrameType]
    """Where to look for the user's names."""
    operands: list[torch.Tensor]
    targets: list[torch.Tensor]
    """The operands that the call was to write to."""
    cause: WriteCause = ""


class Collector:
    """Hears the recorder's callbacks, and passes its results to its kind's rule as plain values.

    Only the methods that a subclass overrides are called. They run with every mode off, and an
    error in one stops the watch, not the program. A collector must keep no tensor alive.
    """

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        self._logs, self._leaves = logs, leaves

    def before_write(self, targets: list[Target]) -> None:
        """An op is about to write in place."""

    def after_write(self, call: OpCall, place: Place, time: int) -> None:
        """An op has written in place, and the write is in the log."""

    def after_deep_op(self, call: OpCall) -> None:
        """An op has returned, under deep watching and outside backward."""

    def op_handler(self, name: str, made_nodes: bool, writes: bool) -> OpHandler | None:
        """Return what to call in place of `after_deep_op` for such ops, if anything.

        The answer is kept until `Logs.op_handlers` is cleared, so each op pays only for the
        collectors that want it.
        """

    def after_failed_op(self, call: OpCall, message: str) -> None:
        """An op has raised, under deep watching and outside backward."""

    def after_backward_op(self, call: OpCall) -> None:
        """An op has returned in a hook or a custom backward."""

    def after_new_leaf(self, maker: str, value: Any, leaf: torch.Tensor) -> None:
        """`Parameter(value)` or `Variable(value)` has returned."""

    def after_param_group(self, optimizer: Optimizer, made: Origin) -> None:
        """The optimizer has taken the parameters of its last group."""

    def before_false_flag(self, module: torch.nn.Module) -> None:
        """`module.requires_grad = True`, or the like, will set an attribute that nothing reads."""

    def after_empty_grad(self, tensor: torch.Tensor, caller: FrameType) -> None:
        """`tensor.grad` was read, and was None."""

    def after_unapplied_deposit(self, call: BackwardCall, leaves: list[torch.Tensor]) -> None:
        """These leaves have got their first or second gradient, and no step has applied one."""

    def before_deep_step(self, optimizer: Optimizer, parameters: list[torch.Tensor]) -> None:
        """An optimizer's step is about to run, under deep watching."""

    def after_deep_step(self, parameters: list[torch.Tensor], place: Place) -> None:
        """An optimizer's step has returned, under deep watching."""

    def after_unpack(self, packed: Packed, tensor: Any, is_checkpoint: bool) -> None:
        """A saved-tensor hook has given backward its tensor."""

    def before_deep_backward(self) -> None:
        """An outermost backward call is about to be logged, under deep watching."""

    def inspect_graph(self, call: BackwardCall) -> None:
        """The engine is about to run. Nested calls come here too."""

    def after_backward(self, call: BackwardCall) -> object | None:
        """The engine has returned or raised. Return evidence for `BackwardEnded`, if any."""

    def locate_error(self, call: BackwardCall, builder: GraphBuilder) -> Node | None:
        """Return the node at which backward raised, if `call.error` is this kind's."""

    def explain_error(self, error: RaisedError) -> Event | None:
        """Return an event for the rule, if the error is this kind's."""

    def after_error(self, error: BaseException) -> None:
        """An error that no kind has reported is ending the watch or the cell."""

    def before_report(self) -> None:
        """A watch or a cell is ending. Only here may light watching read values from a device."""

    def leave_deep(self) -> None:
        """Deep watching has ended, or the whole watch."""


class Collectors:
    """Holds, for each callback, the bound methods of the collectors that override it."""

    def __init__(self, collectors: Iterable[Collector] = ()) -> None:
        self._methods: dict[Callable[..., Any], list[Callable[..., Any]]] = {}
        for collector in collectors:
            self.add(collector)

    def add(self, collector: Collector) -> None:
        for name, default in vars(Collector).items():
            if not name.startswith("_") and getattr(type(collector), name) is not default:
                self[default].append(getattr(collector, name))

    def remove(self, collector: Collector) -> None:
        for methods in self._methods.values():
            methods[:] = [one for one in methods if getattr(one, "__self__", None) is not collector]

    def __getitem__(self, callback: Callable[..., Any]) -> list[Callable[..., Any]]:
        """Return the list for a method of `Collector`. It grows as collectors are added."""
        return self._methods.setdefault(callback, [])

    def op_handlers(self, name: str, made_nodes: bool, writes: bool) -> list[OpHandler]:
        chosen = (choose(name, made_nodes, writes) for choose in self[Collector.op_handler])
        return [*filter(None, chosen), *self[Collector.after_deep_op]]

    def tell(self, callback: Callable[..., Any], *args: Any) -> None:
        for method in self[callback]:
            method(*args)

    def first(self, callback: Callable[..., Any], *args: Any) -> Any:
        """Return the first answer that is not None."""
        answers = (method(*args) for method in self[callback])
        return next((answer for answer in answers if answer is not None), None)
