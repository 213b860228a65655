"""Undoes each update of a run, as soon as it has been sampled. See NOTE [Held weights]."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from gradblame.hooks.op_table import Args, Kwargs, Op, targets_of
from gradblame.trial.job import Holds
from gradblame.trial.worker.sampling.ledger import Ledger


class Holding:
    """Call its methods with gradients and torch function modes off."""

    def __init__(self, holds: Holds, ledger: Ledger) -> None:
        self._holds, self._ledger, self._has_graph = holds, ledger, False
        self._updated: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        """By the address of their memory, the leaves to which a write is an update."""

    def expect_update(self, leaves: Iterable[Tensor]) -> None:
        """The program has read their gradients, or a step with a closure has begun."""
        self._updated.update((_address(leaf), leaf) for leaf in leaves if leaf.is_leaf)

    def after_grad(self, leaf: Tensor) -> None:
        """Beside an optimizer, `autograd.grad` serves an inner loop, a part of the loss."""
        if not any(one.use.in_optimizer for one in self._ledger.entries):
            self.expect_update([leaf])

    def after_op(self, op: Op, args: Args, kwargs: Kwargs, result: Any) -> None:
        if op.name == "data=" and any(one is args[0] for one in self._updated.values()):
            self._ledger.undo_write(args[0])
        elif op.may_write and self._updated:
            for target in targets_of(op, args, kwargs)[0]:
                if (leaf := self._updated.get(_address(target))) is not None:
                    self._ledger.undo_write(leaf)
        # The weights and the data that are made before the first graph stay as they are.
        self._has_graph |= isinstance(result, Tensor) and result.grad_fn is not None
        if self._has_graph and self._holds == "draws":
            for generator in (torch.default_generator, *torch.cuda.default_generators):
                generator.manual_seed(0)


def _address(tensor: Tensor) -> int:
    is_plain = tensor.layout == torch.strided and type(tensor) in (Tensor, torch.nn.Parameter)
    return tensor.untyped_storage().data_ptr() if is_plain else id(tensor)
