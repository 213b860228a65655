"""What the collector tells the rule about parameters that have not learned so far."""

from __future__ import annotations

from gradblame.model.events import Event, Snapshot
from gradblame.model.site import Site


class GradientStops(Event, frozen=True):
    """Backward gave these leaves only zeros, or nothing, because of this op."""

    leaves: tuple[int, ...]
    site: Site | None
    op: str
    cancels: bool
    """The op did pass a gradient on, and another use of the same value added its opposite."""
    node: int
    """The op's key in the snapshot."""
    snapshot: Snapshot | None


class StepWithoutEffect(Event, frozen=True):
    """A step is about to run with a learning rate of about 0, or on leaves that never moved."""

    leaves: tuple[int, ...]
    site: Site | None
    rate: float | None
    largest_gradient: float
