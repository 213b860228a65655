"""Notices a NaN or an infinity that an edit still makes, and only keeps away from the weights."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from gradblame.hooks import faults, private_reference
from gradblame.hooks.op_table import Op
from gradblame.record import saved
from gradblame.trial.trace import Hidden


class HiddenNans:
    """Checks each scalar that requires grad, and each gradient just before it reaches its leaf."""

    def __init__(self) -> None:
        self._found: Hidden = ""
        self._has_scaler = False
        self._hooks: list[RemovableHandle] = []

    @property
    def found(self) -> Hidden:
        """A GradScaler lets gradients overflow on purpose, and skips those steps."""
        return "" if self._has_scaler and self._found == "gradient" else self._found

    def after_op(self, op: Op, result: Any) -> None:
        self._has_scaler |= "non_finite_check_and_unscale" in op.name
        if isinstance(result, Tensor) and result.requires_grad and result.dim() == 0:
            self._found = "loss" if result.isnan() else self._found

    def before_backward(self, roots: Iterable[Any]) -> None:
        """Hook the nodes above the leaves. They run before any hook that cleans a gradient."""
        for handle in self._hooks:
            handle.remove()
        nodes = (root.grad_fn for root in roots if isinstance(root, Tensor))
        self._hooks = [
            node.register_hook(partial(faults.contain, self._check, leaves))
            for node in saved.walk(node for node in nodes if node is not None)
            if (leaves := [hasattr(edge, "variable") for edge, _ in node.next_functions])
            if any(leaves)
        ]

    def _check(self, is_leaf: list[bool], gradients: Sequence[Tensor | None], _: Any) -> None:
        with private_reference.unseen():
            for gradient, counts in zip(gradients, is_leaf, strict=False):
                if not counts or gradient is None or gradient.layout != torch.strided:
                    continue
                if not (private_reference.is_batched(gradient) or gradient.isfinite().all()):
                    self._found = self._found or "gradient"
