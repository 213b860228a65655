"""What the collector tells the rule about the cuts behind one loss."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from gradblame.model.events import Event, Snapshot
from gradblame.model.site import Site

CutCause = Literal[
    "detach",
    "data",
    "item",
    "numpy",
    "tensor",
    "parameter",
    "no_grad",
    "discrete",
    "grad",
    "frozen",
    "function",
    "unreturned",
    "collective",
    "copy",
    "constant",
]


class Cut(Struct, frozen=True, eq=False):
    """A statement that took a value out of the graph."""

    cause: CutCause
    op: str
    site: Site | None
    first_op: Site | None
    """If `site` switched grad off: the first operation that went unrecorded."""
    leaves: frozenset[int]
    """The leaves that the value depended on."""
    time: int
    upstream: Snapshot | None
    """The graph that ended here."""
    holders: frozenset[int] = frozenset()
    """The parameters into which the statement copied the value."""
    source: int | None = None
    """The key of the value's own node or leaf."""
    cut_before: frozenset[int] = frozenset()
    """The leaves that earlier cuts had already taken from the value."""
    is_last: bool = True
    """No later cut lies between it and the loss."""
    is_estimator: bool = False
    """The value is added to a part of itself, as in `soft + (hard - soft).detach()`."""
    derivative_order: int = 0
    """1 or 2 for a derivative by an input, which was taken without `create_graph`."""

    def is_after(self, key: int) -> bool:
        """Whether the value depended on the leaf or the node with this key."""
        upstream = self.upstream.keys if self.upstream else ()
        return key == self.source or key in self.leaves or key in upstream


class DeadTerm(Struct, frozen=True):
    """A term of the loss that is a constant because of these cuts."""

    cuts: tuple[Cut, ...]
    added: Site | None
    is_derivative: bool = False
    """It is a derivative, which the loss may also use in other ways than a sum."""
    reaches: frozenset[int] = frozenset()
    """The leaves that it still has a path to. It is dead only if its loss does not train them."""


class CutsBehindLoss(Struct, frozen=True):
    """The cuts whose values reached a backward call's loss. Only deep watching gives this."""

    cuts: tuple[Cut, ...]
    dead_terms: tuple[DeadTerm, ...]
    loss_is_leaf: bool
    unreachable: tuple[int, ...] = ()
    """After an error: the keys of the call's inputs that require grad, and are not in its graph."""


class ValuesCopiedIn(Event, frozen=True):
    """The program has written values from elsewhere into a parameter, as into a moving average."""

    leaf: int
