"""Logs which lines of the user's code run: each line's first run, and its first after the fault."""

from __future__ import annotations

import linecache
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import CodeType, FrameType
from typing import Any

from msgspec import json

from gradblame.hooks import faults
from gradblame.hooks.frames import is_users, stack
from gradblame.source import stand_ins
from gradblame.source.owners import OWNERS, Owner
from gradblame.source.syntax import Syntax
from gradblame.trial.line_sets import LineLog, LineRun

_MONITORING: Any = getattr(sys, "monitoring", None)
"""From Python 3.12 on. It reports a line once, where `sys.settrace` slows every line down."""
_TOOL = 4  # one that PEP 669 reserves for nobody


class _File:
    """One file or cell of the user's, and its lines that need no further report."""

    def __init__(self, filename: str) -> None:
        self.name = code_file_of(filename)
        self.seen: set[int] = set()
        self.inline = _syntax_of(filename).inline_bodies
        self._offsets: dict[int, tuple[CodeType, dict[int, int]]] = {}

    def inline_offsets(self, code: CodeType) -> dict[int, int]:
        """Map the instructions of bodies that share a line with their header to those lines."""
        if id(code) not in self._offsets:  # hashing a code object is slow
            offsets = {
                2 * index: line
                for index, (line, _, column, _) in enumerate(code.co_positions())
                if line is not None and line in self.inline and (column or 0) >= self.inline[line]
            }
            self._offsets[id(code)] = code, offsets
        return self._offsets[id(code)][1]


