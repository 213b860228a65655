"""Counts the old graphs that are alive, under deep watching, and finds the line that keeps them.

Python cannot refer weakly to a node. So a node gets a token in its `metadata`, which dies with it.
"""

from __future__ import annotations

import sys
import weakref
from collections import deque
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from gradblame.caches import BoundedDict
from gradblame.hooks import private
from gradblame.hooks.frames import is_users
from gradblame.hooks.places import UNKNOWN, Place
from gradblame.hooks.private import Node
from gradblame.hooks.tensor_map import tensors_in
from gradblame.kinds.kept_graph import ENOUGH_GRAPHS, GraphsAlive, KeeperCause
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall, OpHandler
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs

_GRAPH, _OP = "gradblame graph", "gradblame op"
_MOST_LINES = 64
_MOST_NOTED_STEPS = 200
_MOST_SUSPECTS = 20_000


class _Token:
    """Lives as long as the nodes that hold it."""


class _PossibleKeeper(NamedTuple):
    """A line that made or stored a tensor with a graph."""

    token: weakref.ref[Any]
    sequence: int
    cause: KeeperCause
    place: Place


@dataclass(slots=True)
class _Line:
    """The graphs of one backward line, one for each step."""

    alive: weakref.WeakSet[_Token] = field(default_factory=weakref.WeakSet)
    period: int = -1
    newest: int = -1
    """The highest sequence number so far."""
    steps: int = 0
    rises: int = 0
    latest: int = 0
    most: int = 1
    most_at: int = 0
    cause: KeeperCause = ""
    keeper: Place = UNKNOWN


@dataclass(slots=True)
class _KeeperSearch:
    """Notes suspects until one more graph is kept, and sees a step later which are alive."""

    line: _Line
    suspects: deque[_PossibleKeeper]
    in_loss: set[int] = field(default_factory=set)
    is_noting: bool = True


class KeptGraphCollector(Collector):
    """A healthy program pays for one token at each step."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._lines: BoundedDict[Place, _Line] = BoundedDict(_MOST_LINES)
        self._search: _KeeperSearch | None = None
        self._steps_left = _MOST_NOTED_STEPS

    def inspect_graph(self, call: BackwardCall) -> None:
        if call.nested or not (self._logs.phase.deep and call.leaves and call.sequences):
            return
        if self._search and self._search.is_noting:
            self._search.in_loss.update(call.sequences)
        place, period = call.origin.place, self._leaves.use.period
        if (line := self._lines.get(place)) is None:
            line = self._lines[place] = _Line()
        if line.period != period:  # calls that add up to one step count as one
            line.period = period
            self._count(line, place)
            self._mark(call, line)

    def op_handler(self, name: str, made_nodes: bool, writes: bool) -> OpHandler | None:
        return self._note_computed if made_nodes and self._search else None

    def _note_computed(self, call: OpCall) -> None:
        if self._search and self._search.is_noting:
            self._note((call.result, *(one.tensor for one in call.written)), "computed", call.place)

    def leave_deep(self) -> None:
        self._stop_noting()
        self._search = None
        self._lines.clear()

    def _mark(self, call: BackwardCall, line: _Line) -> None:
        """Mark this step's first and last op. What is kept nearly always holds one of them."""
        if new := list(filter(line.newest.__lt__, call.sequences)):
            line.alive.add(token := _Token())
            line.newest = max(new)
            for sequence in (min(new), line.newest):
                call.ops[call.sequences.index(sequence)].metadata.setdefault(_GRAPH, token)

    def _count(self, line: _Line, place: Place) -> None:
        earlier, line.latest = line.latest, len(line.alive)
        line.steps += 1
        line.rises += line.latest > earlier
        if self._search and self._search.line is line:
            self._go_on(self._search, has_risen=line.latest > earlier)
        if line.latest > line.most:
            line.most, line.most_at = line.latest, line.steps
        if line.latest > max(earlier, 2) and not (line.cause or self._search):
            self._start_search(line)
        if line.most >= ENOUGH_GRAPHS:
            # A sum that starts again at each epoch rises at most steps, and sets no new record.
            is_growing = 2 * max(line.rises, line.most_at) > line.steps
            backward, keeper = map(self._logs.places.site, (place, line.keeper))
            self._logs.emit(GraphsAlive(backward, line.most, is_growing, line.cause, keeper))

    def _start_search(self, line: _Line) -> None:
        if self._steps_left:
            self._search = _KeeperSearch(line, deque(maxlen=_MOST_SUSPECTS))
            self._logs.op_handlers.clear()
            if sys.getprofile() is None and self._logs.ops.on_own_thread:
                sys.setprofile(self._on_call)

    def _go_on(self, search: _KeeperSearch, has_risen: bool) -> None:
        if search.is_noting:
            self._steps_left -= 1
            if has_risen or not self._steps_left:
                self._stop_noting()
        else:
            self._search = None
            # An op of the loss's own graph is the keeper only if nothing after it is.
            alive = [one for one in reversed(search.suspects) if one.token() is not None]
            alive.sort(key=lambda one: (one.cause != "stored", one.sequence in search.in_loss))
            if alive:
                search.line.cause, search.line.keeper = alive[0].cause, alive[0].place

    def _stop_noting(self) -> None:
        if self._search:
            self._search.is_noting = False
        if sys.getprofile() == self._on_call:
            sys.setprofile(None)

    @private.uncompiled
    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        """Hear of each `append`, which is no torch function."""
        if event == "c_return" and getattr(function, "__name__", "") in ("append", "extend"):
            self._logs.guard(self._note_appended, function.__self__, frame)

    def _note_appended(self, container: object, frame: FrameType) -> None:
        if (type(container) is list or type(container) is deque) and container and is_users(frame):
            item = container[-1]
            parts = tuple(item.values()) if type(item) is dict else (item,)
            self._note(parts, "stored", self._logs.places.here("append", frame))

    def _note(self, values: tuple[Any, ...], cause: KeeperCause, place: Place) -> None:
        for tensor in tensors_in(values):
            node: Node = private.grad_fn_of(tensor)
            if node is not None and self._search:
                # A stored tensor must stay alive itself. Its node may live on in a later graph.
                token = tensor if cause == "stored" else node.metadata.setdefault(_OP, _Token())
                suspect = _PossibleKeeper(
                    weakref.ref(token), private.sequence_of(node), cause, place
                )
                self._search.suspects.append(suspect)
