"""What the recorder tells the diagnosis. None of it is stored, and none of it holds a tensor.

A leaf is known by a key, which is a negative number that is never used twice.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from gradblame.model.graph import Graph, Tensor, Write
from gradblame.model.site import Site


class Snapshot(Struct, frozen=True, eq=False):
    """A graph, with what it takes to match its nodes to leaves and to other snapshots."""

    graph: Graph
    keys: tuple[int, ...]
    """For each node, its leaf's key or else its sequence number."""
    causes: tuple[str, ...] = ()
    """For each write, its `Finding.cause`."""
    overriders: tuple[str, ...] = ()
    """The tensor subclasses whose own code may run, unseen, inside a call."""


class Cut(Struct, frozen=True, eq=False):
    """A statement that took a value out of the graph."""

    cause: str
    op: str
    site: Site | None
    first_op: Site | None
    """Where `site` switched grad off: the first operation that went unrecorded."""
    leaves: frozenset[int]
    """The leaves that the value depended on."""
    time: int
    upstream: Snapshot | None
    """The graph that ended here."""
    holders: frozenset[int] = frozenset()
    """The parameters into which the statement copied the value."""


class DeadTerm(Struct, frozen=True):
    """A term of the loss that is a constant because of these cuts."""

    cuts: tuple[Cut, ...]
    added: Site | None


class BackwardEnded(Struct, frozen=True):
    site: Site | None
    time: int | None
    accumulates: bool = True
    """False for `torch.autograd.grad`."""
    nested: bool = False
    """Run from inside another backward call, as a reentrant checkpoint does."""
    deposits: tuple[int, ...] = ()
    error: str = ""
    snapshot: Snapshot | None = None
    """Present for a fault, and under deep watching for a line's first call."""
    previous_time: int | None = None
    """When this line last ran."""
    loss: str = ""
    loss_is_leaf: bool = False
    cuts: tuple[Cut, ...] | None = None
    """The cuts whose values reached the loss. None where cuts are not traced."""
    dead_terms: tuple[DeadTerm, ...] = ()
    old_graph: Site | None = None
    """As in `Diagnosis`."""


class WriteRefused(Struct, frozen=True):
    error: str
    write: Write | None
    """None where PyTorch complained later, about a write that nobody saw."""
    cause: str
    target: Tensor | None
    site: Site | None
    """Where PyTorch raised."""
    snapshot: Snapshot | None
    node: int | None = None
    """The target's, or its base's."""
    is_parameter: bool = False
    value_requires_grad: bool = False


class Stepped(Struct, frozen=True):
    """An optimizer, or a hand-written update, applied the gradients of some leaves."""

    stepper: int
    site: Site | None
    applied: tuple[int, ...]
    without_gradient: tuple[int, ...] = ()
    counts: bool = True
    """False for one leaf's update by hand, and for a part of a step."""


class LeavesChanged(Struct, frozen=True):
    """`zero_grad` is a call of that name; `cleared` is any other way to empty a `.grad`."""

    change: Literal["zero_grad", "cleared", "given to an optimizer", "written", "gone"]
    leaves: tuple[int, ...]


class LeafNamed(Struct, frozen=True):
    key: int
    tensor: Tensor
    is_parameter: bool


class Unwatched(Struct, frozen=True):
    note: str


Event = BackwardEnded | WriteRefused | Stepped | LeavesChanged | LeafNamed | Unwatched
