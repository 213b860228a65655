"""Decides, on the whole run, which parameters that get a gradient should have been updated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gradblame.kinds import stray_gradient
from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.marked_graphs import marked
from gradblame.kinds.naming import first_use, line_of, span_of
from gradblame.kinds.spec import KindSpec
from gradblame.kinds.untrained_parameter.event import LateParameter, ParameterWaits
from gradblame.model.events import Event, Stepped
from gradblame.model.finding import Cause, Finding
from gradblame.model.graph import Mark
from gradblame.model.site import Site
from gradblame.record.gradient_use import ENOUGH_STEPS, GradientUse, LeafUse

# For each cause: the label at the optimizer's line, and what to do.
_WORDS = {
    "unregistered": (
        "`{module}.parameters()` leaves it out",
        "A module registers only an `nn.Parameter` or a module that is assigned to it. Keep "
        "several in an `nn.ModuleList`, `nn.ModuleDict` or `nn.ParameterList`, and convert a "
        "tensor before you wrap it in `nn.Parameter`.",
    ),
    "left-out": (
        "gets only other parts of {module}",
        "Give it to the optimizer. If it should not learn, freeze it with `requires_grad_(False)`.",
    ),
    "made-later": (
        "was made before it",
        "Make the optimizer after the model is complete, or call `add_param_group`.",
    ),
    "made-in-forward": (
        "",
        "Make the layer once, in `__init__`, and only call it in `forward`.",
    ),
    "idle-optimizer": (
        "holds it, and never steps",
        "Call this optimizer's `step()` after backward and before its gradient is cleared.",
    ),
    "replaced": (
        "holds other parameters",
        "An optimizer keeps the parameters that it was given. Make a new one for the new network, "
        "or load the new values into the old network with `load_state_dict`.",
    ),
}
_CHANGE_IN_PLACE = "Keep the parameter, and change its values with `copy_` under `torch.no_grad()`."


@dataclass(slots=True, eq=False)
class _Waiting:
    """A parameter with gradients and no update."""

    facts: ParameterWaits
    use: LeafUse
    backwards: int
    backward: Site | None
    deposits_at_step: dict[int, int] = field(default_factory=dict)
    lacked_by: dict[int, _Verdict] = field(default_factory=dict)
    """The optimizers that have stepped without a gradient while it got one."""
    served_steppers: set[int] = field(default_factory=set)
    """Those that, at some step since it began to wait, did not lack its gradient."""


@dataclass(slots=True, eq=False)
class _Remade:
    """A line that makes a parameter again before each step."""

    first: LateParameter
    replaced: LeafUse | None
    """The optimizer's parameter whose place it takes, unless `forward` makes it."""
    step: Site | None
    steps: int = 0


class _Verdict(NamedTuple):
    """Why a parameter is not updated. Parameters with equal values share a finding."""

    cause: Cause
    optimizer: Site | None
    step: Site | None