class LineTracer:
    """Fills a `LineLog`. Get the process's one tracer from `tracer()`."""

    def __init__(self) -> None:
        self.log = LineLog()
        self._files: dict[str, _File | None] = {}
        self._calls, self._past_fault, self._tracing = 0, False, False
        self._paused = self._has_news = False
        self._pid, self._pipe, self._unread = 0, (-1, -1), b""

    def start(self) -> None:
        if self._tracing:
            return
        self._tracing = True
        if _MONITORING:
            events = _MONITORING.events
            _MONITORING.use_tool_id(_TOOL, "gradblame")
            _MONITORING.register_callback(_TOOL, events.LINE, self._monitor_line)
            _MONITORING.register_callback(_TOOL, events.INSTRUCTION, self._monitor_instruction)
            _MONITORING.set_events(_TOOL, events.LINE)
        else:
            threading.settrace(self._trace_call)
            sys.settrace(self._trace_call)

    def pause(self) -> None:
        """Save the cost of `sys.settrace` until `resume` is called."""
        if not _MONITORING and threading.current_thread() is threading.main_thread():
            self._paused = True
            sys.settrace(None)

    def resume(self) -> None:
        """The lines that are running count as run."""
        if self._paused and threading.current_thread() is threading.main_thread():
            self._paused = False
            for frame in stack():
                if file := self._file(frame.f_code.co_filename):
                    frame.f_trace = self._trace_frame
                    if frame.f_lineno not in file.seen:
                        self._ran(file, frame.f_lineno, frame)
            sys.settrace(self._trace_call)

    def follow_forks(self) -> None:
        """From now on, count the lines that run in a fork, such as a DataLoader's worker."""
        if hasattr(os, "fork"):
            self._pid, self._pipe = os.getpid(), os.pipe()
            for end in self._pipe:
                os.set_blocking(end, False)

    def before_backward(self) -> None:
        self._read_forks()
        self.log.loops = _running_loops(sys._getframe(1))
        self.note_training()

    def note_training(self) -> None:
        """Note that the user's running line calls backward, or steps or clears an optimizer."""
        if (frame := next(filter(is_users, stack()), None)) and (
            file := self._file(frame.f_code.co_filename)
        ):
            run = self.log.files.get(file.name, {}).get(frame.f_lineno)
            if run and not run.trains:
                run.trains = self._has_news = True

    def after_backward(self, calls: int, past_fault: bool) -> None:
        self._calls = calls
        if past_fault and not self._past_fault:
            self._past_fault = True
            for file in filter(None, self._files.values()):
                file.seen.clear()
            if _MONITORING:
                _MONITORING.restart_events()

    def interrupts_training(self, error: BaseException) -> bool:
        """Return whether the error has ended a loop that held the latest backward call."""
        innermost_first = reversed(list(traceback.walk_tb(error.__traceback__)))
        return bool(self.log.loops & _loops_at(innermost_first))

    def news(self, finished: bool) -> LineLog:
        """Return the log, without its files if they are as at the last call."""
        self._read_forks()
        changed, self._has_news = list(self.log.files.items()) if self._has_news else [], False
        files = {name: dict(lines) for name, lines in changed}
        opened = frozenset(ascii(name)[1:-1] for name in stand_ins.opened)
        return LineLog(files, frozenset() if finished else self.log.loops, opened)

    def _file(self, filename: str) -> _File | None:
        if filename not in self._files:
            self._files[filename] = _File(filename) if OWNERS[filename] is Owner.USER else None
        return self._files[filename]

    def _ran(self, file: _File, line: int, frame: FrameType) -> None:
        file.seen.add(line)
        if self._pid in (0, os.getpid()):
            faults.contain(lambda: self._note(file.name, line, _running_loops(frame)))
        else:
            with suppress(OSError):  # if the pipe is full, the line counts as not run
                os.write(self._pipe[1], json.encode((file.name, line)) + b"\n")

    def _note(self, name: str, line: int, loops: frozenset[int]) -> None:
        lines, self._has_news = self.log.files.setdefault(name, {}), True
        run = lines.setdefault(line, LineRun(self._calls, None, loops))
        if self._past_fault and run.after_fault is None:
            run.after_fault = self._calls

    def _read_forks(self) -> None:
        with suppress(OSError):
            *messages, self._unread = (self._unread + os.read(self._pipe[0], 2**16)).split(b"\n")
            for name, line in map(json.decode, messages):
                self._note(name, line, frozenset())

    def _monitor_line(self, code: CodeType, line: int) -> Any:
        if file := self._file(code.co_filename):
            self._ran(file, line, sys._getframe(1))
            if line in file.inline:
                _MONITORING.set_local_events(_TOOL, code, _MONITORING.events.INSTRUCTION)
        return _MONITORING.DISABLE

    def _monitor_instruction(self, code: CodeType, offset: int) -> Any:
        file = self._file(code.co_filename)
        if file and (line := file.inline_offsets(code).get(offset)):
            self._ran(file, -line, sys._getframe(1))
        return _MONITORING.DISABLE

    def _trace_call(self, frame: FrameType, _event: str, _arg: Any) -> Callable[..., Any] | None:
        try:
            file = self._files[frame.f_code.co_filename]  # this runs at every call in the process
        except KeyError:
            file = self._file(frame.f_code.co_filename)
        return self._trace_frame if file else None

    def _trace_frame(self, frame: FrameType, event: str, _arg: Any) -> Callable[..., Any] | None:
        file, line = self._files[frame.f_code.co_filename], frame.f_lineno
        if file and event == "line":
            if line not in file.seen:
                self._ran(file, line, frame)
            if file.inline:
                frame.f_trace_opcodes = line in file.inline and -line not in file.seen
        elif file and event == "opcode" and frame.f_lasti in file.inline_offsets(frame.f_code):
            self._ran(file, -line, frame)
            frame.f_trace_opcodes = False
        return self._trace_frame


@cache
def tracer() -> LineTracer:
    return LineTracer()


@contextmanager
def untraced() -> Iterator[None]:
    """For a block that runs no code of the user's. `sys.settrace` would double its time."""
    tracing = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracing)


def code_file_of(filename: str) -> str:
    """Return the name under which a `LineLog` lists a code object's file."""
    return filename if filename.startswith("<") else os.path.realpath(filename)


def _running_loops(innermost: FrameType) -> frozenset[int]:
    return _loops_at((frame, frame.f_lineno) for frame in stack(innermost))


def _loops_at(places: Iterable[tuple[FrameType, int]]) -> frozenset[int]:
    """Identify the loops in which the program is, also a library's, such as a trainer's."""
    frames = [one for one in places if OWNERS[one[0].f_code.co_filename] != Owner.RUNTIME]
    while frames and not is_users(frames[-1][0]):  # IPython's loop over statements is not one
        frames.pop()
    return frozenset(
        hash((frame.f_code.co_filename, first))
        for frame, line in frames
        for first, last in _syntax_of(frame.f_code.co_filename).loop_bodies
        if frame.f_code.co_firstlineno <= first <= (line or 0) <= last
    )


@cache
def _syntax_of(filename: str) -> Syntax:
    return Syntax("".join(linecache.getlines(filename)))
