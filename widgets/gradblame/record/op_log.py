"""Logs what ran, so that a graph node can find its line by its sequence number.

NOTE [Time]
1. A time is an index into this log. It orders the ops, writes, backward calls and steps of one
   thread, and means nothing else. Code that ran unwatched has the time None.
2. Each entry stores autograd's next sequence number at its end. A node was made by the first entry
   whose end is above the node's number, so the graph itself needs no mark.
3. Nodes that were made out of sight get an entry of their own before the next one is added. It has
   the line of a custom Function if one is running, and is unknown otherwise.
4. Each thread numbers its own nodes. A number that another thread may have used has no time. Nodes
   that are made during backward, where an accelerator uses its own thread, get their time as a tag
   in `node.metadata`.
5. When the oldest entries are dropped, the times of the others stay the same.
"""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from threading import get_ident
from typing import NamedTuple

from msgspec import Struct

from gradblame.hooks import blind_spots, private
from gradblame.hooks.custom_functions import function_of, running_functions
from gradblame.hooks.places import UNKNOWN, Place, Places
from gradblame.hooks.private import Node, next_sequence

MOST_OPERATIONS = 200_000
MOST_BACKWARDS = 2_000
MOST_FREED_NODES = 400_000
_TAG = "gradblame"


class Origin(NamedTuple):
    """Where and when something ran."""

    place: Place
    time: int | None


NOWHERE = Origin(UNKNOWN, None)


class Freeing(Struct, frozen=True, gc=False):
    """A backward call that did not retain its graph."""

    place: Place
    time: int
    sequences: array[int]


class OpLog:
    """The places of one thread's calls in order, and which backward calls freed which nodes."""

    def __init__(self, places: Places, note: Callable[[str], None]) -> None:
        self._locator = places
        self.thread = get_ident()
        self.end = next_sequence()
        """Nodes below this sequence number are accounted for."""
        self.now = 0
        """The time of the next entry."""
        self.foreign_end = 0
        """A node with a number below this one may be another thread's."""
        self.has_unseen_nodes = False
        """Whether any node was made out of sight, as that of a custom Function is."""
        self.function_time = -1
        self.function_place = UNKNOWN
        """The latest call of a custom Function."""
        self._note = note
        self._start = self.end
        self._dropped = 0
        self._ends = array("Q")
        self._places: list[Place] = []
        self._tagged = False
        self._freeings: deque[Freeing] = deque()
        self._freed_nodes = 0

    @property
    def on_own_thread(self) -> bool:
        return get_ident() == self.thread

    def add(self, place: Place, before: int | None = None) -> int:
        """Log a call and return its time. `before` is the next sequence number at its start."""
        after = next_sequence()
        self.add_nodes(place, after if before is None else before, after)
        return self.now - 1

    def add_nodes(self, place: Place, before: int, after: int) -> None:
        if get_ident() == self.thread:
            if before > self.end:
                self.catch_up(before)
            self.end = after
        self._append(place)

    def catch_up(self, sequence: int) -> None:
        """Log the nodes below `sequence` that were made out of sight. See rule 3."""
        if sequence <= self.end or get_ident() != self.thread:
            return
        forwards, self.has_unseen_nodes = running_functions(), True
        if not forwards or sequence - 1 > self.end:
            self.end = sequence - 1 if forwards else sequence
            self._append(UNKNOWN)
        if forwards:
            self.end = sequence
            name = function_of(forwards[0].f_code)
            if name == "CompiledFunction":
                name = "torch.compile"
            place = self._locator.here(name, forwards[0].f_back)
            self._append(place)
            if len(forwards) == 1:
                self.function_time, self.function_place = self.now - 1, place

    def _append(self, place: Place) -> None:
        self._ends.append(self.end)
        self._places.append(place)
        self.now += 1
        if len(self._places) > 2 * MOST_OPERATIONS:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        self._start = self._ends[MOST_OPERATIONS - 1]
        del self._ends[:MOST_OPERATIONS], self._places[:MOST_OPERATIONS]
        self._dropped += MOST_OPERATIONS

    def tag(self, nodes: Iterable[Node], origin: Origin) -> None:
        """Give an origin to nodes made during backward, unless they have one. See rule 4."""
        self._tagged = True
        for node in nodes:
            node.metadata.setdefault(_TAG, (id(self), origin))

    def add_foreign_nodes(self, end: int) -> None:
        """Note that another thread has used the sequence numbers below `end`."""
        if not self.foreign_end:
            self._note(blind_spots.THREAD_GRAPH)
        self.foreign_end = max(self.foreign_end, end)

    def origin_of(self, node: Node) -> Origin:
        if self._tagged and (tag := node.metadata.get(_TAG)):
            return tag[1] if tag[0] == id(self) else NOWHERE
        sequence = private.sequence_of(node)
        if sequence < self._start and self._dropped:
            self._note(
                f"Only the last {MOST_OPERATIONS:,} operations or so are remembered, so the lines "
                "that made the oldest nodes are unknown."
            )
        if self._start <= sequence < self.foreign_end:
            self._note(blind_spots.THREAD_GRAPH)
        if not max(self._start, self.foreign_end) <= sequence < self.end:
            return NOWHERE
        index = bisect_right(self._ends, sequence)
        return Origin(self._places[index], self._dropped + index)

    def continues(self, origin: Origin, depth: int, later: Origin) -> bool:
        """Whether `later` ran in the same run of the statement `depth` frames above `origin`."""
        if origin.time is None or later.time is None or later.time == origin.time:
            return later.time == origin.time
        statement = origin.place.frames[depth:]
        between = range(max(origin.time + 1, self._dropped), later.time + 1)
        places = (self._places[time - self._dropped] for time in between)
        return all(
            place is not origin.place and place.frames[-len(statement) :] == statement
            for place in places
        )

    def latest_pass(self) -> Iterator[Place]:
        """Yield the places between the last two backward calls, latest first."""
        calls = 0
        for place in reversed(self._places):
            calls += place.call == "backward"
            if calls > 1:
                return
            if calls:
                yield place

    def predates(self, node: Node) -> bool:
        """Whether the node is older than every logged write."""
        return not self._dropped and self.foreign_end <= private.sequence_of(node) < self._start

    def add_freeing(self, place: Place, time: int, sequences: Iterable[int]) -> None:
        self._freeings.append(Freeing(place, time, array("Q", sequences)))
        self._freed_nodes += len(self._freeings[-1].sequences)
        while len(self._freeings) > MOST_BACKWARDS or (
            self._freed_nodes > MOST_FREED_NODES and len(self._freeings) > 2
        ):
            self._freed_nodes -= len(self._freeings.popleft().sequences)

    def freeings_of(self, sequences: set[int]) -> dict[int, Freeing]:
        """Return, for each of these nodes, the first call that ran it without retaining."""
        found: dict[int, Freeing] = {}
        for freeing in reversed(self._freeings):
            found.update(dict.fromkeys(sequences.intersection(freeing.sequences), freeing))
        return found
