"""`overwritten`: a saved tensor's version moved before backward needed it."""

from gradblame.kinds.overwritten.rule import OverwrittenRule
from gradblame.kinds.spec import CauseSpec, Drawing, KindSpec, Repairing
from gradblame.model.graph import VERSION_MOVED

KIND = KindSpec(
    name="overwritten",
    rule=OverwrittenRule,
    collector=f"{__name__}.collector:OverwrittenCollector",
    always_raises=True,
    messages=("needed for gradient computation has been modified by an inplace operation",),
    causes={
        "step": CauseSpec(is_weight_update=True),
        "fused": CauseSpec(is_weight_update=True),
        **dict.fromkeys(
            (
                "in-place",
                "index",
                "out",
                "inplace-flag",
                "max-norm",
                "broadcast",
                "collective",
                "internal",
            ),
            CauseSpec(),
        ),
    },
    raised_clause="a saved tensor is overwritten before backward needs it",
    drawing=Drawing("overwrites", broken_state=VERSION_MOVED),
    repairing=Repairing(
        families=(
            "inplace-flag",
            "out-of-place",
            "clone-saved",
            "clone-written",
            "carried-state",
            "detach",
            "reorder",
            "recompute",
            "uncache",
            "empty-lists",
            "restrict-inputs",
        ),
        blamed="overwrite",
        wrong_edits=("through-data", "retain-against-step"),
        advice={
            "internal": "PyTorch's own formula makes this write. Write the function out in "
            "simpler operations, such as `exp` and `sum` for a softmax."
        },
    ),
)
