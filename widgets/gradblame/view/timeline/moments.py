"""Holds a run as a row of moments, each of which says what changes in the picture."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from gradblame.model.site import Site

Phase = Literal["forward", "write", "cut", "backward", "step"]


class Moment(Struct, frozen=True, omit_defaults=True):
    """One position of the slider. Boxes, links and saved values are given by their ids."""

    phase: Phase
    text: str
    site: Site | None = None
    active: tuple[str, ...] = ()
    """The boxes in which it happens. A box is not there before its first such moment."""
    breaks: tuple[str, ...] = ()
    frees: tuple[str, ...] = ()
    reads: dict[str, str] = {}
    """What saved values show from now on: "saved v1 · now v2"."""


class Timeline(Struct, frozen=True):
    """The moments of one diagram."""

    moments: tuple[Moment, ...]
    note: str = ""
