"""`stray-gradient`: gradient applied twice, applied by another loss's optimizer, or never used."""

from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing
from gradblame.kinds.stray_gradient.rule import StrayGradientRule

_STILL_APPLIED = "it trains exactly as before, with the stray gradient in it"

KIND = KindSpec(
    name="stray-gradient",
    rule=StrayGradientRule,
    explains_links=("updater",),
    causes={
        "twice": CauseSpec(
            "The same gradient is applied twice.", masked_if_unchanged=_STILL_APPLIED
        ),
        "foreign": CauseSpec(
            "An optimizer applies the gradient of another loss.", masked_if_unchanged=_STILL_APPLIED
        ),
        "piles-up": CauseSpec(
            "It piles up in a network that is not being trained.", passes_tests=True
        ),
    },
    silent_clause="a gradient arrives in the wrong place",
    drawing=Drawing(
        "leaves a stray gradient",
        phase="backward",
        outcome_phase="step",
    ),
    judging=Judging(
        expects="path",
        expected_change="the unedited program applied the stray gradient too",
    ),
    repairing=Repairing(
        families=("zero-grad", "detach", "freeze", "restrict-inputs"),
        blamed="accumulation",
    ),
)
