"""Makes a finding for each line that changed a saved tensor without PyTorch noticing."""

from __future__ import annotations

from collections.abc import Iterator

from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.stale_edges import Edge, by_guilty_line, changed_title
from gradblame.kinds.write_advice import advice_on_write
from gradblame.model.events import BackwardEnded
from gradblame.model.finding import Cause, Finding
from gradblame.model.graph import VALUES_CHANGED

_WHY_UNNOTICED = {
    "fused": "A `fused=True` optimizer writes the weights without moving their version.",
    "kernel": "On this device, PyTorch's kernel for that call moves no version.",
    "attribute": "A tensor kept as an attribute of `ctx` is not checked.",
    "data": "`.data` has a version counter of its own, so the check never sees the write.",
    "numpy": "The tensor shares its memory with a NumPy array, and NumPy moves no version.",
    "running-stats": (
        "In training mode batch norm updates its running statistics without moving their version, "
        "and the pass in eval mode still needed them."
    ),
    "broadcast": (
        "DistributedDataParallel copies rank 0's buffers over this rank's at the start of each "
        "forward pass, and keeps their version."
    ),
    "collective": "A `torch.distributed` collective writes its result without moving the version.",
    "hook": "PyTorch checks no version where backward computes a value again, or a hook keeps it.",
}
_WRONG = "Nothing is raised, and the gradient is not that of the forward pass."
_UNKNOWN = (
    "The line that wrote it is unknown. Lines are traced only for the latest few small arrays, "
    "for some time after they are first shared, and not under a debugger or a coverage tool."
)


class SilentOverwriteRule(Rule):
    """Reports the slots that the collector has marked in a snapshot."""

    def on_backward(self, event: BackwardEnded) -> Iterator[Found]:
        if event.snapshot is not None:
            for edges in by_guilty_line(event.snapshot, VALUES_CHANGED):
                yield Found(_finding(event, edges), event.snapshot.graph)

    def is_redundant(self, finding: Finding, reported: list[Finding]) -> bool:
        """Whether its line is unknown, and a later step has shown who overwrites that value."""
        same = (one for one in reported if (one.kind, one.saved) == (finding.kind, finding.saved))
        return finding.blame is None and any(one.blame for one in same)


def _finding(event: BackwardEnded, edges: list[Edge]) -> Finding:
    edge = edges[0]
    blame = edge.write.site if edge.write else None
    cause = _cause(edge)
    notes = [f"{_WHY_UNNOTICED[cause]} {_WRONG}", *edge.alias_notes()]
    if blame is None and cause == "numpy":
        notes.append(_UNKNOWN)
    notes.append(advice_on_write(cause, edge))
    return Finding(
        "silent-overwrite",
        f"{changed_title(edges)}, and PyTorch did not notice",
        blame,
        edge.node.site,
        event.site,
        cause,
        labels(
            ("saved", edge.node.site, "saved for backward"),
            ("blame", blame, "overwritten, unnoticed by the version check"),
            ("needed", event.site, "reads the new values here"),
        ),
        tuple(notes),
        tuple(dict.fromkeys(edge.name for edge in edges)),
        tuple(edge.plain() for edge in edges),
    )


def _cause(edge: Edge) -> Cause:
    if edge.saved.slot.startswith("ctx."):
        return "attribute"
    if edge.cause in _WHY_UNNOTICED:
        return edge.cause
    if edge.write is None or edge.write.unseen or not edge.saved.hooked:
        return "data"  # either the write or the save went through an alias
    return "hook"
