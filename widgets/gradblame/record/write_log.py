"""Logs each in-place write on its storage, whether or not the version counter noticed it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence

import torch
from msgspec import Struct
from msgspec.structs import replace

from gradblame.hooks import private
from gradblame.hooks.op_table import Args, Kwargs, Op, argument, targets_of, written_part
from gradblame.hooks.places import Place
from gradblame.model.finding import WriteCause
from gradblame.record.copies import Copies
from gradblame.record.logs import DataAlias, Logs
from gradblame.record.memory import Memory, Region, StepRecord, WriteRecord


class Target(Struct, frozen=True):
    """A tensor just before a call that may write to it."""

    tensor: torch.Tensor
    memory: Memory
    version: int
    cause: WriteCause
    unseen: str = ""
    """Why the write will count even if the version stays."""
    region: Region | None = None
    is_checked: bool = False
    """A graph may need it, and the graphs that exist are to be checked after the write."""
    earlier: torch.Tensor | None = None
    certain: bool = False
    """The call always writes. On a GPU, some `_foreach` kernels do not move the version
    (see the review of pytorch/pytorch#89591)."""


class Writes:
    """Notes a call's targets before it, and logs those that it wrote. See NOTE [Write log]."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self.copies = Copies(logs)
        self._counters = itertools.count(1)
        self._saw_frozen_norm = False

    def note_data(self, origin: torch.Tensor, alias: torch.Tensor) -> None:
        self._logs.saw_data = True
        known = self._logs.alias_of(origin)
        owner = known.origin if known else weakref.ref(origin)
        self._logs.aliases.set(alias, DataAlias(next(self._counters), owner))
        if memory := self._logs.memories.of(origin):
            memory.bypasses_versions = True

    def note_detach(self, origin: torch.Tensor, detached: torch.Tensor) -> None:
        if alias := self._logs.alias_of(origin):
            self._logs.aliases.set(detached, alias)

    def expect(self, op: Op, args: Args, kwargs: Kwargs) -> list[Target]:
        if op.name == "batch_norm":
            return self._expect_statistics(args, kwargs)
        if op.name == "data=":
            return self._expect_rebinding(*args)
        tensors, cause = targets_of(op, args, kwargs)
        fused = op.name.startswith("_fused") and op.in_place
        is_collective = cause == "collective"
        certain = op.name.startswith("_foreach") and op.in_place
        targets = []
        for tensor in tensors:
            if target := self.target(tensor, cause, fused):
                target = replace(target, certain=True) if certain else target
                wants_copy = (is_collective or target.region is not None) and not (
                    self._logs.phase.step_name or op.is_operator
                )
                part = written_part(op, tensor, args) if wants_copy else None
                targets.append(target if part is None else self._with_copy(target, part))
        return targets

    def target(self, tensor: torch.Tensor, cause: WriteCause, fused: bool = False) -> Target | None:
        logs, storage = self._logs, private.storage_of(tensor)
        if storage is None and cause != "step":
            logs.note_unfollowed(tensor)
        if storage is None or tensor.is_inference():
            return None
        memory, version = logs.memories.of_storage(storage), private.version_of(tensor)
        if fused:
            return Target(tensor, memory, version, "fused", "fused=True", Region.of(tensor))
        is_checked = memory.bypasses_versions or logs.phase.deep
        is_checked = is_checked and logs.may_be_saved(tensor, storage)
        region = Region.of(tensor) if is_checked and memory.bypasses_versions else None
        return Target(tensor, memory, version, cause, "", region, is_checked)

    def expect_broadcast(self, tensors: list[torch.Tensor]) -> list[Target]:
        """Return the targets with copies, since recent releases of torch restore the versions."""
        targets = [target for tensor in tensors if (target := self.target(tensor, "broadcast"))]
        for target in targets:
            target.memory.bypasses_versions = True
        return [self._with_copy(target, target.tensor) for target in targets]

    def _with_copy(self, target: Target, part: torch.Tensor) -> Target:
        region = Region.of(part)
        earlier = self.copies.of_bytes(part, region)
        return replace(target, region=region, is_checked=True, earlier=earlier)

    def _expect_statistics(self, args: Args, kwargs: Kwargs) -> list[Target]:
        """Return the running statistics that batch norm will update, if a pass in eval mode has
        saved them. Only such a pass reads them in backward."""
        first = 1 if "training" in kwargs and len(args) == 3 else 3  # F.batch_norm, or torch's
        training = argument(args, kwargs, 5, "training")
        if not (self._saw_frozen_norm if training else torch.is_grad_enabled()):
            return []
        self._saw_frozen_norm = True
        targets = []
        for statistic in args[first : first + 2]:
            target = None if statistic is None else self.target(statistic, "running-stats")
            if target and not training:
                target.memory.bypasses_versions = True
            elif target and target.memory.bypasses_versions:
                target = replace(target, unseen="running statistics")
                targets.append(self._with_copy(target, statistic))
        return targets

    def _expect_rebinding(self, tensor: torch.Tensor, value: object) -> list[Target]:
        target = self.target(tensor, "data")
        if target is None or not isinstance(value, torch.Tensor):
            return []
        same_memory = self._logs.memories.of(value) is target.memory
        if same_memory and Region.of(value) == Region.of(tensor):
            return []  # the second half of `p.data -= step`
        wants_copy = target.is_checked or not target.memory.bypasses_versions
        wants_copy = wants_copy and not self._logs.phase.step_name
        earlier = self.copies.of_values(tensor) if wants_copy else None
        return [replace(target, unseen=".data", region=None, earlier=earlier)]

    @staticmethod
    def landed(targets: Sequence[Target]) -> list[Target]:
        """Return the targets that the call did write to."""
        written = []
        for target in targets:
            if target.unseen or private.version_of(target.tensor) != target.version:
                written.append(target)
            elif target.cause == "collective":
                written.append(replace(target, unseen="a collective"))
            elif target.certain and target.tensor.numel():
                region = Region.of(target.tensor)
                written.append(replace(target, cause="kernel", unseen="its kernel", region=region))
        return written

    def log(
        self, targets: Sequence[Target], place: Place, time: int, made_nodes: bool = False
    ) -> None:
        logs = self._logs
        for target in targets:
            counter = logs.counter_of(target.tensor)
            cause = target.cause
            is_update = counter or cause == "data" or not torch.is_grad_enabled()  # not a closure's
            if logs.phase.step_name and cause != "fused" and is_update:
                cause = "step"
            write = WriteRecord(
                place,
                time,
                target.version,
                private.version_of(target.tensor),
                cause,
                target.unseen or (".data" if counter else ""),
                target.region,
                counter,
                function_time=logs.ops.function_time if place.in_function else -1,
                made_nodes=made_nodes,
                earlier=target.earlier,
            )
            memory = (
                self._move_rebindings(target, write) if target.cause == "data" else target.memory
            )
            memory.add(write)
            if target.is_checked or target.unseen:
                logs.check_existing_graphs()
                self.copies.keep(write, target.tensor)

    def log_broadcast(self, targets: list[Target]) -> None:
        place = self._logs.places.here("DistributedDataParallel's broadcast")
        self.log(self.landed(targets), place, self._logs.ops.add(place))

    def log_set(self, target: Target) -> None:
        """Log `set_` on both storages: views stay on the old one, but share the new version."""
        place = self._logs.places.here("set_")
        moved = self._logs.memories.of(target.tensor) or target.memory
        both = [
            replace(target, memory=m, region=None) for m in dict.fromkeys((target.memory, moved))
        ]
        self.log(self.landed(both), place, self._logs.ops.add(place))

    def log_step(
        self, parameters: list[torch.Tensor], versions: list[int], place: Place, time: int
    ) -> None:
        """Log a step by versions alone. See `can_log_by_versions`."""
        memories = self._logs.memories
        now = list(map(private.version_of, parameters))
        memories.postpone(StepRecord(place, time, memories.of_all(parameters), versions, now))
        if self._logs.phase.deep or self._logs.saw_data:
            self._logs.check_existing_graphs()

    def can_log_by_versions(self, parameters: list[torch.Tensor]) -> bool:
        """Not if one is a `.data` alias, or is a part of a storage that may have such an alias."""
        for parameter in parameters if self._logs.saw_data else ():
            storage = private.storage_of(parameter)
            is_part = storage is None or storage.nbytes() != parameter.nbytes
            if is_part or self._logs.alias_of(parameter):
                return False
        return True

    def _move_rebindings(self, target: Target, write: WriteRecord) -> Memory:
        """Return the new memory of `tensor.data = ...`, with the tensor's earlier rebindings."""
        write.rebound = id(target.tensor)
        memory = self._logs.memories.of(target.tensor) or target.memory
        memory.bypasses_versions = True
        moved = [earlier for earlier in target.memory.writes if earlier.rebound == write.rebound]
        memory.writes[:] = sorted({*memory.writes, *moved}, key=lambda record: record.time)
        return memory
