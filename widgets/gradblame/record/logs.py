"""Bundles the logs that the recorder's parts and the kinds' collectors share."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from msgspec import Struct

from gradblame.hooks import blind_spots, faults, private
from gradblame.hooks.phase import Phase
from gradblame.hooks.places import Place, Places
from gradblame.hooks.tensor_map import TensorMap
from gradblame.model.events import Event, Unwatched
from gradblame.record.memory import Memories
from gradblame.record.op_log import NOWHERE, OpLog, Origin
from gradblame.source.texts import SourceTexts

Value = TypeVar("Value")


class DataAlias(Struct, frozen=True, gc=False):
    """A tensor that `.data` returned: the same memory under a version counter of its own."""

    counter: int
    origin: weakref.ref[torch.Tensor]


class Logs:
    """One thread's logs, and the way to send an event to the rules."""

    def __init__(
        self,
        phase: Phase,
        texts: SourceTexts,
        emit: Callable[[Event], None],
    ) -> None:
        self.phase, self.emit = phase, emit
        self.places = Places(texts, self.note)
        self.ops = OpLog(self.places, self.note)
        self.memories = Memories()
        self._tensor_maps: list[TensorMap[Any]] = []
        self.aliases: TensorMap[DataAlias] = self.new_tensor_map()
        self.births: TensorMap[tuple[Place, int]] = self.new_tensor_map()
        """Where each Parameter was made and, under deep watching, each tensor without a node."""
        self.op_handlers: dict[tuple[str, bool, bool], list[Any]] = {}
        """The answers of `Collector.op_handler`."""
        self.saw_data = False
        """Whether the program has used `.data`."""
        self.saw_saved_hooks = False
        self.keeps_values = False
        """Whether a watch has asked for values and gradients."""
        self.keeps_callers = False
        """Whether every node of a snapshot has its callers. `fix` finds its places by them."""
        self.check_below = self.ops.end
        """A graph with a node below this sequence number has its saved tensors read before
        backward. See rule 4 of NOTE [Write log]."""
        self._claimed: tuple[int, str] | None = None  # the error itself would keep its graph alive

    @private.uncompiled
    def guard(self, work: Callable[..., Value], *args: Any) -> Value | None:
        """Call `work` so that no mode observes it and an error in it cannot reach the program."""
        try:
            with private.unobserved():
                return work(*args)
        except Exception as fault:
            faults.report(fault)
            return None

    def new_tensor_map(self, on_death: Callable[[Value], None] | None = None) -> TensorMap[Value]:
        """Return a map that is emptied when the watch ends."""
        self._tensor_maps.append(TensorMap(on_death))
        return self._tensor_maps[-1]

    def clear(self) -> None:
        self.memories.clear()
        for tensor_map in self._tensor_maps:
            tensor_map.clear()

    def note(self, text: str) -> None:
        """Add a note on what was not watched to the report."""
        self.emit(Unwatched(text))

    def note_unfollowed(self, tensor: torch.Tensor) -> None:
        if text := blind_spots.of_tensor(tensor):
            self.note(text)

    def is_claimed(self, error: BaseException) -> bool:
        return self._claimed == (id(error), str(error))

    def claim(self, error: BaseException | None) -> None:
        """Mark an error as reported, so that the hooks further up its way do not report it."""
        self._claimed = None if error is None else (id(error), str(error))

    @property
    def graphs_hold_objects(self) -> bool:
        """Whether a graph may keep tensors in Python, where torch does not count them."""
        ops = self.ops
        return self.saw_saved_hooks or ops.has_unseen_nodes or ops.end != private.next_sequence()

    def may_be_saved(self, tensor: torch.Tensor, storage: torch.UntypedStorage) -> bool:
        """Whether a graph may need the tensor's memory. See rule 7 of NOTE [Write log]."""
        if self.graphs_hold_objects:
            return True
        alias = self.aliases.get(tensor)
        origin = None if alias is None else private.referent(alias.origin)
        if origin is None or private.storage_of(origin) is not storage:
            return private.tensors_on(storage) > 1 or private.is_held_by_torch(tensor)
        is_held = private.is_held_by_torch(tensor) or private.is_held_by_torch(origin)
        return is_held or private.tensors_on(storage) > 2

    def check_existing_graphs(self) -> None:
        self.check_below = max(self.check_below, private.next_sequence())

    def maker_of(self, tensor: torch.Tensor) -> Origin:
        """Return where and when a tensor was made, or last written with a graph."""
        if (node := private.grad_fn_of(tensor)) is not None:
            return self.ops.origin_of(node)
        return Origin(*self.births.get(tensor) or NOWHERE)

    def alias_of(self, tensor: torch.Tensor) -> DataAlias | None:
        if not (aliases := self.aliases.by_id):
            return None
        return aliases.get(id(tensor)) or aliases.get(id(private.base_of(tensor)))

    def counter_of(self, tensor: torch.Tensor) -> int:
        """Return which version counter the tensor uses: 0 for its storage's own."""
        alias = self.alias_of(tensor)
        return alias.counter if alias else 0

    def owners_of(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """Return the tensor and those that a write to it changes: its base, its `.data`'s owner."""
        alias = self.alias_of(tensor)
        origin = private.referent(alias.origin) if alias else None
        related = [tensor, private.base_of(tensor), origin]
        related.append(None if origin is None else private.base_of(origin))
        return [owner for owner in related if owner is not None]
