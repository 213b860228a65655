"""Says, for each cause of a cut, what the operation is, why it has no graph, and what to do."""

from __future__ import annotations

from gradblame.kinds.cut_graph.event import Cut, CutCause

INTENT = "If the cut is meant, put `# gradblame: ignore[cut-graph]` on the line"
AFTER_ESTIMATOR = (
    "This tensor comes from a straight-through estimator, which must stay. So here the loss needs "
    "the value from before that estimator."
)

_WORDS: dict[CutCause, tuple[str, str, str]] = {
    "detach": (
        "`.detach()`",
        "A detached tensor has the same values, and no graph.",
        "Use the tensor itself on the way to the loss.",
    ),
    "data": (
        "`.data`",
        "`.data` gives the values without their graph, and records no write.",
        "Compute a new tensor from the tensor itself, without `.data`.",
    ),
    "item": ("`.{op}()`", "A Python number has no graph.", "Keep the value as a tensor."),
    "numpy": ("`.numpy()`", "A NumPy array has no graph.", "Do the arithmetic in torch."),
    "tensor": (
        "`torch.tensor(...)`",
        "`torch.tensor` copies values into a new leaf.",
        "Use the tensor itself, and join several with `torch.stack` or `torch.cat`.",
    ),
    "parameter": (
        "`{op}(...)`",
        "Wrapping makes a new leaf, which has no graph behind it.",
        "Use the computed tensor itself, as with `F.linear` or `torch.func.functional_call`.",
    ),
    "copy": (
        "`{op}`",
        "A copy of a parameter has no path back to the original.",
        "Compute new weights from the originals, and pass them to `torch.func.functional_call`.",
    ),
    "no_grad": (
        "`no_grad`",
        "Nothing that runs with grad off is recorded.",
        "Move this part out of the block, or run it under `torch.enable_grad()`.",
    ),
    "discrete": (
        "`{op}`",
        "An index, a comparison or an integer has no derivative.",
        "Compute the loss from the scores before this operation, or use a smooth form of it.",
    ),
    "grad": (
        "`torch.autograd.grad`",
        "A gradient has no graph of its own by default.",
        "Pass `create_graph=True`.",
    ),
    "frozen": (
        "`requires_grad = False`",
        "A frozen parameter starts no graph.",
        "Call `requires_grad_(True)` on the parameters that should learn, before the forward pass.",
    ),
    "function": (
        "`{op}`",
        "A custom Function records nothing inside, and passes gradient only to its inputs.",
        "Pass the parameters to the Function, and return their gradients from its `backward`.",
    ),
    "unreturned": (
        "`{op}`",
        "Of the values made inside a custom Function, only those that it returns have a graph.",
        "Return this value too.",
    ),
    "constant": (
        "`{op}`",
        "The loss is computed from this number, which has no path to the model.",
        "Check why the loss has no term from the model's output. If there is nothing to learn from "
        "a batch, skip backward and the step, or use `output.sum() * 0`.",
    ),
    "collective": (
        "`{op}`",
        "A `torch.distributed` collective copies values, and no graph.",
        "Put this rank's own tensor back into the result, or use the collective of the same name "
        "in `torch.distributed.nn.functional`.",
    ),
}
_IN_COMPILED_CODE = (
    "Compiled code counts as one call, so the line inside it that makes the cut is unknown.",
    "Use `gradblame run --eager` to find that line.",
)
# PyTorch builds these two from custom Functions, which the user has not written.
_BY_FUNCTION: dict[tuple[CutCause, str], tuple[str, str]] = {
    ("function", "torch.compile"): _IN_COMPILED_CODE,
    ("unreturned", "torch.compile"): _IN_COMPILED_CODE,
    ("function", "CheckpointFunction"): (
        "A reentrant checkpoint records nothing inside, and passes gradient only if one of its "
        "inputs requires grad.",
        "Give `checkpoint` `use_reentrant=False`.",
    ),
    ("unreturned", "CheckpointFunction"): (
        "Of the values made inside a reentrant checkpoint, only those that it returns have a "
        "graph.",
        "Return this value too, or give `checkpoint` `use_reentrant=False`.",
    ),
}
_ESTIMATOR = (
    "This is a straight-through estimator, which is meant to pass the gradient to one side only.",
    "Keep it, and give the loss a term that uses the other side directly, without a cut.",
)


def operation(cut: Cut) -> str:
    if cut.cause == "item" and cut.op not in ("item", "tolist"):
        return "the conversion to a number"
    return _WORDS[cut.cause][0].format(op=cut.op)


def what_it_does(cut: Cut) -> str:
    verb = "makes a constant" if cut.cause == "constant" else "cuts the graph here"
    return f"{operation(cut)} {verb}"


def notes_on(cut: Cut) -> tuple[str, str]:
    """Return why the operation has no graph, and what to do."""
    if cut.is_estimator:
        return _ESTIMATOR
    return _BY_FUNCTION.get((cut.cause, cut.op), _WORDS[cut.cause][1:])
