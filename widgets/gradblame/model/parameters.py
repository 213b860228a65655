"""Describes how far each parameter got on its way to learning."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from gradblame.model.site import Site

ChainLink = Literal[
    "", "requires-grad", "loss", "gradient", "non-zero", "finite", "kept", "updater", "moves"
]
"""What a parameter needs in order to learn, in that order. It requires grad, takes part in a loss,
and gets a gradient. That is not zero, is finite, and is kept until the update. Something updates
the parameter, and it moves."""

if TYPE_CHECKING:
    _StoredLink = ChainLink
else:
    _StoredLink = str  # msgspec would refuse a report with a link from another release


class ParameterRecord(Struct, frozen=True):
    """What happened to one leaf that is meant to learn."""

    name: str
    """Empty where it is unknown."""
    failed: _StoredLink = ""
    """The first link that it never got past, if there is one."""
    moved: bool = False
    """A step was seen to change its values. Only deep watching looks at them."""
    gradients: int = 0
    updates: int = 0
    made: Site | None = None
    kind: str = ""
    """That of the finding or warning which explains the failure, if one does."""
    blame: Site | None = None
    """Its guilty line, or else the line that stopped the parameter."""
    stopped: _StoredLink = ""
    """If it was updated at first and then no more: the link that has failed since."""
    last_step: int = 0
    """If so, the step of its last update. Without an optimizer, backward calls are counted.
    For `non-zero`, it is the first step at which its gradient was seen to be zero."""


def largest_modules(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return, for each name, the largest module that holds it and none of the `others`."""
    taken = {prefix for name in others for prefix in _prefixes(name)}
    return [next((one for one in _prefixes(name) if one not in taken), name) for name in names]


def _prefixes(name: str) -> list[str]:
    words = name.split(".")
    return [".".join(words[:end]) for end in range(1, len(words) + 1)]
