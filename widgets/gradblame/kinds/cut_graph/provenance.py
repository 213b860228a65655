"""Describes where a tensor's value came from: which leaves, and through which cuts."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from gradblame.hooks.places import Place
from gradblame.kinds.cut_graph.event import CutCause
from gradblame.model.events import Snapshot
from gradblame.model.site import Site

_MOST_CROSSINGS = 48


@dataclass(slots=True, eq=False)
class CutPoint:
    """A statement that takes values out of the graph."""

    cause: CutCause
    op: str
    site: Site | None
    first_op: Site | None = None
    upstream: Snapshot | None = None
    holders: frozenset[int] = frozenset()
    is_estimator: bool = False


class Crossing(Struct, frozen=True, eq=False, gc=False):
    """The latest time that a value went through a cut."""

    point: CutPoint
    leaves: int
    """A bit for each leaf that the value depended on until then."""
    time: int
    born: int
    """The sequence number of the value's node."""
    size: int = 0
    stands_for: tuple[int, ...] = ()
    """The nodes that can still carry the value's gradient: its own, or that of what it corrects."""
    direct: bool = True
    """False once the value has rejoined a graph that was cut in its turn."""
    cut_before: int = 0
    """A bit for each leaf that earlier cuts had already taken from the value."""
    derivative_order: int = 0
    """By an input, without `create_graph`. 0 once the program has detached it on purpose."""


class Term(Struct, frozen=True, eq=False, gc=False):
    """A constant that was added to a value with a graph."""

    crossings: tuple[Crossing, ...]
    added: Place
    size: int
    linear: bool = True
    """Whether the sum has only been scaled and summed since."""
    is_derivative: bool = False
    """A derivative that is added to, or compared with, a value from the same network."""
    reaches: int = 0
    """If the cut value went through another network before the sum: that network's leaves."""


class Provenance(Struct, frozen=True, eq=False, gc=False):
    """The leaves that a tensor still has a path to, as bits, and what was cut on the way."""

    leaves: int = 0
    crossings: tuple[Crossing, ...] = ()
    terms: tuple[Term, ...] = ()


NO_PROVENANCE = Provenance()


def merged(one: Provenance, other: Provenance) -> Provenance:
    """Return the provenance of a value that is computed from both."""
    leaves = one.leaves | other.leaves
    if other.crossings is one.crossings or not other.crossings:
        if leaves == one.leaves and not other.terms:
            return one
        return Provenance(leaves, one.crossings, one.terms + other.terms)
    return Provenance(leaves, joined(one.crossings, other.crossings), one.terms + other.terms)


def joined(one: tuple[Crossing, ...], other: tuple[Crossing, ...]) -> tuple[Crossing, ...]:
    """Return both, with one crossing for each cut point, so that a loop's state does not grow."""
    if not one or not other or one is other:
        return one or other
    if len(one) == len(other) == 1:
        (first,), (second,) = one, other
        return (_later(first, second),) if first.point is second.point else one + other
    latest = {crossing.point: crossing for crossing in one}
    for crossing in other:
        known = latest.setdefault(crossing.point, crossing)
        if known is not crossing:
            latest[crossing.point] = _later(known, crossing)
    return tuple(latest.values())[-_MOST_CROSSINGS:]


def _later(one: Crossing, other: Crossing) -> Crossing:
    newer = other if other.time >= one.time else one
    return replace(newer, leaves=one.leaves | other.leaves)
