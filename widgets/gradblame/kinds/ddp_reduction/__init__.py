"""`ddp-reduction`: DistributedDataParallel gets a parameter's gradient never, or twice."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.naming import RERUN_WATCHED
from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing
from gradblame.model.events import BackwardEnded, Event
from gradblame.model.finding import Cause, Finding
from gradblame.model.site import Site
from gradblame.text import listed

NEVER = "Expected to have finished reduction in the prior iteration"
TWICE = "mark a variable ready only once"

Way = Literal["dropped", "unused", "frozen", "checkpoint", "outside"]

_WAITS = "DistributedDataParallel waits in each step for the gradient of every parameter."
_ONCE = "DistributedDataParallel accepts each parameter's gradient only once in a step."
# For each way: the cause, the guilty line's label, why PyTorch refuses it, and what to do.
_WORDS: dict[Way, tuple[Cause, str, str, str]] = {
    "dropped": (
        "unused",
        "its result reaches no loss",
        _WAITS,
        "Use the result in the loss, or freeze the module before you wrap the model.",
    ),
    "unused": (
        "unused",
        "made here, and had no part in the last loss",
        _WAITS,
        "Remove it, or freeze it before you wrap the model.",
    ),
    "frozen": (
        "frozen",
        "made here, and frozen after the model was wrapped",
        _WAITS,
        "Freeze it before you wrap the model, or wrap the model again afterwards.",
    ),
    "checkpoint": (
        "twice",
        "uses it in a reentrant checkpoint, which runs a backward call of its own",
        _ONCE,
        "Give `checkpoint` `use_reentrant=False`.",
    ),
    "outside": (
        "twice",
        "uses it where DistributedDataParallel does not expect that",
        _ONCE,
        "Move this use into the `forward` of the wrapped model, and return its result.",
    ),
}


class ReductionRefused(Event, frozen=True):
    """DistributedDataParallel has raised."""

    way: Way
    error: str
    names: tuple[str, ...]
    """The parameters, by their paths in the wrapped module."""
    blame: Site | None
    raised_at: Site | None
    searches: bool = False
    """`find_unused_parameters` is on."""


class DdpReductionRule(Rule):
    """Reports each ReductionRefused event."""

    def on_backward(self, event: BackwardEnded) -> Iterable[Found]:
        refused = event.evidence_of(ReductionRefused)
        return self.on_event(refused) if refused else ()

    def on_event(self, event: Event) -> Iterator[Found]:
        if not isinstance(event, ReductionRefused):
            return
        cause, label, why, advice = _WORDS[event.way]
        if cause == "unused" and not event.searches:
            advice += " If only some steps need it, pass `find_unused_parameters=True`."
        whose = listed(event.names, most=4) or "a parameter"
        what = "two gradients in one step" if cause == "twice" else "no gradient"
        unknown = () if event.blame else (f"The guilty line is unknown. {RERUN_WATCHED}",)
        lines = labels(("blame", event.blame, label), ("needed", event.raised_at, "refused here"))
        title = f"DistributedDataParallel got {what} for {whose}"
        yield Found(
            Finding(
                self._spec.name,
                title,
                event.blame,
                None,
                event.raised_at,
                cause,
                lines,
                (why, *unknown, advice),
                event.names,
                error=event.error,
            )
        )


KIND = KindSpec(
    name="ddp-reduction",
    rule=DdpReductionRule,
    collector=f"{__name__}.collector:DdpReductionCollector",
    messages=(NEVER, TWICE),
    causes=dict.fromkeys(("unused", "frozen", "twice"), CauseSpec()),
    raised_clause="DistributedDataParallel does not get each gradient exactly once",
    drawing=Drawing("upsets the reduction", phase="forward"),
    judging=Judging(may_lack_reference=True),
    repairing=Repairing(("library-setting", "find-unused")),
)
