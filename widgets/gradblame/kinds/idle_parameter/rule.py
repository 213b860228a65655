"""Warns of each parameter that has failed at one link for several steps, and says why."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.idle_parameter.event import GradientStops, StepWithoutEffect
from gradblame.kinds.marked_graphs import joined, marked
from gradblame.kinds.naming import UPDATE_IN_PLACE, WATCH_DEEPLY, span_of
from gradblame.kinds.spec import KindSpec
from gradblame.model.events import Event, Stepped
from gradblame.model.finding import Cause, Finding
from gradblame.model.graph import Graph, Mark
from gradblame.model.parameters import largest_modules
from gradblame.model.site import Site
from gradblame.record.gradient_use import ENOUGH_STEPS, GradientUse, LeafUse

_FREEZE = "If it should not learn, freeze it with `requires_grad_(False)`."
_NO_GRADIENT = "{} is in an optimizer, but never gets a gradient"
_ZERO = "the gradient of {} is always zero"
_NO_UPDATE = "{} gets a gradient, but nothing updates it"
_MAKES = "makes the parameter"
_UNFREEZE = "Call `requires_grad_(True)` on the parameters that should learn."

# For each cause, the more telling ones first: the title, the guilty line's label, and what to do.
_WORDS: dict[Cause, tuple[str, str, str]] = {
    "dies": (_ZERO, "`{op}` gets a gradient, and passes none on to it", ""),
    "no-backward": (
        _NO_GRADIENT,
        "no backward call gives it a gradient",
        "Call `backward()` on the loss before each step.",
    ),
    "not-asked": (
        _NO_GRADIENT,
        "leaves it out of `inputs`",
        f"Add it to `inputs`, or remove that argument. {_FREEZE}",
    ),
    "attribute": (
        "{} is still frozen",
        "only sets an attribute that PyTorch does not read",
        "Call `requires_grad_(True)` on the module, and check that an optimizer holds it.",
    ),
    "not-stored": (_NO_UPDATE, "computes a new tensor, and leaves it as it was", UPDATE_IN_PLACE),
    "not-updated": (
        _NO_UPDATE,
        _MAKES,
        "If it should learn, check that an optimizer holds it and steps. If that only starts "
        f"later, as after a warm-up, watch a longer run. {_FREEZE}",
    ),
    "stopped": ("{} is frozen after its first steps", "freezes it", _UNFREEZE),
    "remade": (
        "{} is made again after each update",
        "makes a new parameter each time",
        "No parameter got a second update. Make the model and its optimizer once, before the loop.",
    ),
    "stalled": (
        "{} is updated, but each backward call after the first finds the same values",
        "writes to it last",
        "Either this write changes nothing, as with a learning rate or a gradient of 0, or it "
        "puts the old values back.",
    ),
    "dropped": (
        _NO_GRADIENT,
        "this result comes from it, and reaches no loss",
        f"Use this result on the way to the loss. {_FREEZE}",
    ),
    "cleared": (
        "the gradient of {} is cleared before every step",
        "clears it",
        f"Clear the gradient before backward or after the step. {_FREEZE}",
    ),
    "zero-rate": (
        "{} is stepped with a learning rate of 0",
        "has done so at each of the latest steps",
        "Check the learning rate of its group. If a scheduler sets it, check how often that steps.",
    ),
    "too-small": ("{} gets a gradient, but its values never change", "has no effect on it", ""),
    "frozen": ("{} is frozen, and its optimizer holds nothing else", _MAKES, _UNFREEZE),
    "cancels": (
        _ZERO,
        "gives it a gradient that another use cancels",
        "The loss does not depend on it, as when it adds the same amount to both sides of a "
        f"difference. Check that the two sides are meant to share it. {_FREEZE}",
    ),
    "unused": (_NO_GRADIENT, _MAKES, f"Use it in the forward pass. {_FREEZE}"),
    "": (
        _ZERO,
        _MAKES,
        "Where the gradient becomes zero is unknown. Check the hooks on its way, and what "
        "the program does to `.grad` before the step.",
    ),
}
# By words in an op's name: why its derivative can be zero everywhere.
_WHY_ZERO = {
    ("round", "floor", "ceil", "trunc", "sign", "sgn"): (
        "A step function has the derivative 0. Use a smooth function, or pass the gradient "
        "straight through with `x + (y - x).detach()`, where `y` is the result for `x`."
    ),
    ("relu", "relu6", "threshold", "clamp", "clip", "hardtanh"): (
        "Every input lies where this function is flat. Check the size and the sign of its input, "
        "or use a function that is nowhere flat, such as `leaky_relu`."
    ),
    ("sigmoid", "tanh"): (
        "Every input is so large that the derivative rounds to 0. Scale the input down."
    ),
    ("softmax", "entropy"): (
        "A softmax is constant if it runs over one score, or if one score is far above the "
        "others. Check its `dim`, and the shape and the size of its input."
    ),
    ("torch.compile",): "Use `gradblame run --eager` to find the line inside the compiled code.",
    ("loss",): (
        "The loss is flat for these values. Check that its two arguments differ, and that the "
        "targets are not all ignored."
    ),
}
_LATE = (
    "At first it was not zero. If the loss is now at its minimum, this is harmless. If not, a "
    "large update may be the cause, so try a lower learning rate."
)
_NONE = "Its `backward` returns None for that input. Return a gradient for it."
_OTHER_ZERO = (
    "Its derivative for that input is zero. Check whether another operand is all "
    "zeros, or selects none of that input."
)


class _Reason(NamedTuple):
    """Why a parameter is idle, and the guilty line."""

    cause: Cause
    site: Site | None


class IdleParameterRule(Rule):
    """Reads the record of each leaf, and adds what the collector has found out."""

    def __init__(self, spec: KindSpec, use: GradientUse, note: Callable[[str], None]) -> None:
        super().__init__(spec, use, note)
        self._stops: dict[tuple[int, int], GradientStops] = {}
        """By leaf, and the step since which its gradient has been zero."""
        self._unmoved: dict[int, tuple[StepWithoutEffect, range]] = {}
        """By leaf: its latest such updates in a row, and the one with the highest rate."""
        self._futile: dict[int, Stepped] = {}
        """By leaf: a step that had no gradient to apply, or only frozen leaves."""

    def on_step(self, event: Stepped) -> None:
        if not event.applied:
            self._futile.update(dict.fromkeys(event.without_gradient or event.frozen, event))

    def on_event(self, event: Event) -> tuple[()]:
        if isinstance(event, GradientStops):
            self._stops.update({(key, self._use[key].zeros_since): event for key in event.leaves})
        elif isinstance(event, StepWithoutEffect):
            for key in event.leaves:
                now = self._use[key].updates
                best, row = self._unmoved.get(key, (event, range(0)))
                if not row or now > row.stop:
                    best, row = event, range(now, now)
                best = max(best, event, key=lambda step: step.rate or 0)
                self._unmoved[key] = best, range(row.start, now + 1)
        return ()

    def conclusions(self) -> Iterator[Found]:
        uses = sorted(self._use.items(), reverse=True)
        most_updates = max((u.updates or u.other_writes or u.changes for _, u in uses), default=0)
        has_network = any(use.is_parameter for _, use in uses)
        reasons = {
            key: reason
            for key, use in uses
            if (reason := self._reason(key, use, most_updates, has_network))
        }
        names = [self._use[key].name for key in reasons]
        others = {use.name for _, use in uses}.difference(names) if names else ()
        groups: dict[tuple[Cause, object], list[int]] = {}
        for (key, reason), module in zip(
            reasons.items(), largest_modules(names, others), strict=True
        ):
            # A whole module gets one warning, and not one for each line that makes a layer of it.
            place = module if reason.site is self._use[key].made else span_of(reason.site)
            groups.setdefault((reason.cause, place), []).append(key)
        for keys in sorted(
            groups.values(), key=lambda one: list(_WORDS).index(reasons[one[0]].cause)
        ):
            yield self._found(reasons[keys[0]], keys)

    def _reason(
        self, key: int, use: LeafUse, most_updates: int, has_network: bool
    ) -> _Reason | None:
        link, stop, uses = use.failed_link, self._stops.get((key, use.zeros_since)), self._use
        at_stop = _Reason("cancels" if stop.cancels else "dies", stop.site) if stop else None
        stopped = uses.stopped_link(use)
        if "requires-grad" in (link, stopped) and use.has_false_flag:
            return _Reason("attribute", use.frozen_by)
        # To freeze a layer is common, but not after one or two updates.
        if stopped == "requires-grad" and min(use.updates, use.deposits) < ENOUGH_STEPS:
            return _Reason("stopped", use.frozen_by) if use.frozen_by else None
        futile = self._futile.get(key) if uses.steps >= ENOUGH_STEPS else None
        if link == "requires-grad" and futile and not futile.without_gradient:
            return _Reason("frozen", use.made)
        is_only_cleared = not (uses.backwards or uses.steps) and uses.period >= ENOUGH_STEPS
        if link == "loss" and not uses.deposit_calls and (futile or is_only_cleared):
            return _Reason("no-backward", futile.site if futile else use.optimizer)
        if link == "loss" and use.empty_steps >= ENOUGH_STEPS:
            return _Reason("dropped" if use.last_used else "unused", use.last_used or use.made)
        if link == "gradient" and use.empty_steps >= ENOUGH_STEPS:
            # Otherwise it lies behind a cut, which is a finding or is meant.
            return _Reason("not-asked", use.last_used) if use.is_unasked else at_stop
        is_zero = link == "non-zero" and min(use.zero_gradients, use.updates) >= ENOUGH_STEPS
        if is_zero or (stopped == "non-zero" and at_stop):
            return at_stop or _Reason("", use.made)
        if link == "kept" and use.lost_steps >= ENOUGH_STEPS:
            return _Reason("cleared", use.lost_at)
        # Beside a network, a plain leaf is an input, to which an attack adds its gradient.
        if link == "updater" and use.is_rebound and (use.is_parameter or not has_network):
            return _Reason("not-stored", use.updated_by)
        if link == "updater" or (stopped == "updater" and most_updates < ENOUGH_STEPS):
            return _Reason("not-updated", use.made) if self._has_waited(use) else None
        if link == "moves" and use.stalls >= ENOUGH_STEPS:
            return _Reason("stalled", use.updated_by or use.made)
        step, row = self._unmoved.get(key, (None, range(0)))
        if step and use.updates in row:
            if link == "moves" and use.unmoved_steps >= ENOUGH_STEPS:
                return _Reason("zero-rate" if step.rate == 0 else "too-small", step.site)
            if link != "moves" and len(row) > ENOUGH_STEPS:
                return _Reason("zero-rate", step.site)
        is_remade = use.updates and uses.used_once[use.made, use.name] >= ENOUGH_STEPS
        return _Reason("remade", use.made) if is_remade and most_updates == 1 else None

    def _has_waited(self, use: LeafUse) -> bool:
        """Whether several gradients have come that were meant for it, and not for an input."""
        if use.in_optimizer and not use.updates:
            return self._use.is_left_waiting(use)
        if use.is_loose_number:
            return self._use.steps >= ENOUGH_STEPS
        # A saliency map reads only an input's gradient.
        serves_another = use.last_deposit and use.last_deposit.was_read and not use.is_inspected
        return use.is_parameter and use.rounds >= ENOUGH_STEPS and not serves_another

    def _found(self, reason: _Reason, keys: list[int]) -> Found:
        (cause, site), first = reason, self._use[keys[0]]
        title, label, advice = _WORDS[cause]
        stop = self._stops[keys[0], first.zeros_since] if cause in ("dies", "cancels") else None
        step = self._futile[keys[0]] if cause == "frozen" else first.first_empty_step
        if stop and cause == "dies":
            title, advice = (title, _OTHER_ZERO) if first.updates else (_NO_GRADIENT, _NONE)
            words = set(stop.op.lower().split("_"))
            advice = next((why for ops, why in _WHY_ZERO.items() if words & set(ops)), advice)
        elif cause == "not-updated":
            title += " any more" if first.updates else ""
        elif cause == "zero-rate" and (rate := self._unmoved[keys[0]][0].rate):
            title = title.removesuffix("0") + f"{rate:.2g} or less"
        elif cause == "too-small":
            advice = self._why_unmoved(keys[0])
        elif cause == "unused" and not any(use.has_had_signal for use in self._use.values()):
            advice = f"Either no loss uses it, or its path is cut. {WATCH_DEEPLY}"
        is_late = title == _ZERO and first.has_faded
        title = "the gradient of {} has become zero" if is_late else title
        needed = step.site if step and not first.updates else None
        steps = first.zeros_in_a_row if is_late else max(first.updates, first.empty_steps, 1)
        finding = Finding(
            self._spec.name,
            title.format(self._use.network(keys)),
            site,
            None,
            needed,
            cause,
            labels(
                ("related", first.made if site != first.made else None, _MAKES),
                ("blame", site, label.format(op=stop and stop.op)),
                ("related", first.optimizer if cause == "not-updated" else None, "holds it"),
                ("needed", needed, "steps it with no gradient"),
            ),
            (_LATE, advice) if is_late else (advice,),
            tuple(self._use[key].name for key in keys),
            count=len(self._unmoved[keys[0]][1]) if cause == "zero-rate" else steps,
        )
        return Found(finding, self._graph(site, keys, stop))

    def _why_unmoved(self, key: int) -> str:
        step, tensor = self._unmoved[key][0], self._use[key].tensor
        facts = f"At one of these steps its gradient was at most {step.largest_gradient:.2g}"
        facts += "." if step.rate is None else f", and the learning rate was {step.rate:.2g}."
        dtype = tensor.dtype if tensor else "its dtype"
        advice = (
            "Keep the parameters in float32, and use `torch.autocast` for speed."
            if dtype in ("bfloat16", "float16")
            else "Raise the learning rate, or find what makes the gradient so small."
        )
        return f"{facts} An update that is too small for {dtype} is rounded away. {advice}"

    def _graph(
        self, site: Site | None, keys: list[int], stop: GradientStops | None
    ) -> Graph | None:
        if stop and stop.snapshot:
            return marked(
                stop.snapshot, {stop.node: Mark(0, self._spec.name, "gradient stops", site)}
            )
        snapshots = list(self._use.snapshots.values())
        home = next((one for one in snapshots if keys[0] in one.keys), None)
        if not snapshots:
            return None
        leaves = {key: tensor for key in keys if (tensor := self._use[key].tensor)}
        is_maker = site is self._use[keys[0]].made
        sites = {key: self._use[key].made if is_maker else site for key in keys}
        marks = {key: Mark(0, self._spec.name, "does not learn", sites[key]) for key in keys}
        return marked(home or joined(snapshots[:1], leaves), marks)
