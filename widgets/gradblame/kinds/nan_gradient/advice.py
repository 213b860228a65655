"""Says what to do about the op that first made a value NaN or infinite."""

from __future__ import annotations

from gradblame.kinds.naming import WATCH_DEEPLY
from gradblame.kinds.nan_gradient.event import GradientNotFinite

_ABOVE_ZERO = "Keep its input above 0: add a small constant, or use `clamp(min=1e-12)`."
_INSIDE_ONE = "Keep its input inside the range: `clamp(-1 + 1e-6, 1 - 1e-6)`."
_DENOMINATOR = "Keep the denominator away from 0: add a small constant to it, or clamp it."
_BY_OP = {
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10"), _ABOVE_ZERO),
    **dict.fromkeys(("acos", "arccos", "asin", "arcsin", "atanh", "arctanh"), _INSIDE_ONE),
    **dict.fromkeys(("div", "truediv", "rdiv", "rtruediv", "reciprocal"), _DENOMINATOR),
    "pow": "Keep the base above 0 if the exponent is negative or is not a whole number.",
}
_STABLE_LOGS = {"softmax": "log_softmax", "sigmoid": "logsigmoid"}
_GENERAL = "Keep its input away from those values, before the operation runs."
_NOT_AFTERWARDS = (
    "Masking the result afterwards does not help: backward still runs the operation's derivative, "
    "and 0 times infinity is NaN."
)
_SCALE_DOWN = (
    "scale them down, use a stable form such as `logsumexp` or `softplus`, or compute this part "
    "in a wider dtype."
)
_WHOLE_ROWS = (
    "Use a finite value in its place, such as `torch.finfo(dtype).min`, or keep the rows that "
    "hold only -inf out of the computation."
)
_STATISTICS_STAY = (
    "Running statistics change in the forward pass, so skipping the step does not protect them. "
    "Training does not read them, and every result in eval mode is wrong."
)
_NORMALISE_ROWS = ("softmax", "attention", "logsumexp", "cross_entropy")


def advice_for(event: GradientNotFinite) -> list[str]:
    """Return the finding's notes, of which the last says what to do."""
    if not event.traced:
        return [f"The line that first made a NaN is unknown. {WATCH_DEEPLY}"]
    if not event.cause:
        return [
            "The line that first made it is unknown: it ran out of sight, or before the watch "
            "began. Test the values with `torch.isfinite` at earlier lines."
        ]
    notes = [_NOT_AFTERWARDS] if event.left_out else []
    if event.harm == "statistics":
        notes.append(_STATISTICS_STAY)
    return [*notes, _advice(event)]


def _advice(event: GradientNotFinite) -> str:
    if event.cause == "overflow" and event.was_updated:
        return (
            "If the values grow from step to step, lower the learning rate or clip the gradient. "
            f"Otherwise {_SCALE_DOWN}"
        )
    if event.cause == "overflow":
        return f"The values are too large before any update, so {_SCALE_DOWN}"
    if event.cause == "constant" and any(part in event.turned_nan_op for part in _NORMALISE_ROWS):
        return _WHOLE_ROWS
    if event.cause == "constant" and event.spread_by:
        return f"Replace or drop those elements before {event.spread_by} computes with them."
    if event.cause == "constant":
        return "Use a finite value in its place, or drop those elements before computing with them."
    if event.cause == "input":
        return "Find where those values come from, and replace or drop them before this line."
    if event.cause == "other-rank":
        return (
            "This rank's own gradient was finite at the step that spoilt the weights. Read the "
            "reports of the other ranks, whose gradients are added to it. If none of them names a "
            "line, lower the learning rate."
        )
    if event.loses_eps:
        return "Keep the weights in float32 and use `torch.autocast`, or pass `eps=1e-4`."
    if event.cause == "update":
        return "Lower the learning rate, or clip the gradient."
    if event.op == "log" and event.fed_by in _STABLE_LOGS:
        return f"Use `{_STABLE_LOGS[event.fed_by]}` in place of `{event.fed_by}` and `log`."
    return _BY_OP.get(event.op.rstrip("_"), _GENERAL)
