"""Deep watching: carries a Trace through every operation, to learn which cuts reach a loss."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn

from gradblame.model.events import Cut, DeadTerm
from gradblame.record import private
from gradblame.record.calls import Args
from gradblame.record.cut_points import CutPoints
from gradblame.record.escapes import Escapes
from gradblame.record.leaves import Leaves
from gradblame.record.stacks import Place
from gradblame.record.state import State
from gradblame.record.tensor_map import TensorMap, tensors_in
from gradblame.record.traces import NO_TRACE, Crossing, Term, Trace, joined

_MOST_BITS = 16_384
_MOST_TERMS = 8
_CAUSES = {
    "detach": "detach",
    "detach_": "detach",
    "data": "data",
    "tensor": "tensor",
    "new_tensor": "tensor",
    "asarray": "tensor",
    "autograd.grad": "grad",
}
_ESCAPES = {
    **dict.fromkeys(("item", "tolist", "__float__", "__int__", "__complex__"), "item"),
    **dict.fromkeys(("numpy", "__array__"), "numpy"),
}
_FIRST_ONLY = frozenset({"to", "type_as", "view_as", "expand_as", "reshape_as"})
_NO_VALUES = frozenset({"grad", "grad=", "new", "backward", "__deepcopy__", "zero_"})
_SUMS = frozenset({"add", "add_", "sub", "sub_", "__rsub__"})
# A constant stays a mere term of the loss through these.
_LINEAR = _SUMS | {"mul", "mul_", "div", "div_", "neg", "sum", "mean", "stack", "to", "float"}


class Cuts:
    def __init__(self, state: State, leaves: Leaves) -> None:
        self._state, self._leaves = state, leaves
        self.traces: TensorMap[Trace] = TensorMap()
        self.frozen: TensorMap[Trace] = TensorMap()
        self._points = CutPoints(state, leaves)
        self._escapes = Escapes(state)
        self._bits: dict[int, int] = {}
        self._keys: dict[int, frozenset[int]] = {}
        self._step_began = 0
        """The sequence number at the last backward call that filled a `.grad`."""

    def follow(self, name: str, args: Args, result: Any, written: list[torch.Tensor]) -> None:
        if name == "_set_grad_enabled":
            self._points.grad_switch = None if args[0] else self._state.stacks.here(name)
            return
        if name in _NO_VALUES or name.endswith("_like") or _makes_new(name):
            return
        inputs = tensors_in(args[:1] if name in _FIRST_ONLY else args)
        if name in ("requires_grad_", "requires_grad="):
            self._note_freezing(inputs[0], name)
            return
        trace, live = self._gather(inputs, keep_terms=name in _LINEAR)
        if trace == NO_TRACE and live is None:
            return
        if name in _ESCAPES:
            self._escape(name, trace, live)
        elif name == "detach_":
            self._store(inputs[0], self._severed(name, "detach", trace, live))
        elif written:
            self._follow_write(name, args, trace, live, written)
        else:
            for output in tensors_in((result,)):
                if not any(output is given for given in inputs):
                    self._store(output, self._trace_of(name, args, output, trace, live))

    def note_new_leaf(self, name: str, value: torch.Tensor, leaf: torch.Tensor) -> None:
        """`nn.Parameter(value)` and `Variable(value)`, which no mode sees."""
        trace, live = self._gather([value], keep_terms=False)
        if live is not None and not value.is_leaf:
            trace = self._severed(name, "parameter", trace, live)
        if trace.crossings:
            self._store(leaf, Trace(0, trace.crossings))

    def reaching(
        self, losses: Sequence[Any], place: Place, graph: Iterable[int]
    ) -> tuple[tuple[Cut, ...], tuple[DeadTerm, ...]]:
        """The cuts behind these losses, and their dead terms. `graph` holds sequence numbers."""
        trace, _ = self._gather(tensors_in(losses), keep_terms=True)
        crossings = joined(trace.crossings, self._escapes.reaching(place))
        in_graph = set(graph) if trace.terms else set()
        terms = tuple(
            DeadTerm(self._plain(term.crossing), self._state.stacks.site(term.added))
            for term in trace.terms
            if in_graph.isdisjoint(term.crossing.stands_for)
        )
        return tuple(map(self._plain, crossings)), terms

    def note_deposit(self) -> None:
        self._step_began = private.next_sequence()

    def _gather(
        self, inputs: list[torch.Tensor], keep_terms: bool
    ) -> tuple[Trace, torch.Tensor | None]:
        """The inputs' traces as one, and an input that still has a path, if any has."""
        leaves, live = 0, None
        crossings: tuple[Crossing, ...] = ()
        terms: tuple[Term, ...] = ()
        for tensor in inputs:
            trace = self.traces.by_id.get(id(tensor), NO_TRACE)
            if trace.leaves or tensor.requires_grad:
                leaves |= trace.leaves or self._bit(tensor)
                live = tensor if live is None or live.is_leaf else live
            elif trace is NO_TRACE:
                trace = self.frozen.by_id.get(id(tensor), NO_TRACE)
            if trace.crossings:
                crossings = joined(crossings, trace.crossings)
            if keep_terms:
                terms += trace.terms
        return Trace(leaves, crossings, terms[-_MOST_TERMS:]), live

    def _bit(self, tensor: torch.Tensor) -> int:
        leaf = self._leaves.known.get(tensor)
        if leaf is not None and leaf.key in self._bits:
            return self._bits[leaf.key]
        trainable = isinstance(tensor, nn.Parameter) or (leaf is not None and leaf.in_optimizer)
        if not trainable or len(self._bits) >= _MOST_BITS:
            return 0
        return self._bits.setdefault(self._leaves.key_of(tensor), 1 << len(self._bits))

    def _trace_of(
        self, name: str, args: Args, output: torch.Tensor, trace: Trace, live: torch.Tensor | None
    ) -> Trace:
        if live is None:
            return trace
        if name in _CAUSES and output.is_leaf:
            return self._severed(name, _CAUSES[name], trace, live)
        if not torch.is_grad_enabled():
            return self._severed(name, "no_grad", trace, live)
        if not output.requires_grad:
            return self._severed(name, "discrete", trace, live)
        if name in _SUMS and output.numel() == 1 and len(args) > 1:
            return trace._replace(terms=trace.terms + self._dead_terms(name, *args[:2]))
        return trace

    def _follow_write(
        self,
        name: str,
        args: Args,
        trace: Trace,
        live: torch.Tensor | None,
        written: list[torch.Tensor],
    ) -> None:
        for target in written:
            owners = self._state.owners_of(target)
            if any(self._bit(owner) for owner in owners):
                continue  # an update of a parameter, not a value on its way to a loss
            through_data = self._state.alias_of(target) is not None
            if name == "data=" or through_data or not torch.is_grad_enabled():
                arriving, source = self._gather(tensors_in(args[1:]), keep_terms=False)
                if source is not None:
                    cause = "no_grad" if not torch.is_grad_enabled() else "data"
                    arriving = self._severed(name, cause, arriving, source)
            else:
                arriving = self._trace_of(name, args, target, trace, live)
            for owner in owners:
                own = self.traces.get(owner) or NO_TRACE
                crossings = joined(own.crossings, arriving.crossings)
                self._store(owner, Trace(own.leaves | arriving.leaves, crossings, arriving.terms))

    def _severed(self, name: str, cause: str, trace: Trace, live: torch.Tensor | None) -> Trace:
        place = self._state.stacks.here(name)
        if place.in_function:
            # Autograd joins the outputs to the inputs afterwards. Whatever else forward uses gets
            # a gradient only if backward sees to it.
            if not isinstance(live, nn.Parameter):
                return trace
            place, cause, live = self._state.history.function_place, "function", None
        crossing = self._points.cross(place, cause, live, trace.leaves)
        return Trace(
            trace.leaves if cause == "function" else 0, joined(trace.crossings, (crossing,))
        )

    def _escape(self, name: str, trace: Trace, live: torch.Tensor | None) -> None:
        if live is not None:
            trace = self._severed(name, _ESCAPES[name], trace, live)
        if any(crossing.leaves for crossing in trace.crossings):
            # Cuts that a value with a graph had crossed before are not what this one lost.
            crossings = trace.crossings if live is None else self._newest(trace.crossings)
            self._escapes.add(self._state.stacks.here(name), crossings)

    @staticmethod
    def _newest(crossings: tuple[Crossing, ...]) -> tuple[Crossing, ...]:
        latest = max(crossing.time for crossing in crossings)
        return tuple(crossing for crossing in crossings if crossing.time == latest)

    def _dead_terms(self, name: str, one: Any, other: Any) -> tuple[Term, ...]:
        live, constant = (other, one) if self._is_constant(one) else (one, other)
        if self._is_constant(live) or not self._is_constant(constant) or type(constant) is int:
            return ()
        crossings = self.traces.by_id.get(id(constant), NO_TRACE).crossings
        if not crossings and not self._escapes:
            return ()
        place = self._state.stacks.here(name)
        crossings = crossings or self._escapes.added_to(live, place)
        # A cut on both sides is a device, like the maximum taken out of a log-sum-exp.
        shared = {crossing.point for crossing in (self.traces.get(live) or NO_TRACE).crossings}
        return tuple(
            Term(crossing, place)
            for crossing in crossings
            if crossing.leaves and crossing.born >= self._step_began
            if crossing.point not in shared and crossing.point.cause != "discrete"
        )

    def _is_constant(self, value: Any) -> bool:
        if not isinstance(value, torch.Tensor):
            return True
        return not value.requires_grad or (value.is_leaf and not self._bit(value))

    def _note_freezing(self, tensor: torch.Tensor, name: str) -> None:
        if isinstance(tensor, nn.Parameter) and not tensor.requires_grad:
            crossing = self._points.cross(self._state.stacks.here(name), "frozen", None, 0)
            self.frozen.set(tensor, Trace(0, (crossing,)))

    def _store(self, tensor: torch.Tensor, trace: Trace) -> None:
        if trace != NO_TRACE or id(tensor) in self.traces.by_id:
            self.traces.set(tensor, trace)

    def _plain(self, crossing: Crossing) -> Cut:
        if crossing.leaves not in self._keys:
            if len(self._keys) > 256:
                self._keys.clear()
            keys = (key for key, bit in self._bits.items() if bit & crossing.leaves)
            self._keys[crossing.leaves] = frozenset(keys)
        point, leaves = crossing.point, self._keys[crossing.leaves]
        return Cut(
            point.cause, point.op, point.site, point.first_op, leaves, crossing.time, point.upstream
        )


def _makes_new(name: str) -> bool:
    return name.startswith("new_") and name != "new_tensor"
