"""Keeps the writes to each storage. A tensor shares its storage with its views and aliases.

NOTE [Write log]
1. Writes are kept by storage, oldest first, and are forgotten when the storage is freed.
2. A write's versions are those of one counter. Counter 0 is the one that the tensor and its views
   share. Each `.data` alias has a counter of its own, which no version check reads.
3. `unseen` is set for a write that leaves the checked version unchanged. Only such a write, or one
   to a tensor that a hook saved, can make a gradient wrong without an error.
4. A write that may have passed the version check marks the graphs that exist by then. Backward
   reads the saved tensors of marked graphs only, so a healthy step is fast.
5. An ordinary optimizer step is logged late, in a batch. `Memory.writes` brings the log up to date
   before it returns it.
6. A long log is shortened by joining runs of writes from one line, and then by dropping the oldest.
   A dropped write makes a line unknown, and never wrong.
7. A write to memory that no graph needs takes no copy and marks no graph. torch's reference counts
   tell that. They miss what a custom Function, a checkpoint or a saved-tensor hook keeps in Python,
   so once the program has used one of those, all memory counts as needed.
"""

from __future__ import annotations

import weakref
from functools import partial
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec import Struct
from msgspec.structs import replace
from numpy.lib.stride_tricks import as_strided

from gradblame.hooks import private
from gradblame.hooks.places import Place
from gradblame.model.finding import WriteCause

MOST_WRITES = 64
_STEPS_IN_A_BATCH = 32
_MOST_WORK: Any = 10_000  # NumPy's annotations allow only "none" and "any amount"
_ANCHOR = np.zeros(1, np.uint8)


class Region(NamedTuple):
    """The part of a storage that a tensor covers, counted in elements of `item` bytes."""

    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    item: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Region:
        offset = int(tensor.storage_offset())
        return cls(offset, private.shape_of(tensor), tensor.stride(), tensor.element_size())

    @property
    def extent(self) -> tuple[int, int]:
        """The offsets of the first byte and of the one after the last."""
        last = sum(map(mul, self.shape, self.stride)) - sum(self.stride)
        length = 0 if 0 in self.shape else last + 1
        return self.offset * self.item, (self.offset + length) * self.item

    def overlaps(self, other: Region) -> bool:
        (start, stop), (other_start, other_stop) = self.extent, other.extent
        if max(start, other_start) >= min(stop, other_stop):
            return False
        try:
            return self == other or np.shares_memory(
                self._as_array(), other._as_array(), _MOST_WORK
            )
        except np.exceptions.TooHardError:
            return True

    def _as_array(self) -> np.ndarray:
        """Return an array with this layout, for NumPy to compare. Its memory must not be read."""
        start = as_strided(_ANCHOR, (2,), (self.offset * self.item,))[1:]
        strides = (*(step * self.item for step in self.stride), 1)
        return as_strided(start, (*self.shape, self.item), strides)


class WriteRecord(Struct, eq=False):
    """One write to a storage, or `count` writes from one place."""

    place: Place
    time: int
    version_before: int
    version_after: int
    cause: WriteCause
    unseen: str = ""
    """Why autograd's version counter missed it."""
    region: Region | None = None
    """None for the whole storage."""
    counter: int = 0
    """Which version counter the versions belong to. See rule 2."""
    count: int = 1
    last_time: int = 0
    function_time: int = -1
    """The call of the custom Function whose forward wrote it."""
    made_nodes: bool = False
    rebound: int | None = None
    """The id of the one tensor that `tensor.data = ...` pointed at this storage."""
    earlier: torch.Tensor | None = None
    """A short-lived copy of what was there: the extent's bytes, or the rebound tensor's values."""
    changed: torch.Tensor | None = None
    """Whether the write altered that copy's bytes. A tensor, so that nothing waits for a device."""

    def follows(self, time: int | None) -> bool:
        return time is None or max(self.time, self.last_time) > time

    def touches(self, region: Region | None) -> bool:
        return self.region is None or region is None or self.region.overlaps(region)


