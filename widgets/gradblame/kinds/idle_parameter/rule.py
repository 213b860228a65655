"""Warns of each parameter that has failed at one link for several steps, and says why."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gradblame.kinds.base_rule import Found, Rule, labels
from gradblame.kinds.idle_parameter.event import (
    FlagIgnored,
    GradientStops,
    RateIsZero,
    ResultDropped,
    StepWithoutEffect,
)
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
_UNMOVED = "{} gets a gradient, but its values never change"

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
        "makes the parameter",
        "`{attribute} = True` only sets an attribute that PyTorch does not read. Call "
        "`requires_grad_(True)` on the module, and check that an optimizer holds its parameters.",
    ),
    "not-stored": (_NO_UPDATE, "computes a new tensor, and leaves it as it was", UPDATE_IN_PLACE),
    "not-updated": (
        _NO_UPDATE,
        "makes the parameter",
        "No parameter was updated in this run. If it should learn, give it to an optimizer and "
        "call `step()`, or change it in place under `torch.no_grad()`.",
    ),
    "remade": (
        "{} is made again after each update",
        "makes a new parameter each time",
        "No parameter got a second update. Make the model and its optimizer once, before the loop.",
    ),
    "stalled": (
        "{} is updated, but has the same values at every backward call",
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
        _UNMOVED,
        "steps it with a learning rate of 0",
        "Check the learning rate of its group, and that a scheduler raises it.",
    ),
    "rate-ended": (
        "{} has stopped learning",
        "has stepped it with a learning rate of 0 at each of its latest steps",
        "If that is too early, check what lowers the rate, and how often it is called.",
    ),
    "too-small": (_UNMOVED, "leaves its values as they were", ""),
    "not-stepped": (
        "{} gets a gradient, but its optimizer has not stepped",
        "makes the parameter",
        "Call this optimizer's `step()`. If that only starts later, as after a warm-up, watch a "
        "longer run.",
    ),
    "left-out": (
        "{} gets a gradient, but is in no optimizer",
        "makes the tensor",
        "Give it to the optimizer. If it should not learn, make it without `requires_grad`.",
    ),
    "frozen": (
        "{} is frozen, and its optimizer holds nothing else",
        "makes the parameter",
        "Call `requires_grad_(True)` on the parameters that should learn.",
    ),
    "cancels": (
        _ZERO,
        "gives it a gradient that another use cancels",
        "The loss does not depend on it, as when it adds the same amount to both sides of a "
        f"difference. Check that the two sides are meant to share it. {_FREEZE}",
    ),
    "unused": (_NO_GRADIENT, "makes the parameter", f"Use it in the forward pass. {_FREEZE}"),
    "": (
        _ZERO,
        "makes the parameter",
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
    ("loss",): (
        "The loss is flat for these values. Check that its two arguments differ, and that the "
        "targets are not all ignored."
    ),
}
_NONE = "Its `backward` returns None for that input. Return a gradient for it."
_OTHER_ZERO = (
    "Its derivative for that input is zero at every step. Check whether another operand is all "
    "zeros, or selects none of that input."
)


class _Reason(NamedTuple):
    """Why a parameter is idle, and the guilty line."""

    cause: Cause
    site: Site | None


class _Totals(NamedTuple):
    """Facts about all leaves together."""

    most_updates: int
    has_parameters: bool


class IdleParameterRule(Rule):
    """Reads the record of each leaf, and adds what the collector has found out."""

    def __init__(self, spec: KindSpec, use: GradientUse, note: Callable[[str], None]) -> None:
        super().__init__(spec, use, note)
        self._stops: dict[int, GradientStops] = {}
        self._dropped: dict[int, _Reason] = {}
        self._flags: dict[int, str] = {}
        self._unmoved: dict[int, StepWithoutEffect] = {}
        """The step with the highest learning rate."""
        self._at_rate_zero: dict[int, tuple[int, int, Site | None]] = {}
        """By leaf: the first and the last of its latest updates in a row, and their line."""
        self._futile: dict[int, tuple[Stepped, int]] = {}
        """By leaf: a step with only frozen leaves, or before any backward call, and its count."""

    def on_step(self, event: Stepped) -> None:
        if not (event.applied or (event.without_gradient and self._use.deposit_calls)):
            for key in event.without_gradient or event.frozen:
                self._futile[key] = event, self._futile.get(key, (event, 0))[1] + 1

    def on_event(self, event: Event) -> tuple[()]:
        if isinstance(event, GradientStops):
            self._stops.update(dict.fromkeys(event.leaves, event))
        elif isinstance(event, ResultDropped):
            cause: Cause = "not-asked" if event.is_backward else "dropped"
            self._dropped[event.leaf] = _Reason(cause, event.site)
            self._use[event.leaf].in_loss |= event.is_backward
        elif isinstance(event, FlagIgnored):
            for key in event.leaves:
                self._flags[key], self._use[key].is_frozen = event.attribute, True
        elif isinstance(event, RateIsZero):
            for key in event.leaves:
                now = self._use[key].updates
                first, last, _ = self._at_rate_zero.get(key, (now, now, None))
                self._at_rate_zero[key] = first if now - last < 2 else now, now, event.site
        elif isinstance(event, StepWithoutEffect):
            self._unmoved[event.leaf] = event
        return ()

    def conclusions(self) -> Iterator[Found]:
        uses = sorted(self._use.items(), reverse=True)
        totals = _Totals(
            max((use.updates or use.other_writes or use.changes for _, use in uses), default=0),
            any(use.is_parameter for _, use in uses),
        )
        reasons = {key: reason for key, use in uses if (reason := self._reason(key, use, totals))}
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

    def _reason(self, key: int, use: LeafUse, totals: _Totals) -> _Reason | None:
        link, stop, uses = use.failed_link, self._stops.get(key), self._use
        at_stop = _Reason("cancels" if stop.cancels else "dies", stop.site) if stop else None
        if link == "requires-grad" and key in self._flags:
            return _Reason("attribute", use.made)
        if link == "loss" and use.in_optimizer and not (uses.backwards or uses.steps):
            return _Reason("no-backward", use.optimizer) if uses.period >= ENOUGH_STEPS else None
        if (futile := self._futile.get(key)) and futile[1] >= ENOUGH_STEPS:
            if link == "requires-grad":
                return _Reason("frozen", use.made)
            if link == "loss" and not self._use.deposit_calls:
                return _Reason("no-backward", futile[0].site)
        if link == "loss" and use.empty_steps >= ENOUGH_STEPS:
            return self._dropped.get(key) or _Reason("unused", use.made)
        if link == "gradient" and use.empty_steps >= ENOUGH_STEPS:
            # Otherwise it lies behind a cut, which is a finding or is meant.
            dropped = self._dropped.get(key)
            return dropped if dropped and dropped.cause == "not-asked" else at_stop
        if link == "non-zero" and min(use.zero_gradients, use.updates) >= ENOUGH_STEPS:
            return at_stop or _Reason("", use.made)
        if link == "kept" and use.lost_steps >= ENOUGH_STEPS:
            return _Reason("cleared", use.lost_at)
        if link == "updater":
            return self._why_not_updated(use, totals)
        if link == "moves" and use.stalls >= ENOUGH_STEPS:
            return _Reason("stalled", use.updated_by or use.made)
        if link == "moves" and use.unmoved_steps >= ENOUGH_STEPS and key in self._unmoved:
            step = self._unmoved[key]
            return _Reason("zero-rate" if step.rate == 0 else "too-small", step.site)
        first, last, site = self._at_rate_zero.get(key, (0, 0, None))
        if not link and use.has_moved and last == use.updates and last - first >= ENOUGH_STEPS:
            return _Reason("rate-ended", site)
        is_remade = use.updates and uses.used_once[use.made, use.name] >= ENOUGH_STEPS
        return _Reason("remade", use.made) if is_remade and totals.most_updates == 1 else None

    def _why_not_updated(self, use: LeafUse, totals: _Totals) -> _Reason | None:
        if self._use.is_left_waiting(use):
            return _Reason("not-stepped", use.made)
        # Beside a network, a plain leaf is an input, to which an attack adds its gradient.
        if use.is_rebound and (use.is_parameter or not totals.has_parameters):
            return _Reason("not-stored", use.updated_by)
        if use.is_loose_number and self._use.steps >= ENOUGH_STEPS:
            return _Reason("left-out", use.made)
        # A saliency map reads only an input's gradient.
        serves_another = use.last_deposit and use.last_deposit.was_read and not use.is_inspected
        is_waiting = use.is_parameter and use.rounds >= ENOUGH_STEPS and not serves_another
        is_alone = not (self._use.steps or totals.most_updates)
        return _Reason("not-updated", use.made) if is_waiting and is_alone else None

    def _found(self, reason: _Reason, keys: list[int]) -> Found:
        (cause, site), first = reason, self._use[keys[0]]
        title, label, advice = _WORDS[cause]
        stop = self._stops.get(keys[0]) if cause in ("dies", "cancels") else None
        step = self._futile[keys[0]][0] if cause == "frozen" else first.first_empty_step
        if stop and cause == "dies":
            title, advice = (title, _why_zero(stop.op)) if first.updates else (_NO_GRADIENT, _NONE)
        elif cause == "too-small":
            advice = self._why_unmoved(keys)
        elif cause == "unused" and not any(use.has_had_signal for use in self._use.values()):
            advice = f"Either no loss uses it, or its path is cut. {WATCH_DEEPLY}"
        needed = step.site if step and not first.updates else None
        finding = Finding(
            self._spec.name,
            title.format(self._use.network(keys)),
            site,
            None,
            needed,
            cause,
            labels(
                ("related", first.made if site != first.made else None, "makes the parameter"),
                ("blame", site, label.format(op=stop and stop.op)),
                ("related", first.optimizer if cause == "not-stepped" else None, "holds it"),
                ("needed", needed, "steps it with no gradient"),
            ),
            (advice.format(attribute=self._flags.get(keys[0])),),
            tuple(self._use[key].name for key in keys),
            count=max(first.updates, first.empty_steps, 1),
        )
        return Found(finding, self._graph(site, keys, stop))

    def _why_unmoved(self, keys: list[int]) -> str:
        steps, tensor = [self._unmoved[key] for key in keys], self._use[keys[0]].tensor
        largest, rate = max(step.largest_gradient for step in steps), steps[0].rate
        facts = f"At one of these steps its gradient was at most {largest:.2g}"
        facts += "." if rate is None else f", and the learning rate was {rate:.2g}."
        dtype = tensor.dtype if tensor else "its dtype"
        advice = (
            "Keep the parameters in float32, and use `torch.autocast` for speed."
            if dtype in ("bfloat16", "float16")
            else "Raise the learning rate, or find what makes the gradient so small. A bias just "
            "before a normalisation has no effect, and can be left out."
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


def _why_zero(op: str) -> str:
    words = set(op.lower().split("_"))
    return next((why for ops, why in _WHY_ZERO.items() if words.intersection(ops)), _OTHER_ZERO)
