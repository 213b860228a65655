"""`nan-gradient`: a NaN or an infinity gets into a gradient, or does other harm."""

from dataclasses import replace

from gradblame.kinds.nan_gradient.rule import NanGradientRule
from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing

_IN_FORWARD = Drawing(
    "makes it NaN or infinite",
    phase="forward",
    outcome_phase="step",
    quotes_labels=True,
)
_IN_BACKWARD = replace(_IN_FORWARD, phase="derivative")

KIND = KindSpec(
    name="nan-gradient",
    rule=NanGradientRule,
    collector=f"{__name__}.collector:NanGradientCollector",
    messages=("returned nan values in its",),  # raised only in anomaly mode
    explains_links=("finite",),
    causes={
        "undefined": CauseSpec("An operation gets an input for which it has no finite result."),
        "overflow": CauseSpec("A value grows too large for its dtype.", is_divergence=True),
        "constant": CauseSpec("An infinity that the program writes itself turns into NaN."),
        "derivative": CauseSpec(
            "The forward pass is finite, but one derivative is not.", drawing=_IN_BACKWARD
        ),
        "input": CauseSpec("A value is already NaN or infinite when it reaches PyTorch."),
        "update": CauseSpec("An update makes a weight NaN or infinite.", is_divergence=True),
        "other-rank": CauseSpec("The gradient of another process is NaN or infinite."),
    },
    silent_clause="a gradient is NaN or infinite",
    drawing=_IN_FORWARD,
    judging=Judging(may_lack_reference=True, turns_non_finite=True),
    repairing=Repairing(
        ("stable-form", "finite-mask", "safe-input"), wrong_edits=("scrub-gradient",)
    ),
)
