"""`missing-gradient`: a gradient is asked for where none can arrive, and nothing was cut."""

from dataclasses import replace

from gradblame.kinds.missing_gradient.rule import MissingGradientRule
from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing

NOT_A_LEAF = "can't optimize a non-leaf Tensor"

_NO_GRADIENT = Drawing(
    "makes a tensor that gets no gradient",
    phase="forward",
    has_outcome_box=True,
)
_NON_LEAF_READ = replace(
    _NO_GRADIENT,
    verb="makes a tensor that is not a leaf",
    outcome_phase="step",
)
_NON_LEAF_REFUSED = replace(_NON_LEAF_READ)

KIND = KindSpec(
    name="missing-gradient",
    rule=MissingGradientRule,
    collector=f"{__name__}.collector:MissingGradientCollector",
    messages=(
        NOT_A_LEAF,
        "appears to not have been used in the graph",
        "of the differentiated Tensors does not require grad",
        "can't retain_grad on Tensor that has requires_grad=False",
    ),
    causes={
        "non-leaf-read": CauseSpec(
            "Backward fills the `.grad` of leaves only.", drawing=_NON_LEAF_READ
        ),
        "non-leaf-optimized": CauseSpec(
            "An optimizer can update leaves only.", drawing=_NON_LEAF_REFUSED
        ),
        "unused-input": CauseSpec("The output was not computed from one of the inputs."),
        "input-without-grad": CauseSpec("One of the inputs does not require grad."),
    },
    raised_clause="a gradient is asked for where none can arrive",
    drawing=_NO_GRADIENT,
    judging=Judging(may_lack_reference=True),
    repairing=Repairing(("in-place-update", "make-leaf", "retain-grad", "grad-inputs")),
)
