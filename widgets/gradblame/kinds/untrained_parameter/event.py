"""What the collector tells the rule about parameters whose gradient nothing has applied yet."""

from __future__ import annotations

from gradblame.model.events import Event, Snapshot
from gradblame.model.site import Site


class ParameterWaits(Event, frozen=True):
    """A parameter has got two gradients and no update. A later update clears it of suspicion."""

    key: int
    is_newer_than_optimizers: bool = False
    peers: tuple[int, ...] = ()
    """The parameters in an optimizer that belong to the same module."""
    module: str = ""
    """That module's name."""
    is_registered: bool = True
    """That module's `parameters()` lists it."""
    possible_steps: frozenset[tuple[str, int]] | None = frozenset()
    """If it is in an optimizer: the lines that may step that, or None if a library may."""
    snapshot: Snapshot | None = None
    """The graph of the backward call that gave it the second gradient."""


class LateParameter(Event, frozen=True):
    """A parameter that is newer than every optimizer has got its first gradient.

    A line that makes one at each step leaves none of them the time to get a second.
    """

    key: int
    shape: tuple[int, ...]
    made: Site | None
    is_remade_layer: bool
    """A module's `forward` made it, with random values."""
