"""One thread's recorder, which listens to the hooks and sends events to the watches."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, Protocol

import torch
from torch import nn
from torch.optim import Optimizer

from gradblame.hooks import blind_spots, faults, private
from gradblame.hooks.hub import Hub
from gradblame.hooks.listener import BackwardRequest, Listener, SavedHook, Step
from gradblame.hooks.op_table import Args
from gradblame.model.errors import own_fault_text
from gradblame.model.events import Event, Unwatched
from gradblame.record.backward import Backwards
from gradblame.record.collector import Collector, Collectors, OpCall
from gradblame.record.gradient_use import GradientUse
from gradblame.record.learning_checks import LearningChecks
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.operations import Operations
from gradblame.record.saved_hooks import SavedHooks
from gradblame.record.steps import Steps
from gradblame.record.values.value_collector import ValueCollector
from gradblame.record.write_log import Writes
from gradblame.source.texts import SourceTexts


class Subscriber(Protocol):
    """A watch. It hears each event, and has brought its record up to date when it returns."""

    use: GradientUse

    def __call__(self, event: Event) -> None: ...


class Recorder(Listener):
    """Passes each hook to the part that logs it. Nested watches share one, and so its logs.

    `recognises(error)` says whether an error of PyTorch's belongs to a kind.
    """

    def __init__(
        self,
        hub: Hub,
        texts: SourceTexts,
        collectors: Iterable[type[Collector]],
        recognises: Callable[[BaseException], bool],
    ) -> None:
        self.hub = hub
        self.subscribers: dict[Subscriber, bool] = {}
        """Each with whether it wants deep watching."""
        self.after_work: dict[Subscriber, Callable[[bool], None]] = {}
        """Each is told when a step (True) or an outermost backward call (False) has returned."""
        logs = self.logs = Logs(hub.phase, texts, self._emit)
        self._guard = logs.guard
        self.leaves, self._writes = Leaves(logs), Writes(logs)
        self.collectors = Collectors(
            make(logs, self.leaves) for make in (*collectors, LearningChecks)
        )
        self._steps = Steps(logs, self._writes, self.leaves, self.collectors)
        self._saved_hooks = SavedHooks(logs, self.collectors[Collector.after_unpack])
        self.backwards = Backwards(
            logs, self.leaves, self.collectors, self._saved_hooks, recognises
        )
        self.ops: Operations = Operations(
            logs, self._writes, self.leaves, self.collectors, recognises
        )
        self._own_fault = ""
        self._compiled_graphs = private.compiled_graphs()
        self._values: tuple[Subscriber, ValueCollector] | None = None
        """The outermost watch that wants values, and their collector."""

    def subscribe(self, subscriber: Subscriber, deep: bool, values: bool = False) -> None:
        if not self.subscribers:
            faults.handlers.append(self._give_up)
        self.subscribers[subscriber] = deep or values
        if values and self._values is None:
            self._values = subscriber, ValueCollector(self.logs, self.leaves)
            self.collectors.add(self._values[1])
            self.logs.keeps_values = True
        self._update_depth()
        self.backwards.forget_snapshots()
        self.leaves.read_from(next(iter(self.subscribers)).use)
        self.leaves.reintroduce()
        if self._own_fault:
            subscriber(Unwatched(self._own_fault, is_own_fault=True))

    def unsubscribe(self, subscriber: Subscriber) -> None:
        del self.subscribers[subscriber]
        self.after_work.pop(subscriber, None)
        if not self.subscribers:
            faults.handlers.remove(self._give_up)
        else:
            self.leaves.read_from(next(iter(self.subscribers)).use)
        if self._values and self._values[0] is subscriber:
            self._guard(self._values[1].leave_deep)
            self.collectors.remove(self._values[1])
            self._values, self.logs.keeps_values = None, False
        self._update_depth()
        if not self.deep:
            self._leave_deep()

    def before_report(self, error: BaseException | None) -> None:
        if not self._own_fault:
            if error is not None and not self.logs.is_claimed(error):
                self._guard(self.collectors.tell, Collector.after_error, error)
            self._guard(self._note_compiling)
            self._guard(self.collectors.tell, Collector.before_report)

    def close(self) -> None:
        self._leave_deep()
        self.logs.clear()

    def around_backward(self, run: Callable[[BackwardRequest], Any], call: BackwardRequest) -> Any:
        if self.logs.phase.step_name and not self.logs.phase.backward_depth:
            self._guard(self._steps.before_gradient_changes)
        recorded = self._guard(self.backwards.before, call)
        result, failure = None, None
        try:
            result = run(call)
        except BaseException as error:
            failure = error
            raise
        finally:
            if recorded is not None and not self._own_fault:
                self._guard(self.backwards.after, recorded, result, failure)
            del failure, recorded  # the error's traceback holds this frame
        if self.after_work and not self.logs.phase.backward_depth:
            self._tell_of_work(is_step=False)
        return result

    def before_step(self, step: Step, caller: FrameType) -> None:
        self._guard(self._steps.begin, step, caller)

    def after_step(self, step: Step, completed: bool) -> None:
        self._guard(self._steps.end, completed)
        if self.after_work and completed:
            self._tell_of_work(is_step=True)

    def before_zero_grad(self, owner: Optimizer | nn.Module) -> None:
        if self.logs.phase.step_name:
            self._guard(self._steps.before_gradient_changes)
        self._guard(self.leaves.note_zero_grad, owner)

    def after_param_group(self, optimizer: Optimizer) -> None:
        self._guard(self._steps.note_group, optimizer)

    def after_new_leaf(self, maker: str, value: Any, leaf: torch.Tensor) -> None:
        self._guard(self.ops.note_new_leaf, maker, value, leaf)

    def before_false_flag(self, module: nn.Module) -> None:
        self._guard(self.collectors.tell, Collector.before_false_flag, module)

    def wrap_saved_hooks(self, pack: SavedHook, unpack: SavedHook) -> tuple[SavedHook, SavedHook]:
        return self._guard(self._saved_hooks.wrap, pack, unpack) or (pack, unpack)

    def before_set(self, tensor: torch.Tensor) -> Callable[[], None] | None:
        target = self._guard(self._writes.target, tensor, "in-place")
        return None if target is None else lambda: self._guard(self._writes.log_set, target)

    def before_broadcast(self, tensors: list[torch.Tensor]) -> Callable[[], None]:
        targets = self._guard(self._writes.expect_broadcast, tensors) or []
        return lambda: self._guard(self._writes.log_broadcast, targets)

    def after_script(self, first_node: int) -> None:
        self._guard(lambda: self.logs.ops.add(self.logs.places.here("TorchScript"), first_node))

    def after_fused_module(self, name: str, operands: Args, result: Any) -> None:
        if self.deep:
            call = OpCall.without_nodes(name, operands, result, self.logs.places.here(name))
            self._guard(self.ops.pass_to_collectors, call)

    def on_blind_spot(self, note: str) -> None:
        self.logs.note(note)

    def on_foreign_nodes(self, end: int) -> None:
        self.logs.ops.add_foreign_nodes(end)

    def on_foreign_training(self) -> None:
        self.logs.check_below = max(self.logs.check_below, self.logs.ops.end)
        self.logs.note(blind_spots.THREAD)

    def _note_compiling(self) -> None:
        """A compiled call that builds no graph can pass every hook unseen."""
        earlier, self._compiled_graphs = self._compiled_graphs, private.compiled_graphs()
        if self._compiled_graphs > earlier:
            self.logs.note(blind_spots.COMPILED)

    def _tell_of_work(self, is_step: bool) -> None:
        for after_work in self.after_work.values():
            faults.contain(after_work, is_step)

    def _update_depth(self) -> None:
        self.deep = any(self.subscribers.values())
        self.logs.op_handlers.clear()
        self.hub.update_depth()

    def _leave_deep(self) -> None:
        self._guard(self.collectors.tell, Collector.leave_deep)

    def _give_up(self, fault: Exception) -> None:
        """Stop watching, and say so. See NOTE [Own faults]."""
        if not self._own_fault:
            self._own_fault = own_fault_text(fault)
            for subscriber in tuple(self.subscribers):
                subscriber(Unwatched(self._own_fault, is_own_fault=True))
            self.hub.mute(self)
            self.close()  # `swap_tensors` refuses a tensor that our maps refer to

    def _emit(self, event: Event) -> None:
        for subscriber in () if self._own_fault else tuple(self.subscribers):
            subscriber(event)
