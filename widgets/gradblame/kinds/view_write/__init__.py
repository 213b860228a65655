"""`view-write`: an in-place write to a view whose history autograd cannot rewrite."""

from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing
from gradblame.kinds.view_write.rule import ViewWriteRule

BASE_WAS_WRITTEN = "another view of its base has been modified inplace"

KIND = KindSpec(
    name="view-write",
    rule=ViewWriteRule,
    collector=f"{__name__}.collector:ViewWriteCollector",
    messages=(
        "is a view and is being modified inplace",
        "and is being modified inplace with grad mode enabled",
        "A view was created in inference mode",
        BASE_WAS_WRITTEN,
    ),
    causes=dict.fromkeys(("in-place", "index", "out", "inplace-flag"), CauseSpec()),
    raised_clause="a view is written to, and autograd cannot follow that",
    drawing=Drawing("writes to a view", outcome_phase="forward"),
    judging=Judging(may_lack_reference=True),
    repairing=Repairing(
        families=(
            "inplace-flag",
            "out-of-place",
            "clone-written",
            "single-views",
        ),
        blamed="refused-write",
        wrong_edits=("through-data",),
    ),
)
