"""Says what to do about a write to a saved tensor, whether or not PyTorch noticed it."""

from __future__ import annotations

from gradblame.kinds.stale_edges import Edge

_UPDATE = (
    "Update the weights only after this backward call, or run the forward pass again after the "
    "update. If this loss should not reach those weights, detach the value that leads to them."
)
_OUT_OF_PLACE = "Make a new tensor in place of the write, as `x = x + y` does for `x += y`."
_BY_INDEX = "Write into a `.clone()`, or collect the parts in a list and `torch.stack` them."
_BY_CAUSE = {
    "step": _UPDATE,
    "fused": _UPDATE,
    "inplace-flag": "Pass `inplace=False`.",
    "out": "Drop `out=`, and assign the result.",
    "max-norm": "Do the lookups first, or give the earlier operation a `.clone()` of the weight.",
    "broadcast": "Pass `broadcast_buffers=False`, or run both batches in one forward pass.",
    "collective": "Give the collective a `.clone()`.",
    "internal": "Write the call out in simpler operations.",
    "numpy": "Give NumPy or torch a copy, so that they do not share this memory.",
    "attribute": "Keep a `.clone()`, or use `ctx.save_for_backward` so that PyTorch checks it.",
    "running-stats": "Call backward before the pass in training mode, or run that pass first.",
}


def advice_on_write(cause: str, edge: Edge) -> str:
    if edge.is_weight and cause in ("in-place", "data", "kernel", "hook"):
        return _UPDATE
    if cause in _BY_CAUSE:
        return _BY_CAUSE[cause]
    advice = _BY_INDEX if cause == "index" else _OUT_OF_PLACE
    if edge.saved.source == edge.node.id:  # it saved its own result, so a copied input is no help
        return f"{advice} If the write must stay, `.clone()` the earlier operation's result."
    return f"{advice} If the write must stay, give the earlier operation a `.clone()`."
