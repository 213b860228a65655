"""Logs each torch call, and passes it to the collectors that want it."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from gradblame.hooks import blind_spots, private
from gradblame.hooks.frames import running_frames
from gradblame.hooks.listener import OpListener
from gradblame.hooks.op_table import ACCESSORS, RUN_ENGINE, Args, Kwargs, Op, targets_of
from gradblame.hooks.places import UNKNOWN
from gradblame.hooks.private import in_functorch, next_sequence, unobserved
from gradblame.hooks.tensor_map import tensors_in
from gradblame.record.collector import Collector, Collectors, OpCall, RaisedError
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.op_log import Origin
from gradblame.record.saved import children_of
from gradblame.record.write_log import Target, Writes


class Operations(OpListener):
    """The recorder's listener on the function mode. `after_op` is the hot path of a watch."""

    def __init__(
        self,
        logs: Logs,
        writes: Writes,
        leaves: Leaves,
        collectors: Collectors,
        recognises: Callable[[BaseException], bool],
    ) -> None:
        self._logs, self._writes, self._leaves = logs, writes, leaves
        self._collectors, self._recognises, self._places = collectors, recognises, logs.places
        self._ops, self._phase, self._derived = logs.ops, logs.phase, leaves.derived
        self._handlers = logs.op_handlers
        self._before_write = collectors[Collector.before_write]
        self._after_write = collectors[Collector.after_write]

    def before_op(self, op: Op, args: Args, kwargs: Kwargs) -> list[Target] | None:
        targets = self._logs.guard(self._writes.expect, op, args, kwargs)
        for before_write in self._before_write if targets else ():
            self._logs.guard(before_write, targets)
        return targets

    def after_op(
        self,
        op: Op,
        args: Args,
        kwargs: Kwargs,
        result: Any,
        first_node: int,
        targets: list[Target] | None,
        caller: FrameType,
    ) -> Any:
        phase, name = self._phase, op.name
        if targets or phase.backward_depth:
            with unobserved():
                operands = (*args, *kwargs.values())
                self._after_special_op(name, operands, result, first_node, targets, caller)
            return result
        place = self._places.here(name, caller) if phase.deep else None
        next_node = next_sequence()
        if made_nodes := next_node != first_node:
            self._ops.add_nodes(place or self._places.nearest(name, caller), first_node, next_node)
        elif next_node != self._ops.end:
            self._ops.catch_up(first_node)
        is_use = name in ACCESSORS or self._derived.by_id
        if place is None and not is_use:
            return result
        with unobserved():
            if is_use:
                self._note_use(name, args, result, made_nodes, caller)
            if place is not None:
                if kwargs:
                    args = (*args, *kwargs.values())
                call = OpCall(name, args, tensors_in(args), result, (), made_nodes, place)
                self.pass_to_collectors(call)
        return result

    def _after_special_op(
        self,
        name: str,
        args: Args,
        result: Any,
        first_node: int,
        targets: list[Target] | None,
        caller: FrameType,
    ) -> None:
        """Log an op that may have written, or that ran during backward."""
        phase, made = self._phase, range(first_node, next_sequence())
        written = self._writes.landed(targets) if targets else []
        is_deep, place = phase.deep and not phase.backward_depth, UNKNOWN
        if is_deep or written or made:
            locate = self._places.here if phase.deep or written else self._places.nearest
            place = locate(name, caller)
        call = OpCall(name, args, tensors_in(args), result, written, bool(made), place)
        if written:
            self._log_write(call, first_node, caller)
        elif made:
            self._ops.add(place, first_node)
        else:
            self._ops.catch_up(first_node)
        self._note_use(name, args, result, call.made_nodes, caller)
        if is_deep:
            self.pass_to_collectors(call)
        elif phase.backward_depth:
            self._after_backward_op(call, made)

    def op_failed(self, error: RuntimeError, op: Op, args: Args, kwargs: Kwargs) -> None:
        reported_by_engine = op.name in RUN_ENGINE and self._logs.is_claimed(error)
        if self._recognises(error) and not reported_by_engine:
            self._logs.guard(self._report_error, error, op, args, kwargs)
        elif self._phase.deep and not self._phase.backward_depth and not in_functorch():
            place = self._logs.places.here(op.name)
            call = OpCall.without_nodes(op.name, (*args, *kwargs.values()), None, place)
            self._logs.guard(self._collectors.tell, Collector.after_failed_op, call, str(error))

    def note_new_leaf(self, maker: str, value: Any, leaf: torch.Tensor) -> None:
        self._logs.births.set(leaf, (self._places.here(maker), self._ops.now))
        self._collectors.tell(Collector.after_new_leaf, maker, value, leaf)

    def pass_to_collectors(self, call: OpCall) -> None:
        if in_functorch():
            self._logs.note(blind_spots.FUNCTORCH)
            return
        key = call.name, call.made_nodes, bool(call.written)
        if (handlers := self._handlers.get(key)) is None:
            handlers = self._handlers[key] = self._collectors.op_handlers(*key)
        for handler in handlers:
            handler(call)

    def _report_error(self, error: RuntimeError, op: Op, args: Args, kwargs: Kwargs) -> None:
        place, operands = self._logs.places.here(op.name), tensors_in((*args, *kwargs.values()))
        targets, cause = targets_of(op, args, kwargs)
        raised = RaisedError(str(error), place, running_frames(), operands, targets, cause)
        if event := self._collectors.first(Collector.explain_error, raised):
            self._logs.claim(error)
            self._logs.emit(event)

    def _log_write(self, call: OpCall, first_node: int, caller: FrameType) -> None:
        phase = self._phase
        updating = phase.step_name and not torch.is_grad_enabled() and not phase.backward_depth
        place = self._places.here(phase.step_name, caller) if updating else call.place
        time = self._ops.add(place, first_node)
        self._writes.log(call.written, place, time, call.made_nodes)
        sources = call.sources
        for target in call.written:
            self._leaves.note_write(target.tensor, sources, place)
        for after_write in self._after_write:
            after_write(call, place, time)

    def _after_backward_op(self, call: OpCall, made: range) -> None:
        if not torch.is_grad_enabled():  # a checkpoint recomputes with it on
            self._leaves.has_hooks = True
        if made and not self._ops.on_own_thread:
            self._tag_nodes(call, made)
        for after_backward_op in self._collectors[Collector.after_backward_op]:
            after_backward_op(call)

    def _tag_nodes(self, call: OpCall, made: range) -> None:
        """Give a line to nodes that an accelerator's backward thread made. See NOTE [Time]."""
        results = tensors_in([call.operands[0] if call.result is None else call.result])
        pending, new = list(map(private.grad_fn_of, results)), set()
        for node in pending:
            if node is not None and node not in new and private.sequence_of(node) in made:
                new.add(node)
                pending += children_of(node)
        self._ops.tag(new, Origin(self._places.here(call.name), self._ops.now - 1))

    def _note_use(
        self, name: str, args: Args, result: Any, made_nodes: bool, caller: FrameType
    ) -> None:
        if name in ACCESSORS:
            self._note_access(name, args, result, caller)
        if self._derived.by_id and name != "grad":
            self._derived.follow(name, args, result, made_nodes)

    def _note_access(self, name: str, args: Args, result: Any, caller: FrameType) -> None:
        if name == "grad" and result is None:
            self._collectors.tell(Collector.after_empty_grad, args[0], caller)
        elif name == "grad":
            self._leaves.note_grad_read(args[0], result, caller)
        elif name == "register_hook":
            self._leaves.has_hooks = True
        elif name == "grad=":
            self._leaves.note_grad_assigned(args[0], args[1] if len(args) > 1 else None)
        elif args and isinstance(result, torch.Tensor):
            note = self._writes.note_data if name == "data" else self._writes.note_detach
            note(args[0], result)
