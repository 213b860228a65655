"""Looks, under deep watching, for the reason why a parameter has not learned in its first steps."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch.optim import Optimizer

from gradblame.hooks import op_table, private
from gradblame.hooks.frames import running_frames
from gradblame.hooks.names import Names
from gradblame.hooks.places import Place
from gradblame.hooks.tensor_map import TensorMap, tensors_in
from gradblame.kinds.idle_parameter.event import GradientStops, StepWithoutEffect
from gradblame.kinds.idle_parameter.zero_trace import DeadEnd, ZeroTrace
from gradblame.kinds.untrained_parameter.ownership import Holdings
from gradblame.model.events import Change, LeavesChanged
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall, OpHandler
from gradblame.record.copies import can_read
from gradblame.record.gradient_use import ENOUGH_STEPS, LeafUse
from gradblame.record.graph_builder import display_name
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.saved import is_leaf

_MOST_TRACES = 4
"""Of one leaf. A backward call for another optimizer can give it a gradient that is not zero."""
_VANISHED = 1e-6
"""A learning rate that has fallen to this share of its highest value counts as 0."""


class IdleParameterCollector(Collector):
    """Looks into each such parameter once. It does nothing for one that learns."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._traces: dict[int, tuple[ZeroTrace, set[int]]] = {}
        """For each running backward call, by its depth: its trace, and the leaves' keys."""
        self._traces_of: TensorMap[int] = logs.new_tensor_map()
        self._from_unreached: TensorMap[frozenset[int]] = logs.new_tensor_map()
        """The leaves that had no gradient at their last step, and what is computed from them."""
        self._last_uses: dict[int, Place] = {}
        self._highest_rates: TensorMap[float] = logs.new_tensor_map()
        """By the first parameter of an optimizer's group."""
        self._frozen: dict[int, tuple[Change, Place]] = {}
        """By leaf: the line that froze it after an update, or that failed to unfreeze it."""

    def before_false_flag(self, module: torch.nn.Module) -> None:
        # `module.parameters()` can be the user's code, and raises before `Module.__init__`.
        held = Holdings().of(module).values() if self._logs.phase.deep else ()
        parameters = [one.tensor for one in held if one.is_registered]
        if parameters and not any(one.requires_grad for one in parameters):
            for key in map(self._leaves.key_of, parameters):
                self._frozen[key] = "flagged", self._logs.places.here("assignment")
            self._leaves.name_all(always=True)

    def _note_freezing(self, call: OpCall) -> None:
        if (leaf := self._leaves.known.by_id.get(id(call.tensors[0]))) is None:
            return
        if call.tensors[0].requires_grad:
            self._frozen.pop(leaf.key, None)
        elif leaf.updates:
            self._frozen.setdefault(leaf.key, ("frozen", call.place))

    def before_report(self) -> None:
        for key in self._frozen.keys() & self._leaves.use.keys():
            change, place = self._frozen[key]
            self._tell(change, key, place)
        self._frozen.clear()

    def _tell(self, change: Change, key: int, place: Place) -> None:
        self._logs.emit(LeavesChanged(change, (key,), self._logs.places.site(place)))

    def inspect_graph(self, call: BackwardCall) -> None:
        if not self._logs.phase.deep:
            return
        for loss in tensors_in(call.request.outputs) if call.request.inputs else ():
            left_out = self._from_unreached.get(loss) or ()
            self._last_uses.update(dict.fromkeys(left_out, call.origin.place))
        known, keys = self._leaves.known.by_id, set()
        for tensor in call.leaves:
            leaf = known.get(id(tensor))
            if (
                leaf
                and leaf.use.zeros_in_a_row
                and leaf.use.zeros_in_a_row + 1 == leaf.use.enough_zeros
            ):
                keys.add(leaf.key)
            if leaf is None or leaf.use.has_had_signal or not _has_waited(leaf.use):
                continue
            if (traces := self._traces_of.get(tensor) or 0) < _MOST_TRACES:
                self._traces_of.set(tensor, traces + 1)
                keys.add(leaf.key)
        if keys:
            self._traces[self._logs.phase.backward_depth] = (
                ZeroTrace(self._logs, call.running),
                keys,
            )

    def after_backward(self, call: BackwardCall) -> None:
        if not (traced := self._traces.pop(self._logs.phase.backward_depth, None)):
            return
        (trace, keys), key_of = traced, self._leaves.key_of
        trace.close()
        leaves = [node for node in trace.nodes if is_leaf(node) and key_of(node.variable) in keys]
        by_stop: dict[DeadEnd, list[int]] = defaultdict(list)
        for leaf, stop in trace.stops_of([] if call.raised else leaves).items():
            by_stop[stop].append(key_of(leaf.variable))
            self._traces_of.set(leaf.variable, _MOST_TRACES)
        if not by_stop:
            return
        names = Names(running_frames())
        snapshot = call.graph(self._logs, key_of, names)
        for (node, cancels), stopped in by_stop.items():
            place = self._logs.ops.origin_of(node).place
            module = names.of_module(place.module() if place.module else None)
            site = self._logs.places.site(place, module)
            is_compiled = type(node).__name__ == private.COMPILED_NODE  # its call may be unseen
            op = "torch.compile" if is_compiled else display_name(place.call) or node.name()
            sequence = private.sequence_of(node)
            self._logs.emit(GradientStops(tuple(stopped), site, op, cancels, sequence, snapshot))

    def op_handler(self, name: str, made_nodes: bool, writes: bool) -> OpHandler | None:
        if name in op_table.SET_REQUIRES_GRAD:
            return self._note_freezing
        return self._follow if made_nodes and self._from_unreached.by_id else None

    def _follow(self, call: OpCall) -> None:
        followed = self._from_unreached.by_id
        if sources := [followed[id(one)] for one in call.tensors if id(one) in followed]:
            keys = sources[0].union(*sources[1:]) if len(sources) > 1 else sources[0]
            self._last_uses.update(dict.fromkeys(keys, call.place))
            for result in tensors_in((call.result, *(one.tensor for one in call.written))):
                self._from_unreached.set(result, keys)

    def before_deep_step(self, optimizer: Optimizer, parameters: list[torch.Tensor]) -> None:
        known = self._leaves.known.by_id
        for group in optimizer.param_groups:
            rate = group.get("lr")
            is_zero = isinstance(rate, int | float) and self._has_vanished(rate, group["params"])
            stuck = [
                one
                for one in group["params"]
                if (leaf := known.get(id(one)))
                and (is_zero or (leaf.use.unmoved_steps and leaf.use.failed_link == "moves"))
            ]
            if stuck:
                self._note_stuck(stuck, rate)

    def _has_vanished(self, rate: float, parameters: list[torch.Tensor]) -> bool:
        if not parameters:
            return False
        if rate > (highest := self._highest_rates.get(parameters[0]) or 0):
            self._highest_rates.set(parameters[0], rate)
        return 0 <= rate <= highest * _VANISHED

    def after_deep_step(self, parameters: list[torch.Tensor], place: Place) -> None:
        """Follow a leaf that has had no gradient from its first step to its second."""
        known = self._leaves.known.by_id
        for parameter in parameters:
            if (leaf := known.get(id(parameter))) is None or not leaf.use.empty_steps:
                continue
            if leaf.use.never_gets_gradient and leaf.use.empty_steps == 1:
                self._from_unreached.set(parameter, frozenset([leaf.key]))
                self._logs.op_handlers.clear()
            elif self._from_unreached.get(parameter):
                self._from_unreached.discard(parameter)
                self._logs.op_handlers.clear()
                if used := self._last_uses.pop(leaf.key, None):
                    self._tell("unasked" if used.call == "backward" else "dropped", leaf.key, used)

    def leave_deep(self) -> None:
        while self._traces:
            self._traces.popitem()[1][0].close()
        self._traces_of.clear()
        self._from_unreached.clear()
        self._last_uses.clear()

    def _note_stuck(self, parameters: list[torch.Tensor], given_rate: object) -> None:
        rate = float(given_rate) if isinstance(given_rate, int | float | torch.Tensor) else None
        grads = tensors_in(one.grad for one in parameters if rate != 0)
        sizes = (float(grad.abs().max()) for grad in grads if grad.numel() and can_read(grad))
        site = self._logs.places.site(self._logs.places.here("step"))
        keys = tuple(map(self._leaves.key_of, parameters))
        self._logs.emit(StepWithoutEffect(keys, site, rate, max(sizes, default=0)))


def _has_waited(use: LeafUse) -> bool:
    """Whether the next step without a signal makes it idle."""
    if use.in_loss and use.never_gets_gradient:
        return True
    return use.zero_gradients > 0 and use.updates >= ENOUGH_STEPS - 1
