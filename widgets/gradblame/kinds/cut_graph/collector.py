"""Carries each tensor's Provenance through every op, to learn which cuts reach a loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace
from torch import Tensor, is_grad_enabled, nn

from gradblame.caches import BoundedDict
from gradblame.hooks import op_table, private
from gradblame.hooks.places import Place
from gradblame.hooks.tensor_map import TensorMap, tensors_in
from gradblame.kinds.cut_graph.constant_terms import ConstantTerms, dead
from gradblame.kinds.cut_graph.cut_points import CutPoints
from gradblame.kinds.cut_graph.escapes import Escapes
from gradblame.kinds.cut_graph.event import (
    Cut,
    CutCause,
    CutsBehindLoss,
    DeadTerm,
    ValuesCopiedIn,
)
from gradblame.kinds.cut_graph.provenance import NO_PROVENANCE, Crossing, Provenance, joined, merged
from gradblame.kinds.cut_graph.stand_in_losses import StandInLosses
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall, OpHandler
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs

_MOST_BITS = 16_384
_CUTS: dict[str, CutCause] = {
    **dict.fromkeys(op_table.DETACHES, "detach"),
    **dict.fromkeys(op_table.COPIES_TO_LEAF, "tensor"),
    "data": "data",
    "autograd.grad": "grad",
}
_ESCAPES: dict[str, CutCause] = {
    **dict.fromkeys(op_table.TO_NUMBER, "item"),
    **dict.fromkeys(op_table.TO_NUMPY, "numpy"),
}

_NOT_PLAIN = {*_ESCAPES, *op_table.READS_FIRST_ONLY, "detach_"}
_FLAT = {*_CUTS, "sign"}
_ADDS_TERMS = {*op_table.SUMS, "stack"}


class CutGraphCollector(Collector):
    """Works only under deep watching. In this file a `live` tensor is one that still has a path."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self._provenances: TensorMap[Provenance] = logs.new_tensor_map()
        self._frozen: TensorMap[Provenance] = logs.new_tensor_map()
        self._made_inside: TensorMap[Place] = logs.new_tensor_map()
        """For a value made inside a custom Function's forward: the call of that Function."""
        self._points = CutPoints(logs, leaves)
        self._escapes = Escapes(logs)
        self._bits: dict[int, int] = {}
        """For a leaf's key, its bit in `Provenance.leaves`."""
        self._bits_by_tensor: TensorMap[int] = logs.new_tensor_map()
        self._keys: BoundedDict[int, frozenset[int]] = BoundedDict(256)
        self._terms = ConstantTerms(self._escapes, self._known, self._is_constant)
        self._stand_ins = StandInLosses(logs)
        self._behind_loss: CutsBehindLoss | None = None
        self._derivative_order = 0

    def op_handler(self, name: str, made_nodes: bool, writes: bool) -> OpHandler | None:
        if name == "_set_grad_enabled":
            return self._note_switch
        if op_table.reads_shapes_only(name):
            return lambda call: self._stand_ins.follow(call, [])
        if op_table.reads_no_values(name):
            return None
        if name in op_table.SET_REQUIRES_GRAD:
            return self._note_freezing
        if name in ("data", "detach"):
            return self._follow_alias
        if writes:
            return self._follow_write
        if name in _NOT_PLAIN:
            return self._follow
        return self._follow_node if made_nodes else self._follow_value

    def _note_switch(self, call: OpCall) -> None:
        if not self._logs.phase.step_name:
            self._points.grad_switch = None if call.operands[0] else call.place

    def _follow_node(self, call: OpCall) -> None:
        """Take the short way for an op that continues the graph, as most do."""
        result = call.result
        if type(result) is not Tensor or not (result.requires_grad and is_grad_enabled()):
            self._follow(call)
            return
        past, live = self._gather(call.tensors)
        may_have_terms = past.terms or call.name in _ADDS_TERMS or self._terms.saw_derivative
        if past.leaves and not may_have_terms:
            self._provenances.set(result, past)
        else:
            self._follow_outputs(call, call.tensors, past, live)

    def _follow_value(self, call: OpCall) -> None:
        """Take the short way for an op on values that have no graph."""
        past, live = self._gather(call.tensors)
        result = call.result
        if past is NO_PROVENANCE and not live:
            self._stand_ins.follow(call, call.tensors)
        elif live or self._terms.saw_derivative or type(result) is not Tensor:
            if not self._logs.phase.step_name or is_grad_enabled():
                self._follow_outputs(call, call.tensors, past, live)
        elif result is not call.tensors[0]:
            self._provenances.set(result, past)

    def _follow_alias(self, call: OpCall) -> None:
        """Take the short way for `weight.data`, which a moving average reads for each weight."""
        tensor, place = call.tensors[0], call.place
        bit = tensor.requires_grad and self._bits_by_tensor.by_id.get(id(tensor))
        if not bit or id(tensor) in self._provenances.by_id or place.in_function:
            self._follow(call)
        elif not self._logs.phase.step_name or is_grad_enabled():
            crossing = self._points.cross(place, _CUTS[call.name], None, bit)
            self._provenances.set(call.result, Provenance(0, (crossing,)))

    def _follow(self, call: OpCall) -> None:
        name = call.name
        if self._logs.phase.step_name and not is_grad_enabled():
            return
        inputs = call.tensors[:1] if name in op_table.READS_FIRST_ONLY else call.tensors
        past, live = self._gather(inputs)
        if past is NO_PROVENANCE and not live:
            self._stand_ins.follow(call, inputs)
        elif name in _ESCAPES:
            self._escape(call, past, live)
        elif name == "detach_":
            self._store(inputs[0], self._after_cut(call.place, "detach", past, live))
        else:
            self._follow_outputs(call, inputs, past, live)

    def _follow_outputs(
        self, call: OpCall, inputs: list[Tensor], past: Provenance, live: list[Tensor]
    ) -> None:
        for output in tensors_in((call.result,)):
            if id(output) not in map(id, inputs):
                self._store(output, self._of_output(call, output, past, live))

    def after_new_leaf(self, maker: str, value: Any, leaf: Tensor) -> None:
        if not (self._logs.phase.deep and isinstance(value, Tensor)):
            return
        past, live = self._gather([value])
        if live and not _is_leaf(value):
            past = self._after_cut(self._logs.places.here(maker), "parameter", past, live)
        if past.crossings:
            self._store(leaf, Provenance(0, past.crossings))

    def inspect_graph(self, call: BackwardCall) -> None:
        if call.nested or not self._logs.phase.deep:
            return
        losses = tensors_in(call.request.outputs)
        past, _ = self._gather(losses)
        crossings = joined(past.crossings, self._escapes.reaching(call.origin.place))
        terms = tuple(
            DeadTerm(
                tuple(map(self._plain, term.crossings)),
                self._logs.places.site(term.added),
                term.is_derivative,
                self._keys_of(term.reaches),
            )
            for term in dead(past.terms, call.sequences)
        )
        is_leaf = bool(losses) and all(loss.is_leaf for loss in losses)
        cuts = tuple(map(self._plain, crossings))
        if not (cuts or past.leaves):
            cuts = self._stand_ins.behind(call.leaves or losses)
        self._behind_loss = CutsBehindLoss(cuts, terms, is_leaf)
        self._derivative_order = self._order_without_graph(call)
        self._terms.saw_derivative |= self._derivative_order > 0

    def after_backward(self, call: BackwardCall) -> CutsBehindLoss | None:
        if not self._logs.phase.deep:
            return None
        self._terms.note_deposit(sum(set(map(self._bit, call.leaves))))
        if call.nested or self._behind_loss is None:
            return None
        inputs = (
            [one for one in call.unreachable_inputs() if one.requires_grad] if call.error else []
        )
        keys = tuple(
            self._leaves.key_of(one) if one.is_leaf else private.sequence_of(one.grad_fn)
            for one in inputs
        )
        return replace(self._behind_loss, unreachable=keys) if keys else self._behind_loss

    def leave_deep(self) -> None:
        self._provenances.clear()
        self._behind_loss = None

    def _order_without_graph(self, call: BackwardCall) -> int:
        """Return 1 or 2 if the call takes such a derivative by inputs, and gives it no graph."""
        request = call.request
        if request.accumulate_grad or request.create_graph:
            return 0
        if any(map(self._bit, tensors_in(request.inputs))):
            return 0
        return 1 + any(self._logs.ops.origin_of(one).place.call == "grad" for one in call.running)

    def _known(self, value: Any) -> Provenance:
        return self._provenances.by_id.get(id(value), NO_PROVENANCE)

    def _gather(self, inputs: list[Tensor]) -> tuple[Provenance, list[Tensor]]:
        """Return the inputs' provenances as one, and the live inputs."""
        whole, leaves, live, known = NO_PROVENANCE, 0, [], self._provenances.by_id
        for tensor in inputs:
            past = known.get(id(tensor), NO_PROVENANCE)
            if past.leaves:
                live.append(tensor)
            elif tensor.requires_grad:
                live.append(tensor)
                leaves |= self._bits_by_tensor.by_id.get(id(tensor)) or self._bit(tensor)
            elif past is NO_PROVENANCE:
                past = self._frozen.by_id.get(id(tensor), NO_PROVENANCE)
            if past is not NO_PROVENANCE:
                whole = past if whole is NO_PROVENANCE else merged(whole, past)
        if leaves:
            whole = Provenance(whole.leaves | leaves, whole.crossings, whole.terms)
        return whole, live

    def _bit(self, tensor: Tensor) -> int:
        """Return the bit of a trainable leaf, and 0 for any other tensor."""
        if bit := self._bits_by_tensor.by_id.get(id(tensor)):
            return bit
        leaf = self._leaves.known.by_id.get(id(tensor))
        is_parameter = type(tensor) is not Tensor and isinstance(tensor, nn.Parameter)
        if not (is_parameter or (leaf is not None and leaf.in_optimizer)):
            return 0
        key = self._leaves.key_of(tensor)
        if key not in self._bits and len(self._bits) >= _MOST_BITS:
            self._logs.note(f"Cuts are traced for the first {_MOST_BITS:,} parameters only.")
            return 0
        self._bits_by_tensor.set(tensor, bit := 1 << self._bits.setdefault(key, len(self._bits)))
        return bit

    def _of_output(
        self, call: OpCall, output: Tensor, past: Provenance, live: list[Tensor]
    ) -> Provenance:
        name, place = call.name, call.place
        if not live:
            if self._terms.saw_derivative and (name in _FLAT or not is_grad_enabled()):
                meant = tuple(replace(c, derivative_order=0) for c in past.crossings)
                return replace(past, crossings=meant)
            return past
        if name in _CUTS and _is_leaf(output):
            return self._after_cut(place, _CUTS[name], past, live)
        if not is_grad_enabled():
            past = self._after_cut(place, "no_grad", past, live)
            if past.leaves:  # inside a custom Function, which may yet return it
                self._made_inside.set(output, self._logs.ops.function_place)
            return past
        if not output.requires_grad:
            value = _deepest(live)
            function = None if value.requires_grad else self._made_inside.get(value)
            if function is None or not output.is_floating_point():
                return self._after_cut(place, "discrete", past, live)
            crossing = self._points.cross(function, "unreturned", None, past.leaves)
            return Provenance(0, _after(past, crossing))
        terms = self._terms.after(call, output, past)
        return past if terms is past.terms else replace(past, terms=terms)

    def _follow_write(self, call: OpCall) -> None:
        if self._logs.phase.step_name and not is_grad_enabled():
            return
        name, place = call.name, call.place
        past, live = self._gather(call.tensors)
        if past is NO_PROVENANCE and not live:
            self._stand_ins.follow(call, call.tensors)
            return
        sources = call.sources
        for written in call.written:
            target = written.tensor
            owners = self._logs.owners_of(target)
            is_parameter = any(map(self._bit, owners))
            through_data = name == "data=" or self._logs.alias_of(target) is not None
            if name.startswith(op_table.COLLECTIVE) and sources:
                arriving, given = self._gather(sources)
                if given:
                    arriving = self._after_cut(place, "collective", arriving, given)
            elif is_parameter or through_data or not is_grad_enabled():
                arriving, given = self._gather(tensors_in(call.operands[1:]))
                if is_parameter and sources:
                    self._note_update(owners, arriving)
                if is_parameter and all(map(_is_leaf, given)):
                    continue  # an update, not a value on its way to a loss
                if given:
                    cause: CutCause = "data" if through_data else "no_grad"
                    arriving = self._after_cut(place, cause, arriving, given, into=owners)
            else:
                arriving = self._of_output(call, target, past, live)
            for owner in owners:
                self._store(owner, merged(replace(self._known(owner), terms=()), arriving))

    def _note_update(self, owners: list[Tensor], arriving: Provenance) -> None:
        """Report a write to a parameter, unless the values come from the parameter alone."""
        for owner in owners if self._logs.phase.backward_calls else ():
            leaf = self._leaves.known.get(owner)
            if not (leaf and leaf.in_optimizer) or leaf.updates:
                continue
            if arriving.leaves | _leaves_cut_from(arriving) != self._bit(owner):
                self._logs.emit(ValuesCopiedIn(leaf.key))

    def _after_cut(
        self,
        place: Place,
        cause: CutCause,
        past: Provenance,
        live: list[Tensor],
        into: Sequence[Tensor] = (),
    ) -> Provenance:
        """Return the provenance of a value that the call at `place` cuts from the graph."""
        value = _deepest(live) if live else None
        if place.in_function:
            # Autograd joins the outputs to the inputs afterwards. Whatever else forward uses gets
            # a gradient only if the Function's backward returns one.
            has_weight = any(isinstance(one, nn.Parameter) for one in live)
            if value is None or not (has_weight and _is_leaf(value)):
                return past
            place, cause, value = self._logs.ops.function_place, "function", None
        crossing = self._points.cross(place, cause, value, past.leaves)
        if past.crossings:
            crossing = replace(crossing, cut_before=_leaves_cut_from(past))
        if cause == "grad" and self._derivative_order:
            crossing = replace(crossing, derivative_order=self._derivative_order)
        for holder in filter(self._bit, into):
            crossing.point.holders |= {self._leaves.key_of(holder)}
        return Provenance(past.leaves if cause == "function" else 0, _after(past, crossing))

    def _escape(self, call: OpCall, past: Provenance, live: list[Tensor]) -> None:
        if live:
            past = self._after_cut(call.place, _ESCAPES[call.name], past, live)
        if crossings := tuple(c for c in past.crossings if c.point.cause != "frozen"):
            self._escapes.add(call.place, crossings)

    def _is_constant(self, value: Any) -> bool:
        if not isinstance(value, Tensor):
            return True
        past = self._known(value)
        if not value.requires_grad or past.leaves or self._bit(value):
            return not value.requires_grad
        return bool(past.crossings) or _is_leaf(value)  # only a new leaf makes it require grad

    def _note_freezing(self, call: OpCall) -> None:
        tensor = call.tensors[0]
        if isinstance(tensor, nn.Parameter) and not tensor.requires_grad:
            crossing = self._points.cross(call.place, "frozen", None, self._bit(tensor))
            self._frozen.set(tensor, Provenance(0, (crossing,)))

    def _store(self, tensor: Tensor, past: Provenance) -> None:
        if past.leaves or past.crossings or past.terms:
            self._provenances.set(tensor, past)
        else:
            self._provenances.discard(tensor)

    def _keys_of(self, bits: int) -> frozenset[int]:
        if bits not in self._keys:
            self._keys[bits] = frozenset(key for key, bit in self._bits.items() if bits >> bit & 1)
        return self._keys[bits]

    def _plain(self, crossing: Crossing) -> Cut:
        point = crossing.point
        return Cut(
            point.cause,
            point.op,
            point.site,
            point.first_op,
            self._keys_of(crossing.leaves),
            crossing.time,
            point.upstream,
            point.holders,
            next(iter(crossing.stands_for), None),
            self._keys_of(crossing.cut_before),
            crossing.direct,
            point.is_estimator,
            crossing.derivative_order,
        )


def _after(past: Provenance, crossing: Crossing) -> tuple[Crossing, ...]:
    if not past.crossings:
        return (crossing,)
    earlier = tuple([replace(c, direct=False) if c.direct else c for c in past.crossings])
    return joined(earlier, (crossing,))


def _leaves_cut_from(past: Provenance) -> int:
    leaves = 0
    for crossing in past.crossings:
        leaves |= crossing.leaves
    return leaves


def _deepest(live: list[Tensor]) -> Tensor:
    """Return the first that has a graph behind it, or else the last."""
    for tensor in live[:-1]:
        if not _is_leaf(tensor):
            return tensor
    return live[-1]


def _is_leaf(tensor: Tensor) -> bool:
    return private.grad_fn_of(tensor) is None
