"""What the recorder knows of one backward call, for the collectors to read and add to."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import FrameType

import torch
from msgspec import Struct

from gradblame.hooks.listener import BackwardRequest
from gradblame.hooks.names import Names
from gradblame.hooks.private import Node
from gradblame.hooks.tensor_map import tensors_in
from gradblame.model.events import Snapshot
from gradblame.model.graph import Backward
from gradblame.record.graph_builder import graph_under
from gradblame.record.logs import Logs
from gradblame.record.op_log import Origin
from gradblame.record.saved import Slots, needed_for, node_of, walk
from gradblame.record.saved_hooks import FailedCheckpoint


class BackwardCall(Struct):
    """Holds live nodes, and so must not outlast the call."""

    request: BackwardRequest
    origin: Origin
    """A nested call has the origin of the outermost one."""
    roots: list[Node]
    nodes: list[Node]
    running: list[Node]
    """The nodes that the engine runs: fewer than `nodes` if `inputs` were given."""
    nested: bool = False
    previous_time: int | None = None
    """When this line last ran."""
    iteration: int = 0
    ops: list[Node] = []
    sequences: list[int] = []
    """The running nodes that are not leaves, and their sequence numbers."""
    leaves: list[torch.Tensor] = []
    """The leaves whose `.grad` it adds to."""
    slots: Slots | None = None
    """The saved tensors. They are read before the call only where a write may have gone unnoticed,
    and again after a recognised error."""
    slots_read_before: bool = False
    result: object = None
    raised: bool = False
    error: str = ""
    """As in `BackwardEnded`."""
    failed_checkpoint: FailedCheckpoint | None = None
    silent_fault: Hashable | None = None
    """A collector sets this to get a snapshot. Calls of one line with equal values share one."""
    frames: list[FrameType] | None = None
    """Where to look for the user's names, if not in the running frames."""

    @classmethod
    def of(cls, request: BackwardRequest, origin: Origin) -> BackwardCall:
        roots = [root for root in map(node_of, request.outputs) if root is not None]
        nodes = walk(roots)
        running = needed_for(nodes, request.inputs) if request.inputs else nodes
        return cls(request, origin, roots, nodes, running)

    def unreachable_inputs(self) -> list[torch.Tensor]:
        """Return those of the call's `inputs` to which the graph has no path."""
        nodes = set(self.nodes)
        return [one for one in tensors_in(self.request.inputs) if node_of(one) not in nodes]

    def graph(
        self, logs: Logs, key_of: Callable[[torch.Tensor], int], names: Names
    ) -> Snapshot | None:
        """Return the call's graph without its saved values, or None if it is very large."""
        site, request = logs.places.site(self.origin.place), self.request
        is_grad = not request.accumulate_grad
        backward = Backward(
            site,
            self.origin.time,
            bool(request.keep_graph),
            is_grad=is_grad,
            iteration=self.iteration,
        )
        return graph_under(logs, key_of, names, self.roots, backward)
