"""Plain data: the gradients, updates, buffers, settings and saved tensors that one run sampled."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal

from msgspec import Struct, field, structs

from gradblame.trial.line_sets import LineLog
from gradblame.trial.sketches import Sample

Hidden = Literal["", "loss", "gradient"]
Settings = dict[str, float | str]
"""Of one parameter group, and of the schedulers of its optimizer."""

UNNAMED = "<tensor of shape "
"""How the name starts of a tensor to which no variable leads."""


class LaterRead(Struct, frozen=True):
    """An op that reads a tensor after the guilty line has written to it."""

    code: str
    """The text of its line, by which it is found again in an edit."""
    at: int
    number: int
    """It is the nth op of that line since the last backward call."""
    old: tuple[float, float]
    """A checksum of the tensor before the write."""
    name: str = ""
    place: tuple[str, int] = ("", 0)
    """Only an edit's run sets these two, where it finds the old value."""


class TensorHistory(Struct, omit_defaults=True):
    """One parameter, other leaf or buffer, through a run."""

    name: str
    network: str
    kind: Literal["parameter", "leaf", "buffer"]
    shape: tuple[int, ...]
    eps: float
    values: list[Sample] = []
    """Its value when first seen. For a buffer, each value that it took."""
    applied: list[Sample] = []
    """Its gradient at each optimizer step or update by hand."""
    updates: list[Sample] = []
    read: list[Sample] = []
    """Gradients that the program looked at."""
    partial: list[int] = []
    """The `at` of each gradient in `read` to which backward went on to add."""
    left: list[Sample] = []
    """Gradients that it neither applied nor looked at."""
    settings: list[int] = []
    """For each step of its optimizer, an index in `GradientTrace.settings`."""
    stepped: bool = False
    is_reached: bool = False
    """From the run's `LeafUse`: an optimizer has stepped it, and backward has filled it."""
    is_rescaled: bool = False
    """Its optimizer divides each element's gradient by that element's usual size, as Adam does."""
    refused: bool = False
    """PyTorch refused a write to it."""
    optimizer: int = 0
    """Identifies the optimizer that holds it. 0 if none does."""
    turns: int = 0
    """Its updates by hand, and its optimizer's steps, with or without a gradient."""
    index: int = 0
    """Its place in the whole run's `histories`."""


class Pass(Struct, frozen=True, array_like=True):
    """One backward call: the sum of its roots, and a checksum of the random generators."""

    loss: float | None
    random_state: int
    """0 in a control."""
    at_step: int = 0
    scheduler_steps: int = 0
    updates: int = 0
    """Of all optimizers, of all learning-rate schedulers, and of all tensors, before this call."""
    nodes: int = 0
    """The size of its graph."""
    hidden_writes: int = 0
    """Writes to computed tensors that autograd has not recorded, since the call before."""
    is_empty: bool = False
    """It is a call of `autograd.grad` in which no input got a gradient."""
    misses_an_input: bool = False
    """It is one in which some input other than a Parameter got none."""


class RefusedWrite(Struct, frozen=True):
    """A write that PyTorch refused, and that the reference made all the same."""

    at: int
    target: int | None
    """Index in `GradientTrace.histories`, if the target is a leaf."""
    drops_gradient: bool
    """Making it under `no_grad` drops a gradient, unless the target turns out to be trained."""
    sources: tuple[int, ...] = ()
    """The tensors in an optimizer from which the written value was computed."""
    value_has_gradient: bool = False
    """False for `x /= 4`, where `no_grad` drops only the write's own derivative."""
    has_slope: bool = False
    """It has a derivative of its own. For a parameter, only its first write is measured."""


class SavedTensor(Struct, frozen=True, array_like=True):
    """One tensor in a saved object."""

    shape: tuple[int, ...]
    eps: float
    sample: Sample


class Save(Struct, frozen=True):
    """One call of `torch.save`, or of a function like it."""

    file: str
    """Empty for a file in memory."""
    at: int
    tensors: dict[str, SavedTensor]
    """By their paths in the saved object."""


class GradientTrace(Struct, omit_defaults=True):
    """Everything that was sampled in one run. A worker sends it in parts: see `extend`."""

    histories: list[TensorHistory] = []
    """In the order of creation."""
    passes: list[Pass] = []
    steps: int = 0
    refused_writes: list[RefusedWrite] = []
    settings: list[Settings] = []
    saves: list[Save] = []
    later_reads: list[LaterRead] = []
    rounds: list[int] = []
    """How many backward calls had ended as each round after the fault began."""
    work: int = 0
    """A count of the computing since the fault. See NOTE [Length of a comparison]."""
    spare: int = 0
    """How many more nodes the program has made than its backward calls have reached."""
    last_finding_at: int | None = None
    """The backward call at which the watch last had one more finding."""
    lines: LineLog = field(default_factory=LineLog)
    checkpointed: bool = False
    """A checkpoint was run as a plain call."""
    compiles: bool = False
    """The program has asked for `torch.compile`."""
    autocast_eps: float = 0.0
    """The epsilon of the coarsest dtype that autocast computed in."""
    hidden_nan: Hidden = ""
    """What was not finite at some point, whether or not it reached an optimizer."""
    finished: bool = False
    """The program ran to its end."""

    @property
    def trains(self) -> bool:
        return self.steps > 0 or any(history.applied for history in self.histories)

    def extend(self, part: GradientTrace) -> None:
        """Add the next part. Its lists hold what is new, and its other fields the present state."""
        for history in part.histories:
            if history.index == len(self.histories):
                self.histories.append(TensorHistory("", "", history.kind, (), 0.0))
            _extend(self.histories[history.index], history)
        files = self.lines.files
        _extend(self, structs.replace(part, histories=[]))
        self.lines = structs.replace(part.lines, files=part.lines.files or files)

    def split_by_optimizer(self) -> GradientTrace:
        """Return it with each part of a module that has its own optimizer as a network."""
        parts: dict[tuple[str, int], set[str]] = defaultdict(set)
        optimizers: dict[str, set[int]] = defaultdict(set)
        for one in self.histories:
            if one.optimizer:
                optimizers[one.network].add(one.optimizer)
                child = one.name.removeprefix(f"{one.network}.").split(".")[0]
                parts[one.network, one.optimizer].add(child)

        def split(one: TensorHistory) -> TensorHistory:
            children = parts.get((one.network, one.optimizer), ())
            if len(optimizers[one.network]) < 2 or len(children) != 1 or one.name == one.network:
                return one
            return structs.replace(one, network=".".join([one.network, *children]))

        return structs.replace(self, histories=list(map(split, self.histories)))


def _extend(whole: Struct, part: Struct) -> None:
    for name, value in zip(part.__struct_fields__, structs.astuple(part), strict=True):
        if type(value) is list:
            getattr(whole, name).extend(value)
        else:
            setattr(whole, name, value)
