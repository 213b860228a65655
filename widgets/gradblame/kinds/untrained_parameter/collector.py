"""Finds out whose a parameter is, when it gets its second gradient without an update."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from gradblame.hooks import op_table, private
from gradblame.hooks.frames import called_from, running_frames
from gradblame.hooks.names import Names
from gradblame.hooks.places import UNKNOWN, Place
from gradblame.hooks.tensor_map import TensorMap
from gradblame.kinds.untrained_parameter.event import LateParameter, ParameterWaits
from gradblame.kinds.untrained_parameter.ownership import Held, Holdings
from gradblame.kinds.untrained_parameter.step_calls import possible_steps
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall, OpHandler
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.op_log import NOWHERE, Origin

_WEIGHT_MAKERS = ("rand", "randn", "normal", "empty", "ones", "full", "eye")
_MOST_SEARCHES = 20
"""A program that trains a new copy at each step must not pay for a search each time."""


class UntrainedParameterCollector(Collector):
    """Works under light watching too. It does nothing for a parameter that a step has updated."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._optimizers: TensorMap[Place] = logs.new_tensor_map()
        """For each parameter, the line that made its optimizer."""
        self._copies: TensorMap[bool] = logs.new_tensor_map()
        """The parameters whose values were copied from another network or loaded."""
        self._asked_for: TensorMap[bool] = logs.new_tensor_map()
        """The operands of `autograd.grad`, such as the points of a physics-informed loss."""
        self._latest_optimizer = NOWHERE
        self._searches_left = _MOST_SEARCHES

    def after_param_group(self, optimizer: Optimizer, made: Origin) -> None:
        self._latest_optimizer = made
        for parameter in optimizer.param_groups[-1]["params"]:
            self._optimizers.set(parameter, made.place)

    def after_new_leaf(self, maker: str, value: Any, leaf: torch.Tensor) -> None:
        if called_from(("copy", "torch.serialization")):
            self._copies.set(leaf, True)

    def after_write(self, call: OpCall, place: Place, time: int) -> None:
        if call.name == "copy_" and isinstance(parameter := call.operands[0], nn.Parameter):
            self._copies.set(parameter, True)

    def op_handler(self, name: str, made_nodes: bool, writes: bool) -> OpHandler | None:
        return self._note_asked_for if name == "autograd.grad" else None

    def _note_asked_for(self, call: OpCall) -> None:
        for tensor in call.tensors:
            self._asked_for.set(tensor, True)

    def after_unapplied_deposit(self, call: BackwardCall, leaves: list[torch.Tensor]) -> None:
        waiting = []
        for tensor in leaves:
            leaf = self._leaves.of(tensor)
            is_parameter = isinstance(tensor, nn.Parameter)
            if not (is_parameter or leaf.in_optimizer or self._was_initialised_as_weight(tensor)):
                continue
            if leaf.use.deposits > 1:
                waiting.append(tensor)
            elif is_parameter and not leaf.in_optimizer and self._is_late(tensor):
                site = self._logs.places.site(self._logs.maker_of(tensor).place)
                shape = private.shape_of(tensor)
                self._logs.emit(LateParameter(leaf.key, shape, site, self._is_remade_layer(tensor)))
        if waiting and self._searches_left:
            self._searches_left -= 1
            self._describe(call, waiting)

    def _is_late(self, tensor: torch.Tensor) -> bool:
        made, latest = self._logs.maker_of(tensor).time, self._latest_optimizer.time
        return made is not None and latest is not None and made > latest

    def _was_initialised_as_weight(self, tensor: torch.Tensor) -> bool:
        """Whether a plain leaf is meant to learn. Data and initial states can require grad too."""
        made = self._logs.maker_of(tensor).place
        is_filled = made.call in _WEIGHT_MAKERS or (made.call == "tensor" and tensor.numel() == 1)
        in_constructor = bool(made.frames) and made.frames[0][0].co_name == "__init__"
        return is_filled and in_constructor and not self._asked_for.get(tensor)

    def _is_remade_layer(self, tensor: torch.Tensor) -> bool:
        made = self._logs.maker_of(tensor).place
        memory = self._logs.memories.of(tensor) if made.module else None
        last_write = memory.writes[-1].place.call if memory and memory.writes else ""
        return last_write in op_table.RANDOM_FILLS

    def _describe(self, call: BackwardCall, tensors: list[torch.Tensor]) -> None:
        frames = running_frames()
        logs, names, holdings = self._logs, Names(frames), Holdings()
        backward, steps = call.origin.place, {}
        snapshot = call.graph(logs, self._leaves.key_of, names)
        modules = sorted(names.modules, key=lambda module: len(holdings.of(module)))
        trained = [
            (module, peers)
            for module in modules
            if (peers := self._in_optimizers(holdings.of(module)))
        ]
        for tensor in tensors:
            leaf = self._leaves.of(tensor)
            facts: dict[str, Any] = {"snapshot": snapshot}
            if leaf.in_optimizer:
                optimizer = self._optimizers.get(tensor) or UNKNOWN
                if optimizer not in steps:
                    steps[optimizer] = possible_steps(logs.places, optimizer, backward, frames)
                facts["possible_steps"] = steps[optimizer]
            elif owner := next((one for one in trained if _owns(one[0], tensor, holdings)), None):
                module, peers = owner
                held = holdings.of(module)[id(tensor)]
                if not self._is_separate(held, peers):
                    facts["peers"] = tuple(self._leaves.key_of(peer.tensor) for peer in peers)
                    facts |= {
                        "module": names.of_module(module),
                        "is_registered": held.is_registered,
                    }
            logs.emit(ParameterWaits(leaf.key, self._is_late(tensor), **facts))

    def _in_optimizers(self, held: dict[int, Held]) -> list[Held]:
        known = self._leaves.known.by_id
        trainable = (key for key, one in held.items() if one.tensor.requires_grad)
        return [held[key] for key in trainable if key in known and known[key].in_optimizer]

    def _is_separate(self, held: Held, peers: list[Held]) -> bool:
        """Whether it belongs to a network that is only stored inside the trained one, as a target
        network, a teacher or a perceptual loss is."""
        if held.in_eval_mode and not all(peer.in_eval_mode for peer in peers):
            return True
        twins = (peer.tensor for peer in peers if peer.tensor.shape == held.tensor.shape)
        has_original = any(not self._copies.get(twin) for twin in twins)
        return held.is_registered and bool(self._copies.get(held.tensor)) and has_original


def _owns(module: nn.Module, tensor: torch.Tensor, holdings: Holdings) -> bool:
    """Whether the tensor is a part of the module. One without `forward` only groups networks."""
    if type(module).forward is nn.Module.forward:
        return any(member is tensor for member in private.members_of(module).values())
    return id(tensor) in holdings.of(module)
