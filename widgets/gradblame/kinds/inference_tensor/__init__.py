"""`inference-tensor`: a tensor made under `inference_mode` is saved, or written, outside it."""

from gradblame.kinds.inference_tensor.rule import CAUSES, InferenceTensorRule
from gradblame.kinds.spec import CauseSpec, Drawing, Judging, KindSpec, Repairing

KIND = KindSpec(
    name="inference-tensor",
    rule=InferenceTensorRule,
    collector=f"{__name__}.collector:InferenceTensorCollector",
    messages=tuple(CAUSES),
    causes={
        "saved": CauseSpec("Backward needs it, but it has no version counter."),
        "written": CauseSpec("It can be written only inside that mode."),
        "requires-grad": CauseSpec("It can never require grad."),
    },
    raised_clause="a tensor from inference mode is used where autograd needs a normal one",
    drawing=Drawing(
        "makes an inference tensor",
        phase="forward",
        outcome_phase="forward",
        has_outcome_box=True,
    ),
    judging=Judging(plain_inference=True, may_lack_reference=True),
    repairing=Repairing(("leave-inference",)),
)
