"""`freed-graph`: backward needs saved values that an earlier backward call freed."""

from gradblame.kinds.freed_graph.rule import FreedGraphRule
from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing
from gradblame.model.diagnosis import Diagnosis


def _reuses_old_graph(edited: Diagnosis) -> str:
    """Return why `retain_graph=True` only hides the fault, if the edited run shows that."""
    if edited.old_graph is None:
        return ""
    return (
        f"every iteration reuses the result of {edited.old_graph}, which was computed before its "
        "parameter was updated. That parameter moves, and the forward pass never sees it"
    )


KIND = KindSpec(
    name="freed-graph",
    rule=FreedGraphRule,
    collector=f"{__name__}.collector:FreedGraphCollector",
    messages=("Trying to backward through the graph a second time",),
    causes={"backward": CauseSpec(), "grad": CauseSpec(lacks_a_graph=True)},
    raised_clause="backward needs a part of the graph that was already freed",
    drawing=Drawing("frees the graph", broken_state="freed"),
    judging=Judging(reuses_values=True, masked_by=_reuses_old_graph),
    repairing=Repairing(
        families=(
            "make-leaf",
            "carried-state",
            "detach",
            "one-backward",
            "recompute",
            "uncache",
            "empty-lists",
            "retain-graph",
            "create-graph",
            "restrict-inputs",
        ),
        blamed="freeing",
    ),
)
