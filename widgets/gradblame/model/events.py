"""What the recorder tells the kinds' rules. No event is stored, and none holds a tensor.

A leaf is known by a key, which is a negative number that is never used twice.
"""

from __future__ import annotations

from typing import Literal, TypeVar

from msgspec import Struct

from gradblame.model.finding import WriteCause
from gradblame.model.graph import Graph, Tensor
from gradblame.model.site import Site

Evidence = TypeVar("Evidence")
Clearing = Literal["zero_grad", "emptied", "replaced"]
"""`replaced`: other values may have taken the gradient's place."""
Change = Literal[
    "given to an optimizer", "written", "read", "inspected", "summed", "gone",
    "frozen", "flagged", "dropped", "unasked",
]  # fmt: skip

REPEATED_WRITES = 2
"""A parameter into which the program writes other values this often is taken to be updated by
hand, like a moving average. Later writes send no event."""


class Event(Struct, frozen=True):
    """The base of every event. A kind's collector may define its own."""


class Snapshot(Struct, frozen=True, eq=False):
    """A graph, with the keys that match its nodes to leaves and to other snapshots."""

    graph: Graph
    keys: tuple[int, ...]
    """For each node, its leaf's key or else its sequence number."""
    causes: tuple[WriteCause, ...] = ()
    """The mechanism of each of `graph.writes`."""


class BackwardEnded(Event, frozen=True):
    """A call of the autograd engine has returned or raised."""

    site: Site | None
    time: int | None
    accumulates: bool = True
    """False for `torch.autograd.grad`."""
    nested: bool = False
    """It ran inside another backward call, as under a reentrant checkpoint."""
    deposits: tuple[int, ...] = ()
    """The leaves to whose `.grad` it added."""
    error: str = ""
    """PyTorch's message, if a kind recognises it and no nested call has reported it."""
    snapshot: Snapshot | None = None
    """Present for a fault, and under deep watching for a line's first call."""
    previous_time: int | None = None
    """When this line last ran."""
    loss: str = ""
    """The loss's name. It is looked up only where there is an error or evidence."""
    evidence: tuple[object, ...] = ()
    """What the kinds' collectors found out about this call."""
    passed_over: tuple[int, ...] = ()
    """The leaves of its graph that have no gradient after it."""
    is_hooked: bool = False
    """The program has code that runs during backward, and so may read a gradient there."""

    def evidence_of(self, wanted: type[Evidence]) -> Evidence | None:
        for item in self.evidence:
            if isinstance(item, wanted):
                return item
        return None


class Stepped(Event, frozen=True):
    """An optimizer, or a hand-written update, applied the gradients of some leaves."""

    stepper: int
    """Identifies the optimizer, or the line of the hand-written update."""
    site: Site | None
    applied: tuple[int, ...]
    without_gradient: tuple[int, ...] = ()
    counts: bool = True
    """False for one leaf's update by hand, and for a part of a step."""
    frozen: tuple[int, ...] = ()
    """Those of the optimizer's leaves that do not require grad."""


class GradientsCleared(Event, frozen=True):
    """What backward has added to these leaves' `.grad` is no longer there."""

    leaves: tuple[int, ...]
    how: Clearing
    site: Site | None = None
    """It is looked up only if a gradient that nothing has applied is lost."""


class LeavesChanged(Event, frozen=True):
    """Something else has happened to these leaves."""

    change: Change
    """`read` comes for the first read of any `.grad` after a backward call. `inspected` comes for
    the first read of each leaf's `.grad` by the user's own code. `summed` comes when the program
    computes a leaf that nothing has updated, plus or minus a value from its gradient."""
    leaves: tuple[int, ...]
    site: Site | None = None
    """The line that made the optimizer, if it was watched, or else that made the change."""


class ValuesChecked(Event, frozen=True):
    """Deep watching has looked at these leaves' gradients, or at the leaves after a step."""

    result: Literal["zero", "not zero", "unmoved", "moved", "stalled", "progressed"]
    """The last two compare the values at one backward call with those at an earlier one."""
    leaves: tuple[int, ...]
    site: Site | None = None
    """For `stalled`: the line that wrote to them last."""


class LeafNamed(Event, frozen=True):
    """The user's name for a leaf has been looked up."""

    key: int
    tensor: Tensor
    is_parameter: bool
    made: Site | None = None


class Unwatched(Event, frozen=True):
    """A part of the program could not be watched."""

    note: str
    is_own_fault: bool = False
    """gradblame failed, and no event follows."""