class UntrainedParameterRule(Rule):
    """Keeps the waiting parameters, and drops each one that is updated after all."""

    def __init__(self, spec: KindSpec, use: GradientUse, note: Callable[[str], None]) -> None:
        super().__init__(spec, use, note)
        self._waiting: dict[int, _Waiting] = {}
        self._step_deposits: dict[int, int] = {}
        """For each optimizer: how many gradients its parameters had got by its last step."""
        self._steps: dict[int, Site | None] = {}
        """The line that updates each peer."""
        self._step_sites: set[Site | None] = set()
        self._late: dict[Site | None, LateParameter] = {}
        """Those since the last step, by the line that made them."""
        self._remade: dict[Site | None, _Remade] = {}

    def on_event(self, event: Event) -> tuple[()]:
        use = self._use
        if isinstance(event, ParameterWaits):
            self._waiting[event.key] = _Waiting(
                event, use[event.key], use.backwards, use.latest_line
            )
        elif isinstance(event, LateParameter):
            self._late.setdefault(event.made, event)
        return ()

    def on_step(self, event: Stepped) -> None:
        self._step_sites.add(event.site)
        if self._late and event.counts:
            self._note_remade(event)
        if not self._waiting:
            return
        for key in event.applied:
            self._waiting.pop(key, None)
            self._steps[key] = event.site
        if event.counts:
            self._note_replacements(event)

    def conclusions(self) -> Iterator[Found]:
        groups: dict[_Verdict, list[_Waiting]] = {}
        for waiting in self._waiting.values():
            if not waiting.use.is_written_by_hand and (verdict := self._verdict(waiting)):
                groups.setdefault(verdict, []).append(waiting)
        for verdict, group in groups.items():
            yield self._found(verdict, group)
        for remade in self._remade.values():
            if remade.steps >= ENOUGH_STEPS:
                yield self._found_remade(remade)

    def explains(self, own: Finding, other: Finding) -> bool:
        """Whether the other finding is about the same gradients, or the old optimizer's step."""
        same_step = own.cause == "replaced" and other.needed == own.needed
        if other.has_cause("unused", "frozen") and not other.error:  # what it took the place of
            is_whole = other.cause == "frozen" or own.has_cause("replaced", "made-later")
            return is_whole and other.needed == own.needed
        if other.kind == stray_gradient.KIND.name:
            return same_step or set(other.tensors) <= set(own.tensors)
        return same_step and (other.blame is None or other.cause == "copy")

    def is_redundant(self, finding: Finding, reported: list[Finding]) -> bool:
        """Whether another fault already says why the optimizer's own parameters get nothing."""
        others = (other for other in reported if other.kind != finding.kind and other.blame)
        return finding.cause == "replaced" and any(o.needed == finding.needed for o in others)

    def _note_remade(self, step: Stepped) -> None:
        """Count the steps before which a line has made its parameter again."""
        late, self._late = self._late, {}
        dropped = (self._use[key] for key in step.without_gradient)
        by_shape = {use.tensor.shape: use for use in dropped if use.tensor and use.updates}
        for made, event in late.items():
            replaced = by_shape.get(event.shape)
            if event.is_remade_layer or replaced:
                first = _Remade(event, None if event.is_remade_layer else replaced, step.site)
                self._remade.setdefault(made, first).steps += 1

    def _note_replacements(self, step: Stepped) -> None:
        """Note the parameters that get the gradient which this optimizer lacks.

        Either the optimizer has nothing at all to apply, or a parameter that is newer than it has
        come for each of its own that gets nothing.
        """
        held = [self._use[key] for key in (*step.applied, *step.without_gradient)]
        deposits = sum(use.deposits for use in held)
        # A gradient that the program assigns, as a first-order meta-learner does, is not pending.
        is_old = self._step_deposits.get(step.stepper) == deposits and held and held[0].pending
        is_starved = bool(is_old) or not (step.applied or any(use.is_lost for use in held))
        self._step_deposits[step.stepper] = deposits
        unused = held if is_starved else [u for u in held[len(step.applied) :] if not u.is_lost]
        lacking = unused or ([self._use[key] for key in step.frozen] if is_starved else [])
        if not lacking:
            for waiting in self._waiting.values():
                waiting.served_steppers.add(step.stepper)
            return
        fed = []
        for waiting in self._waiting.values():
            before = waiting.deposits_at_step.get(step.stepper, 0)
            waiting.deposits_at_step[step.stepper] = waiting.use.deposits
            if waiting.use.deposits > before and not waiting.use.in_optimizer:
                fed.append(waiting)
        newer = [waiting for waiting in fed if waiting.facts.is_newer_than_optimizers]
        has_successors = _shapes(lacking) <= _shapes([waiting.use for waiting in newer])
        for waiting in fed:
            is_newer = waiting.facts.is_newer_than_optimizers
            if is_starved or (has_successors and is_newer):
                cause: Cause = "replaced" if unused else "made-later" if is_newer else "left-out"
                waiting.lacked_by[step.stepper] = _Verdict(cause, lacking[0].optimizer, step.site)
            else:
                waiting.served_steppers.add(step.stepper)

    def _is_idle(self, waiting: _Waiting) -> bool:
        """Whether its optimizer has let several gradients pass, and no step is in sight."""
        use, possible = waiting.use, waiting.facts.possible_steps
        if not (use.optimizer and self._use.is_left_waiting(use)):
            return False
        if not self._use.steps and any(other.is_inspected for other in self._use.values()):
            return False  # the gradients may be all that the program wants
        stepping = (one for site in self._step_sites if site for one in (site, *site.callers))
        return possible is not None and possible <= set(map(line_of, stepping))

    def _verdict(self, waiting: _Waiting) -> _Verdict | None:
        facts, use = waiting.facts, waiting.use
        if use.in_optimizer:
            return (
                _Verdict("idle-optimizer", use.optimizer, None) if self._is_idle(waiting) else None
            )
        for stepper, verdict in waiting.lacked_by.items():
            if stepper not in waiting.served_steppers or facts.is_newer_than_optimizers:
                return verdict
        peer = next((key for key in facts.peers if key in self._steps), None)
        if peer is None:
            return None
        cause: Cause = "made-later" if facts.is_newer_than_optimizers else "left-out"
        cause = cause if facts.is_registered else "unregistered"
        return _Verdict(cause, self._use[peer].optimizer, self._steps[peer])

    def _found(self, verdict: _Verdict, group: list[_Waiting]) -> Found:
        # The title and `tensors` begin with the parameter that the guilty span makes.
        group.sort(key=lambda one: (one.backwards, span_of(one.use.made), -one.facts.key))
        first, made = group[0], group[0].use.made
        earliest = (one.facts.key for one in group if one.backwards == first.backwards)
        network = self._use.network(earliest, leading=first.facts.key)
        at_optimizer, advice = _WORDS[verdict.cause]
        snapshot = first.facts.snapshot
        marks = {w.facts.key: Mark(0, self._spec.name, "never updated", w.use.made) for w in group}
        graph = marked(snapshot, marks) if snapshot else None
        entry = first_use(graph, {m.node for m in graph.marks if m.site == made}) if graph else None
        unknown = [] if made else ["The line that made it is unknown: it ran before the watch."]
        finding = Finding(
            self._spec.name,
            f"{network} takes part in the loss, but is never updated",
            made,
            verdict.optimizer,
            verdict.step or first.backward,
            verdict.cause,
            labels(
                ("blame", made, "makes the parameter"),
                (
                    "related",
                    verdict.optimizer,
                    at_optimizer.format(module=first.facts.module or "the model"),
                ),
                ("related", entry, "puts it in the graph"),
                ("related" if verdict.step else "needed", first.backward, "computes its gradient"),
                ("needed", verdict.step, "does not update it"),
            ),
            (*unknown, advice),
            tuple(dict.fromkeys(waiting.use.name for waiting in group)),
            count=first.use.deposits,
            after_backwards=first.backwards,
        )
        return Found(finding, graph if graph and graph.marks else None)

    def _found_remade(self, remade: _Remade) -> Found:
        made, old, backward = remade.first.made, remade.replaced, self._use.latest_line
        title = "a layer is made again in every forward pass, so it never learns"
        cause: Cause = "made-in-forward"
        advice = _WORDS[cause][1]
        if old is not None:
            title = f"{old.name} is replaced at each step, so the optimizer no longer updates it"
            cause, advice = "replaced", _CHANGE_IN_PLACE
        finding = Finding(
            self._spec.name,
            title,
            made,
            old.optimizer if old else None,
            remade.step,
            cause,
            labels(
                ("related", old.optimizer if old else None, "holds the first one"),
                ("blame", made, "makes a new parameter each time"),
                ("related", backward, "computes its gradient"),
                ("needed", remade.step, "does not update it"),
            ),
            (advice,),
            (old.name,) if old else (),
            count=remade.steps,
        )
        snapshot = self._use.snapshots.get(backward)
        mark = Mark(0, self._spec.name, "made again at each step", made)
        graph = marked(snapshot, {remade.first.key: mark}) if snapshot else None
        return Found(finding, graph if graph and graph.marks else None)


def _shapes(uses: list[LeafUse]) -> Counter[tuple[int, ...] | None]:
    return Counter(use.tensor.shape if use.tensor else None for use in uses)
