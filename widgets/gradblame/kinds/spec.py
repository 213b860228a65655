"""What a kind of fault declares about itself. Other layers read this, and name no kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from gradblame.kinds.base_rule import Rule
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Cause
from gradblame.model.graph import SavedState
from gradblame.model.judgement import DifferenceType
from gradblame.model.parameters import ChainLink

if TYPE_CHECKING:
    from gradblame.record.collector import Collector

Blamed = Literal["overwrite", "refused-write", "freeing", "accumulation", "expression"]
"""A write to a saved value; a write that PyTorch refused; a backward call that frees a graph; a
backward call that adds to a `.grad`; or an expression that computes a tensor."""


@dataclass(frozen=True)
class CauseSpec:
    """Facts about one mechanism of a kind, which `Finding.cause` names."""

    for_learner: str = ""
    """A sentence for an exercise's feedback. It must not give the guilty line away."""
    is_weight_update: bool = False
    """The guilty line is an optimizer's step."""
    is_divergence: bool = False
    """Training has run away, so smaller updates can be a right fix."""
    is_skippable: bool = False
    """The loss of some steps has no gradient to bring back, so a right fix may skip them."""
    hides_write: bool = False
    """Autograd does not record the write, so the reference run lacks its derivative too."""
    lacks_a_graph: bool = False
    """The guilty line computes a gradient without a graph, and a right fix may give it one."""
    draws_weights: bool = False
    """Each forward pass draws new weights, so no later loss can be compared."""
    masked_if_unchanged: str = ""
    """Why an edit that trains exactly as the faulty program did is `masked`. Empty if it is not."""
    passes_tests: bool = False
    """It changes no result, so under pytest it is a warning."""
    drawing: Drawing | None = None
    """Replaces the kind's drawing."""


@dataclass(frozen=True)
class Drawing:
    """How the graph and the slider show a kind."""

    verb: str
    """What the guilty line does, for its box: "cuts the graph"."""
    phase: Literal["forward", "write", "cut", "derivative", "backward"] = "write"
    """When the guilty line acts. `forward`: it makes the marked tensor. `write`: it writes to it.
    `cut`: a path ends there. `derivative`: backward runs the marked node's formula.
    `backward`: it is a backward call."""
    broken_state: SavedState | None = None
    """The state of the saved values that it breaks. None if it marks nodes instead."""
    outcome_phase: Literal["forward", "backward", "step"] = "backward"
    """The pass to which the line that met the fault belongs, unless it is a backward call."""
    has_outcome_box: bool = False
    """That line gets a box, to which the marked tensors and the graph's roots lead."""
    quotes_labels: bool = False
    """The boxes hold the finding's own labels: the guilty line's in place of `verb`, and each
    related one at its op."""


@dataclass(frozen=True)
class Judging:
    """How trials treat a program that has a finding of this kind."""

    keeps_checkpoints: bool = False
    """The reference run keeps `torch.utils.checkpoint`, since a checkpoint can be the fault."""
    plain_inference: bool = False
    """The reference run treats `inference_mode` as `no_grad`."""
    may_lack_reference: bool = False
    """The faulty program may have no gradient at all. A right fix is then `changed`."""
    adds_gradient: bool = False
    """A right fix brings gradient to `Finding.tensors`. An edit that does not is `masked`."""
    withholds_gradient: bool = False
    """Some steps of the faulty program apply no gradient, so a right fix may make more updates."""
    reuses_values: bool = False
    """The faulty program may reuse values from before an update. A right fix computes them anew."""
    adds_update: bool = False
    """A right fix makes something update `Finding.tensors`. An edit that does not is `masked`."""
    turns_non_finite: bool = False
    """The faulty gradient turns NaN or infinite. A right fix stays finite, and is `changed`."""
    expects: DifferenceType | None = None
    """How a right fix differs from the reference. None: it does not."""
    expected_change: str = ""
    """A clause that says why."""
    masked_by: Callable[[Diagnosis], str] = lambda _edited: ""
    """Return a clause that says why an edit's run, which has no finding, is still wrong."""


@dataclass(frozen=True)
class Repairing:
    """Which edits `gradblame fix` tries for a kind."""

    families: tuple[str, ...] = ()
    """Names from docs/fixes.md, in the order in which they propose."""
    blamed: Blamed = "expression"
    """What the guilty line is. A family that serves several kinds reads this."""
    wrong_edits: tuple[str, ...] = ()
    """Common wrong edits, from repair/rows.py, tried to show why they fail."""
    advice: Mapping[Cause, str] = field(default_factory=dict)
    """Given if no edit works, where the fix is a decision about the model."""


@dataclass(frozen=True)
class KindSpec:
    """Everything that is particular to one kind of fault. It can be imported without torch."""

    name: str
    drawing: Drawing
    rule: type[Rule] = Rule
    collector: str = ""
    """Its Collector, as "module:Class". That imports torch, so it is loaded only for a watch."""
    messages: tuple[str, ...] = ()
    """Parts of PyTorch's error messages for it that stay the same across releases."""
    is_warning: bool = False
    """What it reports may be meant. It goes in `Diagnosis.warnings`, and fails nothing."""
    explains_links: tuple[ChainLink, ...] = ()
    """A finding explains why its `tensors` fail at one of these links."""
    always_raises: bool = False
    """Backward would raise at each of its findings, also those that it never got to."""
    causes: Mapping[Cause, CauseSpec] = field(default_factory=dict)
    raised_clause: str = ""
    """The fault in a learner's words, if PyTorch raised: "a leaf … is written to"."""
    silent_clause: str = ""
    """The same, if PyTorch did not raise. Empty if the words do not differ."""
    judging: Judging = Judging()
    repairing: Repairing = Repairing()

    def raises(self, message: str) -> bool:
        """Whether an error message of PyTorch's is this kind's."""
        return bool(message) and any(part in message for part in self.messages)

    def load_collector(self) -> type[Collector]:
        loaded: type[Collector] = resolve_name(self.collector)
        return loaded

    def cause(self, name: Cause) -> CauseSpec:
        """Return a cause's facts, or the defaults for an unknown cause."""
        return self.causes.get(name, CauseSpec())

    def clause(self, raised: bool) -> str:
        """Return the fault in a learner's words, without a line or a tensor's name."""
        first, second = self.raised_clause, self.silent_clause
        return (first or second if raised else second or first) or self.name
