"""Logs writes through NumPy, which PyTorch does not see.

While a graph may hold a tensor whose memory NumPy shares, a copy of its bytes is kept, and compared
at each backward call. To name the line that changed them, they are also compared after each line of
the user's code. That is slow, so it is done only for some time after a call has first shared
memory, and again after a harmful change whose line is unknown.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from gradblame.caches import BoundedDict
from gradblame.hooks import faults, private
from gradblame.hooks.frames import is_users, stack, user_frames
from gradblame.hooks.places import UNKNOWN, Place, Position
from gradblame.record.collector import OpCall
from gradblame.record.logs import Logs
from gradblame.record.memory import Memory, Region, WriteRecord

MOST_BYTES = 64 * 2**20
MOST_BUFFERS = 4096
MOST_TRACED_BYTES = 2**20
MOST_TRACED_BUFFERS = 8
MOST_TRACED_LINES = 4000
_COPIES_BETWEEN_SWEEPS = 256
_MOST_READERS = 64
_MOST_PLACES = 2000


@dataclass(slots=True, eq=False)
class _Buffer:
    """A copy of some bytes that a graph and a NumPy array share."""

    memory: Memory
    region: Region
    extent: tuple[int, int]
    content: bytes
    function_time: int
    """The latest call of a custom Function, which saves its tensors only after its own writes."""
    readers: set[int] | None = field(default_factory=set)
    """The sequence numbers of the ops that read it and have not been freed. None if unknown."""
    is_from_torch: bool = False
    """An array holds one of the tensors on its storage."""

    def is_needed(self) -> bool:
        storage = self.memory.storage()
        if storage is None or self.readers == set():
            return False
        return not self.is_from_torch or private.tensors_on(storage) > 1

    def read(self) -> bytes | None:
        storage = self.memory.storage()
        start, stop = self.extent
        if storage is None or storage.nbytes() < stop:
            return None
        return ctypes.string_at(storage.data_ptr() + start, stop - start)


class NumpyAliases:
    """Keeps a copy of the shared memory in graphs, and logs each difference as a write."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._buffers: dict[Memory, dict[tuple[int, int], _Buffer]] = {}
        self._bytes = self._count = self._copies = 0
        self._sharers: BoundedDict[Place, None] = BoundedDict(_MOST_PLACES)
        self._traced: list[_Buffer] = []
        self._lines_left = 0
        self._line: Position | None = None
        self._tracer = self._trace  # one object, so that it can be recognised
        self._outer: Callable[..., Any] | None = None
        """A trial's own trace function, to which every event is passed on."""

    def note_nodes(self, call: OpCall) -> None:
        """Note an op that made nodes, and so may have saved its operands."""
        for tensor in call.tensors:
            try:  # a storage is unresizable if something else has its memory, as NumPy may
                if tensor.untyped_storage().resizable():
                    continue
            except RuntimeError:
                continue
            storage, time = private.storage_of(tensor), self._logs.ops.now - 1
            buffer = None if storage is None else self._watch(tensor, storage, call.place, time)
            if buffer and buffer.readers is not None:
                buffer.readers.add(private.next_sequence() - 1)
                if type(call.result) is not torch.Tensor or len(buffer.readers) > _MOST_READERS:
                    buffer.readers = None

    def note_shared(self, call: OpCall) -> None:
        """Note a tensor that NumPy has just got."""
        tensor = call.operands[0]
        if (storage := private.storage_of(tensor)) is None:
            return
        # The array holds a tensor of its own.
        is_saved = private.tensors_on(storage) > 2 or private.is_held_by_torch(tensor)
        may_be_saved = is_saved or self._logs.graphs_hold_objects
        if may_be_saved and (buffer := self._watch(tensor, storage, call.place)):
            buffer.readers, buffer.is_from_torch = None, True

    def note_freed(self, sequences: list[int]) -> None:
        for buffer in self._all():
            if buffer.readers:
                buffer.readers.difference_update(sequences)

    def _watch(
        self,
        tensor: torch.Tensor,
        storage: torch.UntypedStorage,
        place: Place,
        op_time: int | None = None,
    ) -> _Buffer | None:
        """Have a copy of the present values. The op at `op_time` has read those, so a change that
        is noticed only now must not count as later than that op."""
        if not tensor.is_cpu:
            return None
        memory, region = self._logs.memories.of_storage(storage), Region.of(tensor)
        start, stop = extent = region.extent
        for (low, high), known in list(self._buffers.get(memory, {}).items()):
            if low < stop and start < high:
                self._check(known, lambda: UNKNOWN, op_time)
        buffer = self._buffers.get(memory, {}).get(extent) or self._copy(memory, region)
        if place not in self._sharers:
            self._sharers[place] = None
            self.trace_again()
        if buffer is not None:
            buffer.function_time = self._logs.ops.function_time
            self._start_tracing(buffer)
        return buffer

    def _copy(self, memory: Memory, region: Region) -> _Buffer | None:
        start, stop = extent = region.extent
        self._copies += 1
        if not self._copies % _COPIES_BETWEEN_SWEEPS or self._bytes + stop - start > MOST_BYTES:
            self._sweep()
        if self._bytes + stop - start > MOST_BYTES or self._count >= MOST_BUFFERS:
            self._logs.note(
                "Tensors share more memory with an array or a mapped file than can be copied. "
                "A write to it that does not go through PyTorch may be missed."
            )
            return None
        buffer = _Buffer(memory, region, extent, b"", -1)
        if not (content := buffer.read()):
            return None
        buffer.content = content
        self._buffers.setdefault(memory, {})[extent] = buffer
        self._bytes, self._count = self._bytes + len(content), self._count + 1
        return buffer

    def accept(self, memory: Memory) -> None:
        """Take a new copy after PyTorch has written here: that write has its own record."""
        for buffer in self._buffers[memory].values() if memory in self._buffers else ():
            buffer.content = buffer.read() or buffer.content

    def check_all(self) -> None:
        """Log whatever changed while no line was being traced."""
        self._sweep()
        for buffer in self._all():
            self._check(buffer, lambda: UNKNOWN)

    def trace_again(self) -> None:
        self._lines_left = MOST_TRACED_LINES

    def close(self) -> None:
        self.stop_tracing()
        self._buffers.clear()
        self._sharers.clear()
        self._bytes = self._count = 0

    def _all(self) -> list[_Buffer]:
        return [buffer for buffers in self._buffers.values() for buffer in buffers.values()]

    def _sweep(self) -> None:
        for buffer in self._all():
            if not buffer.is_needed():
                self._forget(buffer)

    def _check(self, buffer: _Buffer, place: Callable[[], Place], time: int | None = None) -> None:
        content = buffer.read()
        if content == buffer.content:
            return
        self._forget(buffer)  # the next operation on it takes a new copy
        if content is not None:
            with private.unobserved():
                earlier = torch.frombuffer(bytearray(buffer.content), dtype=torch.uint8)
            at = place()
            time = self._logs.ops.add(at) if time is None else time
            write = WriteRecord(at, time, 0, 0, "numpy", "NumPy", buffer.region, earlier=earlier)
            write.function_time = buffer.function_time if at.in_function else -1
            buffer.memory.add(write)
            self._logs.check_existing_graphs()

    def _forget(self, buffer: _Buffer) -> None:
        siblings = self._buffers.get(buffer.memory, {})
        if siblings.pop(buffer.extent, None):
            self._bytes, self._count = self._bytes - len(buffer.content), self._count - 1
        if not siblings:
            self._buffers.pop(buffer.memory, None)
        if buffer in self._traced:
            self._traced.remove(buffer)

    def _start_tracing(self, buffer: _Buffer) -> None:
        if self._lines_left <= 0 or buffer in self._traced:
            return
        current = sys.gettrace()
        is_ours = str(getattr(current, "__module__", "")).startswith("gradblame.")
        taken = current is not None and not is_ours  # by a debugger, or by coverage
        if taken or len(buffer.content) > MOST_TRACED_BYTES:
            return
        self._traced.append(buffer)
        while (
            len(self._traced) > MOST_TRACED_BUFFERS
            or sum(len(traced.content) for traced in self._traced) > MOST_TRACED_BYTES
        ):
            del self._traced[0]
        if current is not self._tracer:
            self._outer, frames = current, user_frames()
            self._line = _line_of(frames[0]) if frames else None
            for frame in frames:
                frame.f_trace = self._tracer
            sys.settrace(self._tracer)

    def stop_tracing(self) -> None:
        self._traced.clear()
        if sys.gettrace() is self._tracer:
            sys.settrace(self._outer)
            for frame in user_frames():
                frame.f_trace = self._outer_for(frame)

    def _outer_for(self, frame: FrameType) -> Any:
        return self._outer and self._outer(frame, "call", None)

    def _trace(self, frame: FrameType, event: str, arg: Any) -> Any:
        if not is_users(frame):
            return self._outer_for(frame)
        try:
            if event != "call" and (outer := self._outer_for(frame)):
                outer(frame, event, arg)
            for buffer in tuple(self._traced):
                self._check(buffer, lambda: self._place_of_last_line(frame, event))
            callers = (one for one in stack(frame) if one is not frame and is_users(one))
            running = next(callers, None) if event == "return" else frame
            self._line = running and _line_of(running)
            self._lines_left -= 1
            if not self._traced or self._lines_left <= 0:
                self.stop_tracing()
                return None
        except Exception as fault:
            faults.report(fault)
        return self._tracer

    def _place_of_last_line(self, frame: FrameType, event: str) -> Place:
        if self._line is None:
            return UNKNOWN
        running = frame.f_back if event == "call" else frame
        here = self._logs.places.here("", frame=running)
        place = Place("a write through NumPy", (self._line, *here.frames[1:]))
        place.in_function = here.in_function
        return place


def _line_of(frame: FrameType) -> Position:
    return frame.f_code, -(frame.f_lineno or frame.f_code.co_firstlineno)
