"""Follows infinities and NaNs through one backward call, from the node that first gave one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from gradblame.hooks import private
from gradblame.hooks.private import Node
from gradblame.hooks.tensor_map import tensors_in
from gradblame.kinds.nan_gradient.finite import (
    is_finite,
    largest,
    near_overflow,
    non_finite_value,
    offence,
)
from gradblame.kinds.nan_gradient.forward_trace import ForwardTrace
from gradblame.kinds.nan_gradient.taint import FirstNonFinite, Taint
from gradblame.model import graph
from gradblame.record.logs import Logs
from gradblame.record.saved import is_leaf

# The derivatives of these cannot make a gradient larger, so they need no hook of their own.
_BOUNDED = "Add Sub Rsub Neg Relu Tanh Sigmoid Sum Mean Cat Stack Clone UnsafeView"
_BOUNDED_NODES = tuple(f"{op}Backward" for op in _BOUNDED.split())
# These nodes save their result alone, from which the input follows.
_INPUT_OF: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "sqrt": torch.square,
    "rsqrt": lambda result: result.square().reciprocal(),
    "reciprocal": torch.reciprocal,
    "exp": torch.log,
}


class BackwardTrace:
    """Hooks the nodes that can start a bad gradient, and each node that one then reaches."""

    def __init__(self, logs: Logs, forward: ForwardTrace, nodes: list[Node]) -> None:
        self._logs, self._forward = logs, forward
        self.received: dict[Node, Taint] = {}
        """The nodes to which a gradient that is not finite was passed."""
        self.latest: Taint | None = None
        self._hooks: dict[Node, RemovableHandle] = {}
        self._callback = functools.partial(logs.guard, self._after_node)
        for node in nodes:
            if forward.by_time or not _is_bounded(node.__class__):
                self._hooks[node] = node.register_hook(self._callback)

    def close(self) -> None:
        while self._hooks:
            self._hooks.popitem()[1].remove()
        del self._callback  # it refers to this object, which holds nodes

    def _after_node(self, given: Sequence[Any], received: Sequence[Any]) -> None:
        for index, gradient in enumerate(given):
            if gradient is None or is_finite(gradient):
                continue
            node = private.running_node()
            child = node.next_functions[index][0]
            if child is not None:
                taint = self._explain(node, gradient, tensors_in(received))
                self.latest = taint = taint._replace(in_gradient=True)
                self._forward.mark(gradient, taint)
                self.received.setdefault(child, taint)
                if child not in self._hooks and not is_leaf(child):
                    self._hooks[child] = child.register_hook(self._callback)

    def _explain(self, node: Node, gradient: torch.Tensor, received: list[torch.Tensor]) -> Taint:
        forward = self._forward
        if bad := [one for one in received if not is_finite(one)]:
            return self.received.get(node) or forward.taint_of(bad[0]) or Taint(FirstNonFinite(""))
        place, time = self._logs.ops.origin_of(node)
        # A reentrant checkpoint returns what its own backward call has already traced.
        if known := forward.taint_of(gradient):
            return known
        if known := forward.by_time.get(time):
            return known._replace(spread_by=place)
        saved = {name: one for name, one, packed in private.saved_slots(node) if not packed}
        if bad := [one for one in tensors_in(saved.values()) if not is_finite(one)]:
            return (forward.taint_of(bad[0]) or Taint(FirstNonFinite("")))._replace(spread_by=place)
        first = FirstNonFinite("derivative", place, time, sequence=private.sequence_of(node))
        op = graph.Node(0, type(node).__name__).function
        if isinstance(node, private.CustomNode):
            first.detail = f"the `backward` of `{place.call}` returns {non_finite_value(gradient)}"
        elif near_overflow(size := largest(received), gradient.dtype):
            first.cause = "overflow"
            first.detail = f"a gradient as large as {size:.3g} overflows in backward, at `{op}`"
        else:
            inputs = offence(op, _inputs(node, op, saved), gradient).text
            first.detail = f"{inputs}: its derivative is not finite"
        return Taint(first)


def _inputs(node: Node, op: str, saved: dict[str, Any]) -> list[Any]:
    """Return the op's inputs, as far as the node has saved them."""
    if op in _INPUT_OF and saved.get("result") is not None:
        return [_INPUT_OF[op](saved["result"].detach())]
    second = saved.get("other", saved.get("exponent"))
    return [saved.get("self"), private.saved_number(node, "exponent") if second is None else second]


@functools.lru_cache(1000)
def _is_bounded(node_type: type) -> bool:
    op = node_type.__name__
    return graph.is_view_op(op) or op.startswith(_BOUNDED_NODES)