class Memory:
    """One storage's writes."""

    __slots__ = ("_memories", "_storage", "_writes", "bypasses_versions")

    def __init__(self, storage: weakref.ref[torch.UntypedStorage], memories: Memories) -> None:
        self._storage, self._memories = storage, memories
        self._writes: list[WriteRecord] = []
        self.bypasses_versions = False
        """A write here may pass the version check, so its region and old bytes are kept."""

    def storage(self) -> torch.UntypedStorage | None:
        return private.referent(self._storage)

    @property
    def writes(self) -> list[WriteRecord]:
        self._memories.catch_up()
        return self._writes

    def add(self, write: WriteRecord) -> None:
        self._memories.catch_up()
        self.append(write)

    def append(self, write: WriteRecord) -> None:
        """Add a write that is known to come before any postponed step."""
        writes = self._writes
        last = writes[-1] if writes else None
        same_counter = last and last.counter == write.counter and not write.unseen
        if last and same_counter and last.version_after > write.version_before:
            last.version_after = last.version_before  # the program has set the counter back
        writes.append(write)
        if len(writes) > MOST_WRITES:
            half = MOST_WRITES // 2
            writes[:half] = merge_runs(writes[:half])[-half // 2 :]

    def write_from(self, version: int, counter: int, after: int | None) -> WriteRecord | None:
        """Return the write that moved a counter on from `version`."""
        for write in self.writes:
            moved = write.version_before <= version < write.version_after
            # The saving call itself can be the writer, as with `x.mul_(x)`.
            if moved and write.counter == counter and (write.follows(after) or write.time == after):
                return write
        return None


def merge_runs(writes: list[WriteRecord], apart: frozenset[int] = frozenset()) -> list[WriteRecord]:
    """Join unbroken runs of writes from one place. A write whose id is in `apart` starts a run."""
    runs: list[WriteRecord] = []
    for write in writes:
        run = runs[-1] if runs and id(write) not in apart else None
        if (
            run is not None
            and (run.place, run.unseen, run.region) == (write.place, write.unseen, write.region)
            and (run.unseen or run.version_after == write.version_before)
        ):
            run.version_after, run.count = write.version_after, run.count + write.count
            run.last_time = max(write.time, write.last_time)
        else:
            runs.append(replace(write, earlier=None, changed=None))
    return runs


class StepRecord(Struct, frozen=True):
    """An optimizer step that is not yet in its parameters' logs. See rule 5."""

    place: Place
    time: int
    memories: list[Memory | None]
    before: list[int]
    after: list[int]


class Memories:
    """Finds each storage's Memory. It forgets a freed storage, whose address will be reused."""

    def __init__(self) -> None:
        self._by_key: dict[int, Memory] = {}
        self._postponed: list[StepRecord] = []

    def postpone(self, step: StepRecord) -> None:
        """Log a step later. A healthy run never reads these writes, and a batch is much faster."""
        self._postponed.append(step)
        if len(self._postponed) >= _STEPS_IN_A_BATCH:
            self.catch_up()

    def catch_up(self) -> None:
        if not self._postponed:
            return
        steps, self._postponed = self._postponed, []
        for step in steps:
            for memory, before, after in zip(step.memories, step.before, step.after, strict=True):
                if memory is not None and before != after:
                    memory.append(WriteRecord(step.place, step.time, before, after, "step"))

    def of_all(self, tensors: list[torch.Tensor]) -> list[Memory | None]:
        try:
            storages = map(torch.Tensor.untyped_storage, tensors)
            return [self._by_key[key] for key in map(private.storage_key, storages)]
        except (KeyError, RuntimeError):
            return list(map(self.of, tensors))

    def find(self, storage: torch.UntypedStorage | None) -> Memory | None:
        return None if storage is None else self._by_key.get(private.storage_key(storage))

    def of(self, tensor: torch.Tensor) -> Memory | None:
        storage = private.storage_of(tensor)
        return None if storage is None else self.of_storage(storage)

    def of_storage(self, storage: torch.UntypedStorage) -> Memory:
        key, table = private.storage_key(storage), self._by_key
        if key not in table:
            table[key] = Memory(weakref.ref(storage, partial(table.pop, key)), self)
        return table[key]

    def clear(self) -> None:
        self._by_key.clear()
        self._postponed.clear()
