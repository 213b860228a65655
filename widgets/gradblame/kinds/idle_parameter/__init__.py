"""`idle-parameter`: a parameter gets no gradient, gets only zeros, or never moves."""

from gradblame.kinds.idle_parameter.rule import IdleParameterRule
from gradblame.kinds.spec import CauseSpec, Drawing, KindSpec

_AT_OP = Drawing(
    "stops the gradient",
    phase="derivative",
    outcome_phase="step",
)
_AFTER_BACKWARD = Drawing(
    "leaves a parameter as it was",
    phase="backward",
    outcome_phase="step",
)

KIND = KindSpec(
    name="idle-parameter",
    rule=IdleParameterRule,
    collector=f"{__name__}.collector:IdleParameterCollector",
    is_warning=True,
    explains_links=("requires-grad", "loss", "gradient", "non-zero", "kept", "updater", "moves"),
    causes={
        "dies": CauseSpec("An operation passes no gradient on to it.", drawing=_AT_OP),
        "cancels": CauseSpec("Its gradients add up to zero.", drawing=_AT_OP),
        "dropped": CauseSpec("What is computed from it reaches no loss."),
        "unused": CauseSpec("No loss uses it."),
        "not-asked": CauseSpec("Backward is asked for other inputs only."),
        "no-backward": CauseSpec("Backward is never called."),
        "frozen": CauseSpec("Its optimizer holds only frozen parameters."),
        "attribute": CauseSpec("The assignment that should unfreeze it has no effect."),
        "cleared": CauseSpec("Its gradient is cleared before each step.", drawing=_AFTER_BACKWARD),
        "stopped": CauseSpec("It is frozen after its first steps."),
        "not-stored": CauseSpec("Its update goes into a new tensor."),
        "not-updated": CauseSpec("Nothing applies its gradient."),
        "remade": CauseSpec("It is made again after each update."),
        "stalled": CauseSpec("No update of it lasts.", drawing=_AFTER_BACKWARD),
        "zero-rate": CauseSpec("Its learning rate is zero.", drawing=_AFTER_BACKWARD),
        "too-small": CauseSpec("Each update is rounded away.", drawing=_AFTER_BACKWARD),
    },
    silent_clause="a parameter does not learn",
    drawing=Drawing(
        "leaves a parameter idle",
        phase="forward",
        outcome_phase="step",
    ),
)
