"""Records optimizer steps. One step is one write to each parameter, however many ops it takes."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from operator import methodcaller
from types import FrameType

import torch
from msgspec import Struct
from torch.optim import Optimizer

from gradblame.hooks import private
from gradblame.hooks.listener import Step
from gradblame.hooks.optimizers import parameters_of
from gradblame.hooks.places import Place
from gradblame.record.collector import Collector, Collectors
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.record.op_log import Origin
from gradblame.record.write_log import Target, Writes

_keys = itertools.count(1)
_is_fused = methodcaller("get", "fused")


class _RunningStep(Struct):
    """What was noted at the start of a step, to compare with at its end."""

    step: Step
    place: Place
    targets: Sequence[Target] = ()
    plain: tuple[list[torch.Tensor], list[int]] | None = None
    """For a step that is sure to move the versions: the parameters, and their versions."""
    versions: int | None = None
    """The sum of the parameters' versions when the closure last changed the gradient."""


class Steps:
    """Logs each step's writes, and sends a Stepped event for the gradients that it applies."""

    def __init__(self, logs: Logs, writes: Writes, leaves: Leaves, collectors: Collectors) -> None:
        self._logs, self._writes, self._leaves = logs, writes, leaves
        self._collectors = collectors
        self._keys: dict[int, tuple[weakref.ref[Optimizer], int]] = {}
        self._running: _RunningStep | None = None

    def note_group(self, optimizer: Optimizer) -> None:
        place = self._logs.places.here(type(optimizer).__name__)
        parameters = optimizer.param_groups[-1]["params"]
        self._leaves.note_optimized(parameters, self._logs.places.site(place))
        made = Origin(place, self._logs.ops.add(place))
        self._collectors.tell(Collector.after_param_group, optimizer, made)

    def begin(self, step: Step, caller: FrameType) -> None:
        optimizer, place = step.optimizer, self._logs.places.here(step.name, caller)
        parameters = parameters_of(optimizer)
        if not step.has_closure:
            self._report(optimizer, parameters, place)
        running = self._running = _RunningStep(step, place)
        if self._logs.phase.deep:
            self._collectors.tell(Collector.before_deep_step, optimizer, parameters)
        if not step.skips_ops:
            return
        is_fused = any(map(_is_fused, optimizer.param_groups))
        if is_fused or not self._writes.can_log_by_versions(parameters):
            running.targets = self._targets(optimizer)
        else:
            running.plain = parameters, list(map(private.version_of, parameters))

    def end(self, completed: bool) -> None:
        running, self._running = self._running, None
        if running is None:  # the watch began inside the step
            return
        step, place, time = running.step, running.place, self._logs.ops.add(running.place)
        if running.plain is not None:
            self._writes.log_step(*running.plain, place, time)
        else:
            landed = self._writes.landed(running.targets)
            self._writes.log([one for one in landed if completed or not one.unseen], place, time)
        if completed and step.has_closure:  # the closure has only now made the gradient
            self._report(step.optimizer, parameters_of(step.optimizer), place)
        if completed and self._logs.phase.deep:
            self._collectors.tell(Collector.after_deep_step, parameters_of(step.optimizer), place)

    def before_gradient_changes(self) -> None:
        """Report the gradient as applied if the weights have moved since it last changed, inside
        a step with a closure. They do so under LBFGS."""
        running = self._running
        if running is not None and running.step.has_closure:
            parameters = parameters_of(running.step.optimizer)
            earlier, running.versions = running.versions, sum(map(private.version_of, parameters))
            if earlier not in (None, running.versions):
                self._report(running.step.optimizer, parameters, running.place, whole=False)

    def _targets(self, optimizer: Optimizer) -> list[Target]:
        targets = []
        for group in optimizer.param_groups:
            rate = group.get("lr")
            fused = bool(group.get("fused")) and (isinstance(rate, torch.Tensor) or bool(rate))
            for parameter in group["params"]:
                if parameter.grad is not None:
                    targets.append(self._writes.target(parameter, "step", fused))
        return [target for target in targets if target is not None]

    def _report(
        self, optimizer: Optimizer, parameters: list[torch.Tensor], place: Place, whole: bool = True
    ) -> None:
        site = place.site or self._logs.places.site(place)
        self._leaves.note_step(parameters, self._key_of(optimizer), site, whole)

    def _key_of(self, optimizer: Optimizer) -> int:
        identity, keys = id(optimizer), self._keys
        if identity not in keys:
            keys[identity] = weakref.ref(optimizer, lambda _: keys.pop(identity, None)), next(_keys)
        return keys[identity][1]
