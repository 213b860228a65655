"""Switches PyTorch's checks off for the reference. See NOTE [Reference run]."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gradblame.hooks import faults, private_reference
from gradblame.hooks.private import unobserved
from gradblame.hooks.tensor_map import TensorMap, tensors_in
from gradblame.record import saved
from gradblame.trial.job import RunPlan
from gradblame.trial.trace import RefusedWrite
from gradblame.trial.worker.sampling.ledger import Ledger, nodes_under
from gradblame.trial.worker.sampling.slope import has_slope

_LEAF_WRITE = re.compile(r"leaf Variable that requires grad is being used in an in-place")
_VIEW_WRITE = re.compile(r"(is a view|view was created in \w+ mode) and is being modified inplace")
_STALE_VIEW = re.compile(r"its base or another view of its base has been modified inplace")


class ReferenceMode:
    """Saves copies for backward, and makes the writes that PyTorch refuses, as the plan says."""

    def __init__(self, plan: RunPlan, ledger: Ledger) -> None:
        self.refused_writes: list[RefusedWrite] = []
        self.checkpointed = False
        self.stand_ins: TensorMap[Tensor] = TensorMap()
        """For a leaf that a write moved into the graph, the leaf that now takes its gradient."""
        self._skips, self._records = plan.lift == "skip", plan.lift == "record"
        self._ledger = ledger
        self._plan = plan

    def start(self) -> None:
        """Patch torch for the rest of this process."""
        private_reference.save_through(_copy)  # rule 1
        if self._plan.plain_inference:
            private_reference.make_inference_plain()
        if self._plan.plain_checkpoints:
            private_reference.make_checkpoints_plain(self._note_checkpoint)  # rule 2

    @staticmethod
    def copying(pack: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        """Return the program's own pack hook, made to save a copy."""
        return lambda tensor: pack(_copy(tensor))

    @staticmethod
    def handles(error: RuntimeError) -> bool:
        return any(words.search(str(error)) for words in (_LEAF_WRITE, _VIEW_WRITE, _STALE_VIEW))

    def call(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run one torch function. A write to a view of a leaf can be refused for two reasons."""
        for _ in range(3):
            try:
                return func(*args, **kwargs)
            except RuntimeError as error:
                message = str(error)
                if not self.handles(error):
                    raise
            tensors = tensors_in([*args, *kwargs.values()])
            if self._skips and not _STALE_VIEW.search(message):
                return args[0] if args else None
            with unobserved():
                slope = partial(has_slope, func, args, kwargs)
                allowed = faults.contain(self._allow, message, tensors, slope)
            if not allowed:
                with torch.no_grad():
                    return func(*args, **kwargs)
        return func(*args, **kwargs)

    def _note_checkpoint(self) -> None:
        self.checkpointed = True

    def _allow(self, message: str, tensors: list[Tensor], slope: Callable[[Tensor], bool]) -> bool:
        """Prepare for the write to be recorded by autograd. False: it is made under `no_grad`."""
        for tensor in tensors:
            private_reference.allow_rebase(tensor)
        if _STALE_VIEW.search(message):
            return True
        target, base = tensors[0], private_reference.base_or_self(tensors[0])
        if base.is_leaf and base.requires_grad:
            return self._allow_leaf(base, tensors[1:], slope)
        self.refused_writes.append(
            RefusedWrite(self._ledger.calls, None, True, value_has_gradient=True)
        )
        if private_reference.is_view_of_function(target):
            private_reference.become(target, target.clone())
        return self._records

    def _allow_leaf(
        self, leaf: Tensor, values: list[Tensor], slope: Callable[[Tensor], bool]
    ) -> bool:
        entry = self._ledger.track(leaf)
        is_first, entry.history.refused = not entry.history.refused, True
        is_parameter = isinstance(leaf, nn.Parameter) or entry.use.is_trained
        # `x[0] += 1` ends by writing x[0] to itself, which carries nothing new.
        carries = any(
            v.requires_grad and private_reference.base_or_self(v) is not leaf for v in values
        )
        sloped = (is_first or not is_parameter) and not carries and slope(leaf)
        drops = not is_parameter and (carries or sloped)
        sources = [self._ledger.track(one) for one in saved.leaves_in(nodes_under(values))]
        owned = tuple(s.history.index for s in sources if s.use.in_optimizer and s is not entry)
        refusal = RefusedWrite(
            self._ledger.calls,
            entry.history.index,
            drops,
            owned,
            value_has_gradient=carries,
            has_slope=sloped,
        )
        self.refused_writes.append(refusal)
        if drops and self._records:
            stand_in = leaf.detach().clone().requires_grad_()
            self.stand_ins.set(leaf, stand_in)
            self._ledger.hand_over(leaf, stand_in)
            leaf.requires_grad_(False).copy_(stand_in)
            return True
        return False


def _copy(tensor: Tensor) -> Tensor:
    try:
        with unobserved():
            return tensor.detach().clone()
    except Exception as fault:
        faults.report(fault)
        return tensor
