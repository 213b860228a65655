"""`untrained-parameter`: a parameter takes part in the loss, and nothing ever updates it."""

from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing
from gradblame.kinds.untrained_parameter.rule import UntrainedParameterRule

KIND = KindSpec(
    name="untrained-parameter",
    rule=UntrainedParameterRule,
    collector=f"{__name__}.collector:UntrainedParameterCollector",
    explains_links=("updater",),
    causes={
        "unregistered": CauseSpec("Its module's `parameters()` does not list it."),
        "left-out": CauseSpec("It was not given to the optimizer."),
        "made-later": CauseSpec("It was made after the optimizer."),
        "made-in-forward": CauseSpec(
            "Each forward pass makes it again, with random values.", draws_weights=True
        ),
        "idle-optimizer": CauseSpec("Its optimizer never steps."),
        "replaced": CauseSpec("The optimizer holds other parameters than the loss uses."),
    },
    silent_clause="a parameter gets a gradient, and is never updated",
    drawing=Drawing(
        "makes a parameter that is never updated",
        phase="forward",
        outcome_phase="step",
    ),
    judging=Judging(
        adds_update=True,
        expects="update",
        expected_change="the unedited program never updated that parameter",
    ),
    repairing=Repairing(
        ("make-leaf", "register", "hand-over", "add-step"),
        advice={
            "made-in-forward": "Make the layer in `__init__`. If its size is known only from the "
            "input, pass that size in, or use a lazy layer such as `nn.LazyLinear`."
        },
    ),
)
