"""Bundles the logs that the recorder's parts and the kinds' collectors share."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from gradblame.hooks import blind_spots, faults, private
from gradblame.hooks.phase import Phase
from gradblame.hooks.places import Places
from gradblame.hooks.tensor_map import TensorMap
from gradblame.model.events import Event, Unwatched
from gradblame.record.memory import Memories, Memory, WriteRecord
from gradblame.record.op_log import NOWHERE, OpLog, Origin
from gradblame.source.texts import SourceTexts

Value = TypeVar("Value")


class DataAlias(NamedTuple):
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
        self.births: TensorMap[Origin] = self.new_tensor_map()
        """Where each Parameter was made and, under deep watching, each tensor without a node."""
        self.saw_data = False
        """Whether the program has used `.data`."""
        self.keeps_values = False
        """Whether a watch has asked for values and gradients."""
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

    def add_write(self, memory: Memory, write: WriteRecord) -> None:
        memory.add(write)
        if self.phase.deep or write.unseen or memory.bypasses_versions:
            self.check_existing_graphs()

    def check_existing_graphs(self) -> None:
        self.check_below = max(self.check_below, private.next_sequence())

    def maker_of(self, tensor: torch.Tensor) -> Origin:
        """Return where and when a tensor was made, or last written with a graph."""
        node = private.grad_fn_of(tensor)
        return (self.births.get(tensor) or NOWHERE) if node is None else self.ops.origin_of(node)

    def alias_of(self, tensor: torch.Tensor) -> DataAlias | None:
        if not self.aliases.by_id:
            return None
        return self.aliases.get(tensor) or self.aliases.get(private.base_of(tensor))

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
