"""Describes one fault, with the lines that caused it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from gradblame.model.site import Site

Cause = Literal[
    "",
    "step",
    "fused",
    "in-place",
    "index",
    "out",
    "inplace-flag",
    "max-norm",
    "broadcast",
    "collective",
    "internal",
    "backward",
    "grad",
    "interior",
    "saved",
    "written",
    "requires-grad",
    "data",
    "numpy",
    "running-stats",
    "hook",
    "attribute",
    "kernel",
    "detach",
    "item",
    "tensor",
    "parameter",
    "no_grad",
    "copy",
    "discrete",
    "frozen",
    "function",
    "unreturned",
    "unused",
    "non-leaf-read",
    "non-leaf-optimized",
    "unused-input",
    "input-without-grad",
    "undefined",
    "overflow",
    "constant",
    "derivative",
    "input",
    "update",
    "other-rank",
    "unregistered",
    "left-out",
    "made-later",
    "made-in-forward",
    "idle-optimizer",
    "replaced",
    "twice",
    "foreign",
    "piles-up",
    "before-step",
    "unapplied",
    "dies",
    "cancels",
    "dropped",
    "cleared",
    "no-backward",
    "zero-rate",
    "too-small",
    "not-stored",
    "not-updated",
    "not-asked",
    "stalled",
    "remade",
    "stopped",
    "computed",
    "stored",
]
"""The mechanism of a fault: a key of its kind's `KindSpec.causes`, or empty if it is unknown."""

if TYPE_CHECKING:
    _StoredCause = Cause
else:
    _StoredCause = str  # msgspec would refuse a report with a cause from another release

WriteCause = Literal[
    "",
    "in-place",
    "index",
    "out",
    "inplace-flag",
    "max-norm",
    "step",
    "fused",
    "kernel",
    "data",
    "numpy",
    "running-stats",
    "broadcast",
    "collective",
]
"""The mechanism of a write. The kinds that blame a write report it as their cause."""

Role = Literal["blame", "saved", "needed", "related"]


class Label(Struct, frozen=True, omit_defaults=True):
    """A line that takes part in a fault, and what happened there: "saved at version 1"."""

    role: Role
    site: Site
    text: str
    is_aside: bool = False
    """The line may be meant although the finding is true, so its `ignore` comment has no effect."""


class BrokenEdge(Struct, frozen=True, omit_defaults=True):
    """A saved value that backward can no longer use. `node` and `slot` find it in the graph."""

    tensor: str
    node: int | None
    slot: str
    saved: Site | None
    saved_version: int | None = None
    version: int | None = None


class Carrier(Struct, frozen=True):
    """The tensor that brought an earlier iteration's graph into this one."""

    name: str
    made: Site | None
    used: Site | None


class Finding(Struct, frozen=True, omit_defaults=True):
    """One fault. There is one for each kind and guilty line. A site that is not known is None."""

    kind: str
    """The name of a `KindSpec`."""
    title: str
    """One clause: "critic.4.weight changed between forward and backward"."""
    blame: Site | None
    saved: Site | None
    needed: Site | None = None
    """The backward call or the step that met the fault."""
    cause: _StoredCause = ""
    labels: tuple[Label, ...] = ()
    """In the order that the lines ran."""
    notes: tuple[str, ...] = ()
    """Whole sentences, with code in backticks. They say why, where a site is unknown."""
    tensors: tuple[str, ...] = ()
    edges: tuple[BrokenEdge, ...] = ()
    carrier: Carrier | None = None
    error: str = ""
    """PyTorch's message; empty for a silent fault."""
    count: int = 1
    after_backwards: int = 0
    """How many backward calls had ended when it first happened."""
    graph: int | None = None
    """Index in `Diagnosis.graphs`."""
    holders: tuple[str, ...] = ()
    """For a cut: the parameters into which the guilty line copied the value."""
    estimators: tuple[Site, ...] = ()
    """For a cut: the straight-through estimators on the way, which a right fix keeps."""

    def has_cause(self, *causes: Cause) -> bool:
        """Use this for `cause in (...)`, where mypy does not see a misspelt cause."""
        return self.cause in causes

    @property
    def was_refused(self) -> bool:
        """Whether PyTorch raised at the guilty line itself, and not at a later one."""
        return bool(self.error) and self.blame is not None and self.needed is None
