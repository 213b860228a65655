"""`cut-graph`: a loss, a term of it, or a parameter being trained has lost its path."""

from gradblame.kinds.cut_graph.rule import CutGraphRule
from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing

KIND = KindSpec(
    name="cut-graph",
    rule=CutGraphRule,
    collector=f"{__name__}.collector:CutGraphCollector",
    messages=("does not require grad and does not have a grad_fn",),
    explains_links=("requires-grad", "loss", "gradient"),
    causes={
        "data": CauseSpec("`.data` drops a tensor's history, as `detach()` does."),
        "detach": CauseSpec("No gradient passes a `detach()`."),
        **dict.fromkeys(("item", "numpy", "tensor", "parameter", "no_grad"), CauseSpec()),
        **dict.fromkeys(("collective", "copy"), CauseSpec()),
        "constant": CauseSpec(is_skippable=True),
        **dict.fromkeys(("discrete", "grad", "frozen", "function", "unreturned"), CauseSpec()),
    },
    raised_clause="the loss has no path to a parameter",
    silent_clause="a path is cut, so some gradient never arrives",
    drawing=Drawing("cuts the graph", phase="cut", outcome_phase="step"),
    judging=Judging(
        keeps_checkpoints=True,
        may_lack_reference=True,
        adds_gradient=True,
        withholds_gradient=True,
        expects="path",
        expected_change="each loss is the same, and the unedited program never had that gradient",
    ),
    repairing=Repairing(
        families=(
            "create-graph",
            "library-setting",
            "in-place-update",
            "own-shard",
            "restore-path",
            "enable-grad",
            "skip-constant",
        ),
        wrong_edits=("require-grad-on-loss",),
        advice={
            "discrete": "A discrete choice has no gradient, so the loss needs another design. "
            "For a classifier, use `cross_entropy` on the scores, and not on their arg max."
        },
    ),
)
