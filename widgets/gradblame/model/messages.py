"""PyTorch's autograd errors, recognised by the parts that stay the same across releases."""

from __future__ import annotations

import re
from typing import NamedTuple

from gradblame.model.finding import Kind

OTHER_PROCESSES = (
    "The program started other processes, which this report does not cover. To watch one, put "
    "`with gradblame.watch():` in the function that it runs."
)
INTERIOR = "leaf variable has been moved into the graph interior"

_KINDS: tuple[tuple[str, Kind], ...] = (
    ("needed for gradient computation has been modified by an inplace operation", "overwritten"),
    ("leaf Variable that requires grad is being used in an in-place operation", "leaf-write"),
    ("leaf Variable that requires grad has been used in an in-place operation", "leaf-write"),
    (INTERIOR, "leaf-write"),
    ("is a view and is being modified inplace", "view-write"),
    ("and is being modified inplace with grad mode enabled", "view-write"),
    ("another view of its base has been modified inplace", "view-write"),
    ("Trying to backward through the graph a second time", "freed-graph"),
    ("does not require grad and does not have a grad_fn", "cut-graph"),
)
_SHAPE = re.compile(r"\[\S+ \[([\d, ]*)\]\]")
_VERSIONS = re.compile(r"is at version (\d+); expected version (\d+)")


class Complaint(NamedTuple):
    """The tensor that an `overwritten` message is about."""

    shape: tuple[int, ...] | None
    saved_version: int
    version: int

    def fits(self, shape: tuple[int, ...], saved_version: int | None) -> bool:
        return self.saved_version == saved_version and self.shape in (None, shape)


def kind_of(message: str) -> Kind | None:
    return next((kind for words, kind in _KINDS if words in message), None)


def complaint_in(message: str) -> Complaint | None:
    versions, shape = _VERSIONS.search(message), _SHAPE.search(message)
    if versions is None:
        return None
    sizes = tuple(int(size) for size in re.findall(r"\d+", shape[1])) if shape else None
    return Complaint(sizes, int(versions[2]), int(versions[1]))
