"""`leaf-write`: an in-place write to a leaf that requires grad, or to a view of one."""

from gradblame.kinds.leaf_write.rule import INTERIOR, LeafWriteRule
from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing

KIND = KindSpec(
    name="leaf-write",
    rule=LeafWriteRule,
    collector=f"{__name__}.collector:LeafWriteCollector",
    messages=(
        "leaf Variable that requires grad is being used in an in-place operation",
        "leaf Variable that requires grad has been used in an in-place operation",
        INTERIOR,
    ),
    causes=dict.fromkeys(("in-place", "index", "out", "inplace-flag", "interior"), CauseSpec()),
    raised_clause="a leaf that requires grad is written to",
    drawing=Drawing("writes to a leaf"),
    judging=Judging(may_lack_reference=True),
    repairing=Repairing(
        families=("no-grad", "inplace-flag", "out-of-place", "clone-written"),
        blamed="refused-write",
    ),
)
