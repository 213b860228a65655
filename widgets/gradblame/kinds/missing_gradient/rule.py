"""Makes the finding for a gradient that is asked for where none can arrive."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.marked_graphs import joined, marked, with_marked_tensor
from gradblame.kinds.missing_gradient.event import GradientMissing
from gradblame.kinds.naming import WATCH_DEEPLY
from gradblame.model.events import BackwardEnded, Event, Snapshot
from gradblame.model.finding import Finding
from gradblame.model.graph import Graph, Mark
from gradblame.text import listed

# For each cause: the title, the label at the line that asks, and the mark on the graph.
_WORDS = {
    "non-leaf-read": ("{} is not a leaf, so its .grad stays None", "reads None", "not a leaf"),
    "non-leaf-optimized": (
        "{} is not a leaf, so no optimizer can update it",
        "refuses it",
        "not a leaf",
    ),
    "unused-input": (
        "{} is not in the graph that is differentiated",
        "asks for its gradient",
        "not used by the output",
    ),
    "input-without-grad": (
        "{} does not require grad, so it has no gradient",
        "asks for its gradient",
        "does not require grad",
    ),
}
_MAKE_A_LEAF = "finish computing it first, and then call `.detach().requires_grad_()` on the result"


class MissingGradientRule(Rule):
    """Reports each GradientMissing, whether it comes as an event or as a call's evidence."""

    def on_event(self, event: Event) -> Iterator[Found]:
        if isinstance(event, GradientMissing):
            yield Found(self._finding(event), self._graph(event, None))

    def on_backward(self, event: BackwardEnded) -> Iterator[Found]:
        if missing := event.evidence_of(GradientMissing):
            yield Found(self._finding(missing), self._graph(missing, event.snapshot))
        elif self._spec.raises(event.error):
            title = "a gradient is asked for where none can arrive"
            note = "Which tensor it is, is unknown. Check each one that this line is given."
            asked = labels(("needed", event.site, "asks for it"))
            unknown = Finding(self._spec.name, title, None, None, event.site, labels=asked)
            yield Found(replace(unknown, notes=(note,), error=event.error))

    def _finding(self, event: GradientMissing) -> Finding:
        title, asked, _ = _WORDS[event.cause]
        name = event.tensor.name or f"a {list(event.tensor.shape)} tensor"
        made = f"makes {name}" if event.tensor.leaf else f"makes {name}, a new tensor"
        affected = listed((name, *event.others), most=4)
        notes = [f"This fault affects {affected}."] if event.others else []
        if event.made is None:
            hint = "" if event.traced else f" {WATCH_DEEPLY}"
            notes.append(f"The line that made it is unknown.{hint}")
        return Finding(
            self._spec.name,
            title.format(name),
            event.made,
            None,
            event.asked,
            event.cause,
            labels(("blame", event.made, made), ("needed", event.asked, asked)),
            (*notes, *_advice(event)),
            tuple(filter(None, (event.tensor.name, *event.others))),
            error=event.error,
        )

    def _graph(self, event: GradientMissing, loss: Snapshot | None) -> Graph:
        mark = Mark(0, self._spec.name, _WORDS[event.cause][2], event.made)
        both, own = joined([loss, event.snapshot], {}), event.snapshot
        if own is None:
            return with_marked_tensor(both.graph, event.tensor, event.op, mark)
        graph = marked(both, {own.keys[own.graph.roots[0]]: mark})
        named = replace(graph.nodes[graph.marks[0].node], output=event.tensor)
        return replace(graph, nodes=tuple(named if n.id == named.id else n for n in graph.nodes))


def _advice(event: GradientMissing) -> list[str]:
    source = f"`{event.source}`" if event.source else "the leaves that it was computed from"
    if event.cause == "non-leaf-read":
        return [
            f"Backward passes the gradient through this tensor to {source}, and keeps no copy.",
            "To see its gradient, call `.retain_grad()` on it before backward. If it should be a "
            f"leaf, {_MAKE_A_LEAF}.",
        ]
    if event.cause == "non-leaf-optimized":
        return [
            "A tensor that is computed from one that requires grad is not a leaf, even after only "
            "`* 0.1` or a `.to()` that converts it.",
            f"To train this tensor, {_MAKE_A_LEAF}. Or give the optimizer {source}, and compute "
            "this tensor again at each step.",
        ]
    if event.cause == "input-without-grad" and event.is_parameter:
        return ["Leave frozen parameters out of the inputs, or unfreeze this one."]
    if event.cause == "input-without-grad":
        return ["Call `.requires_grad_()` on it before the forward pass that uses it."]
    if event.source_is_used:
        return [
            f"The tensor was computed from {source}, but the output was not computed from it. "
            "`allow_unused=True` would silence the error, and give None.",
            f"Differentiate with respect to {source} and take the part that you need, or make this "
            "tensor first and compute the output from it.",
        ]
    if event.is_parameter:
        return [
            "If the output should not depend on it, leave it out of the inputs, or pass "
            "`materialize_grads=True` to get zeros. Otherwise use it in the forward pass."
        ]
    return [
        "`allow_unused=True` would silence the error, and give None.",
        "Compute the output from this very tensor, after it requires grad. If the output really "
        "does not depend on it, pass `materialize_grads=True` to get zeros.",
    ]
