"""Follows tensors that are saved under a checkpoint or another saved-tensor hook.

A node holds only what the hook returned, and PyTorch checks no version for it. So the program's
hooks are wrapped, to keep each tensor's metadata beside the packed value.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.utils import checkpoint

from gradblame.hooks import private
from gradblame.hooks.frames import stack
from gradblame.hooks.listener import SavedHook
from gradblame.hooks.places import Place
from gradblame.hooks.private import Node
from gradblame.hooks.tensor_map import tensors_in
from gradblame.record.logs import Logs
from gradblame.record.saved import Packed, Slot, TensorFacts


class Segment(NamedTuple):
    """One checkpointed call. It keeps its inputs outside the graph, where no walk finds them."""

    place: Place
    time: int
    inputs: list[TensorFacts]


class FailedCheckpoint(NamedTuple):
    """A checkpoint that could not recompute, and the node that asked it to."""

    segment: Segment
    node: Node


class SavedHooks:
    """Wraps the hooks. `on_unpack` holds the collectors' `after_unpack` methods."""

    def __init__(self, logs: Logs, on_unpack: list[Any]) -> None:
        self._logs, self._on_unpack = logs, on_unpack
        self.failed: FailedCheckpoint | None = None

    def wrap(self, pack: SavedHook, unpack: SavedHook) -> tuple[SavedHook, SavedHook]:
        logs = self._logs
        logs.saw_saved_hooks = True
        if logs.phase.backward_depth or isinstance(pack, torch.nn.Module):
            return pack, unpack  # a recomputation, or hooks that torch.compile inlines
        is_checkpoint = getattr(pack, "__module__", "") == checkpoint.__name__
        segment = self._segment() if is_checkpoint else None

        def recording_pack(tensor: torch.Tensor) -> Any:
            slot, time = logs.guard(self._slot_and_time, tensor) or (Slot("", "hidden"), 0)
            return Packed(pack(tensor), slot, time)

        def reporting_unpack(packed: Packed) -> Any:
            try:
                tensor = unpack(packed.content)
            except RuntimeError:
                if segment and logs.phase.backward_depth:
                    self.failed = FailedCheckpoint(segment, private.running_node())
                raise
            for after_unpack in self._on_unpack if logs.phase.backward_depth else ():
                logs.guard(after_unpack, packed, tensor, is_checkpoint)
            return tensor

        return recording_pack, reporting_unpack

    def _segment(self) -> Segment:
        calls = (frame for frame in stack() if private.is_checkpoint_call(frame.f_code))
        frame = next(calls, None)
        inputs = tensors_in(frame.f_locals.get("args", ()), depth=0) if frame else []
        place = self._logs.places.here("checkpoint")
        facts = [TensorFacts.of(tensor, self._logs) for tensor in inputs]
        return Segment(place, self._logs.ops.add(place), facts)

    def _slot_and_time(self, tensor: torch.Tensor) -> tuple[Slot, int]:
        self._logs.check_existing_graphs()
        facts = TensorFacts.of(tensor, self._logs)
        slot = Slot("", "hidden", facts, facts.version, facts.version, hooked=True)
        return slot, self._logs.ops.now
