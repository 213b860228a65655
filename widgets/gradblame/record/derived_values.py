"""Follows what a program computes from a leaf's `.grad`, until the next step or forward pass.

That tells `p.grad = p.grad.clamp(-1, 1)`, which keeps the gradient, from an assignment that
replaces it. Tensors are known by their ids: each op's result takes over the entry of its id.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch

from gradblame.hooks.op_table import SUMS, Args, reads_no_values

Holder = TypeVar("Holder")


class DerivedValues(Generic[Holder]):
    """Maps a gradient, and each tensor that is computed from it, to that gradient's leaf."""

    def __init__(self, note_sum: Callable[[Holder, torch.Tensor, str], bool]) -> None:
        """`note_sum(leaf, other, op)` hears when such a value is added to or taken from another.
        It returns whether that one is the leaf."""
        self._note_sum = note_sum
        self.by_id: dict[int, Holder] = {}
        self._gradients: dict[int, Holder] = {}

    def add(self, grad: torch.Tensor, leaf: Holder) -> None:
        self.by_id[id(grad)] = self._gradients[id(grad)] = leaf

    def leaf_of(self, tensor: torch.Tensor) -> Holder | None:
        return self.by_id.get(id(tensor))

    def leaf_holding(self, tensor: torch.Tensor) -> Holder | None:
        """Return the leaf whose `.grad` is this very tensor."""
        return self._gradients.get(id(tensor))

    def follow(self, name: str, args: Args, result: Any, made_nodes: bool) -> None:
        """Pass an operand's leaf on to the op's result. A gradient itself is preferred."""
        if name in SUMS and len(args) > 1 and result is not args[0]:
            leaf = self.by_id.get(id(args[1]))
            if leaf and isinstance(args[0], torch.Tensor) and self._note_sum(leaf, args[0], name):
                made_nodes = False  # an update is no forward pass
        if made_nodes:
            self.clear()
        elif isinstance(result, torch.Tensor) and not any(result is given for given in args):
            tensors = [id(given) for given in args if isinstance(given, torch.Tensor)]
            known = [key for key in tensors if key in self._gradients]
            known += [key for key in tensors if key in self.by_id]
            self._gradients.pop(id(result), None)
            if known and not reads_no_values(name):
                self.by_id[id(result)] = self.by_id[known[0]]
            else:
                self.by_id.pop(id(result), None)

    def clear(self) -> None:
        if self.by_id:
            self.by_id.clear()
            self._gradients.clear()
