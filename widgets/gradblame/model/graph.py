"""An autograd graph as one backward call found it, with the writes that led there.

A `time` orders what happened in one run, and is None for code that ran unwatched. See NOTE [Time].
"""

from __future__ import annotations

import re
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import replace

from gradblame.model.site import Site
from gradblame.model.values import NodeNumbers

SavedState = Literal["ok", "overwritten", "silent-overwrite", "freed", "hidden"]
"""`hidden`: a checkpoint or another saved-tensor hook holds the value."""

VERSION_MOVED: Final = "overwritten"
"""The state of a saved value that PyTorch's version check refuses."""
VALUES_CHANGED: Final = "silent-overwrite"
"""The state of a saved value that was written without moving its version."""
NO_GRAD_FN: Final = "NoGradFn"
"""The `op` of a node that stands for a tensor without a `grad_fn`, which is no leaf of a graph."""


class Tensor(Struct, frozen=True, omit_defaults=True):
    """What is known of a tensor, short of its values. `name` is empty where the user has none."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    device: str = "cpu"
    leaf: bool = False
    requires_grad: bool = False
    view_of: str | None = None
    """The base's name if this is a view; empty where the base has no name."""
    storage: int | None = None
    """Equal within one graph for tensors that share memory."""


class Saved(Struct, frozen=True, omit_defaults=True):
    """A value that a node keeps for its backward formula."""

    slot: str
    """PyTorch's name for it in that formula: "self", "mat2", "result"."""
    state: SavedState
    tensor: Tensor | None = None
    saved_version: int | None = None
    version: int | None = None
    source: int | None = None
    """The node that made the value: the node itself for its result, None for a constant."""
    write: int | None = None
    """Index in `Graph.writes` of the write that broke it."""
    hooked: bool = False
    """Saved under a checkpoint or another saved-tensor hook."""


class Node(Struct, frozen=True, omit_defaults=True):
    """One `grad_fn`. Its `id` is its index in `Graph.nodes`."""

    id: int
    op: str
    """The `grad_fn`'s class: "AddmmBackward0", or "AccumulateGrad" for a leaf."""
    output: Tensor | None = None
    inputs: tuple[int, ...] = ()
    """The nodes that feed this one in the forward pass: its `next_functions`."""
    saved: tuple[Saved, ...] = ()
    call: str = ""
    """The torch function that made it: "linear". One call can make several nodes."""
    module: str = ""
    """The path of the module that was running, or that owns the leaf: "critic.4"."""
    site: Site | None = None
    time: int | None = None
    freed_by: int | None = None
    """Index in `Graph.backwards` of the earlier call that freed what it saved."""
    numbers: NodeNumbers | None = None
    """Its values and gradients. Present only under `%%gradblame --values`."""

    @property
    def is_leaf(self) -> bool:
        return self.op == "AccumulateGrad"

    @property
    def op_name(self) -> str:
        """The class without a C++ namespace: `CopySlices` for `torch::autograd::CopySlices`."""
        return self.op.rpartition("::")[2]

    @property
    def op_stem(self) -> str:
        """The class without its suffix: `Addmm` for `AddmmBackward0`."""
        return re.sub(r"Backward\d*$", "", self.op_name)

    @property
    def function(self) -> str:
        """`call`, or for a node that was not watched, `leaky_relu` from `LeakyReluBackward0`."""
        return self.call or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.op_stem).lower()


class Write(Struct, frozen=True, omit_defaults=True):
    """An in-place change to memory that the graph refers to, or `count` of them from one line."""

    op: str
    """As the user would say it: "Adam.step", "+=", "relu_", "index assignment"."""
    storage: int | None
    site: Site | None
    time: int | None
    version_before: int | None = None
    version_after: int | None = None
    count: int = 1
    unseen: str = ""
    """Why the version did not move: ".data", "fused=True", "NumPy", "running statistics"."""
    refused: bool = False
    """PyTorch raised instead of writing."""
    recorded: bool = False
    """The write is itself a node of some graph."""
    target: str = ""
    """What the statement calls the tensor."""


class Backward(Struct, frozen=True, omit_defaults=True):
    """A call of `backward` or `torch.autograd.grad`."""

    site: Site | None
    time: int | None
    retains: bool = False
    stopped_at: int | None = None
    """The node at which it raised."""
    is_grad: bool = False
    """`torch.autograd.grad`, which returns the gradients and fills no `.grad`."""
    iteration: int = 0
    """1 for the first call from its line, 2 for the second. 0 if it is not known."""


class Mark(Struct, frozen=True, omit_defaults=True):
    """A fault that sits on a node and not on a saved value."""

    node: int
    kind: str
    """That of the finding which it belongs to."""
    label: str
    """A few words to draw beside the node: "cut by .item()", "never cleared"."""
    site: Site | None = None


class Graph(Struct, frozen=True, omit_defaults=True):
    """An autograd graph: the leaves, then the ops in the order made. Backward runs in reverse."""

    nodes: tuple[Node, ...]
    roots: tuple[int, ...]
    """Where backward starts. Empty where the loss has no graph."""
    writes: tuple[Write, ...] = ()
    backwards: tuple[Backward, ...] = ()
    """Earlier calls that freed part of this graph, then the call that it was drawn for, if any."""
    marks: tuple[Mark, ...] = ()

    @property
    def has_values(self) -> bool:
        return any(node.numbers for node in self.nodes)

    def without_values(self) -> Graph:
        if not self.has_values:
            return self
        return replace(self, nodes=tuple(replace(node, numbers=None) for node in self.nodes))


_VIEW_OPS = [
    "alias",
    "as_strided",
    "expand",
    "permute",
    "select",
    "slice",
    "split",
    "split_with_sizes",
    "squeeze",
    "t",
    "transpose",
    "unbind",
    "unsqueeze",
    "view",
]
_VIEW_NODES = tuple(f"{op.title().replace('_', '')}Backward" for op in _VIEW_OPS)
MAY_SHARE_MEMORY = frozenset(
    _VIEW_OPS
    + """as_tensor chunk contiguous cpu cuda detach diagonal double expand_as flatten float
    from_numpy movedim narrow numpy reshape reshape_as swapaxes to type_as unflatten
    view_as""".split()  # noqa: SIM905
)
"""The functions and methods whose result may use their input's memory."""


def is_view_op(op: str) -> bool:
    """Whether a node of this class returns its input's own memory."""
    return op.startswith(_VIEW_NODES)
