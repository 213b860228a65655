"""Follows cut values that are added into a loss, and so add nothing to its gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import permutations
from typing import Any

import torch
from msgspec.structs import replace

from gradblame.caches import BoundedDict
from gradblame.hooks import private
from gradblame.hooks.op_table import LINEAR, PRODUCTS, SUMS, WEIGHTED_SUMS, Args
from gradblame.hooks.places import Place
from gradblame.kinds.cut_graph.escapes import Escapes
from gradblame.kinds.cut_graph.provenance import Crossing, Provenance, Term
from gradblame.record.collector import OpCall

_MOST_TERMS = 16
_MOST_DEPOSITS = 64


class ConstantTerms:
    """Updates `Provenance.terms` at each op."""

    def __init__(
        self,
        escapes: Escapes,
        provenance_of: Callable[[Any], Provenance],
        is_constant: Callable[[Any], bool],
    ) -> None:
        self._escapes = escapes
        self._provenance_of, self._is_constant = provenance_of, is_constant
        self._deposits: BoundedDict[int, int] = BoundedDict(_MOST_DEPOSITS)
        """For each set of leaves that backward has filled, the sequence number at the last time."""
        self.saw_derivative = False

    def note_deposit(self, leaves: int) -> None:
        self._deposits.pop(leaves, None)
        self._deposits[leaves] = private.next_sequence()

    def after(self, call: OpCall, output: torch.Tensor, past: Provenance) -> tuple[Term, ...]:
        """Return the terms of an op's result. `past` is the provenance of its operands."""
        name, args, terms = call.name, call.operands, past.terms
        if terms and not self._is_linear(name, args, terms):
            terms = tuple(replace(term, linear=False) for term in terms)
        if name in SUMS and len(args) > 1 and (past.crossings or output.numel() == 1):
            terms += self._added(call, args[:2], output)
        elif name == "stack" and len(args[0]) == output.numel():
            terms += self._added(call, args[0], output)
        if self.saw_derivative:
            terms = self._with_derivatives(call, terms)
        if len(terms) < 2:
            return terms
        latest = {(term.added, term.linear, term.is_derivative): term for term in terms}
        return tuple(latest.values())[-_MOST_TERMS:]

    def _with_derivatives(self, call: OpCall, terms: tuple[Term, ...]) -> tuple[Term, ...]:
        """Add a term for a residual such as `u_xx + u`, which is not the input of a network."""
        name, operands = call.name, call.operands[:2]
        if name in WEIGHTED_SUMS:
            return tuple(term for term in terms if not term.is_derivative)
        if len(operands) < 2 or not (name in SUMS or name.endswith("_loss")):
            return terms
        one, other = map(self._provenance_of, operands)
        constant, live = (other, one) if one.leaves else (one, other)
        crossings = tuple(
            c for c in constant.crossings if c.derivative_order and c.leaves & live.leaves
        )
        if constant.leaves or not (crossings := self._fresh(crossings)):
            return terms
        return (*terms, Term(crossings, call.place, 0, False, True))

    def _is_linear(self, name: str, args: Args, terms: tuple[Term, ...]) -> bool:
        if name not in PRODUCTS or len(args) < 2:
            return name in LINEAR
        factor = args[0] if name.startswith("mul") and self._is_constant(args[0]) else args[1]
        from_same_cut = {crossing.point for crossing in self._provenance_of(factor).crossings}
        cuts = (crossing.point for term in terms for crossing in term.crossings)
        return self._is_constant(factor) and from_same_cut.isdisjoint(cuts)

    def _added(self, call: OpCall, operands: Args, output: torch.Tensor) -> tuple[Term, ...]:
        name, place = call.name, call.place
        live = [operand for operand in operands if not self._is_constant(operand)]
        if len(live) == len(operands):
            return self._through_a_network(place, live) if output.numel() == 1 else ()
        if not live:
            return ()
        # A constant that is subtracted from each sample is a baseline, and is deliberate.
        one_loss = name == "stack" or output.numel() == 1
        terms = []
        for constant in filter(self._is_constant, operands):
            is_tensor = isinstance(constant, torch.Tensor)
            if not one_loss and not (
                is_tensor and "add" in name and constant.shape == output.shape
            ):
                continue
            crossings = self._provenance_of(constant).crossings
            may_have_escaped = one_loss and self._escapes and type(constant) is not int
            if not crossings and not may_have_escaped:
                continue
            _note_estimators(crossings, live[0])
            crossings = self._fresh(crossings or self._escapes.added_to(live[0], place))
            # The same cut on both sides is a deliberate shift, like the maximum in a log-sum-exp.
            shared = {c.point for operand in live for c in self._provenance_of(operand).crossings}
            if crossings and shared.isdisjoint(crossing.point for crossing in crossings):
                terms.append(Term(crossings, place, constant.numel() if is_tensor else 1))
        return tuple(terms)

    def _through_a_network(self, place: Place, operands: list[Any]) -> tuple[Term, ...]:
        """Return the terms that were cut from the other term's leaves, and then got a new graph."""
        terms = []
        for own, other in permutations(map(self._provenance_of, operands), 2):
            lost = tuple(c for c in own.crossings if c.leaves & other.leaves)
            if own.leaves and not own.leaves & other.leaves and (lost := self._fresh(lost)):
                terms.append(Term(lost, place, 1, reaches=own.leaves))
        return tuple(terms)

    def _fresh(self, crossings: tuple[Crossing, ...]) -> tuple[Crossing, ...]:
        """Return the crossings of this step. An older value, like a running mean, is a constant."""
        deposits = self._deposits.items()
        return tuple(
            c
            for c in crossings
            if c.direct and c.leaves and c.point.cause != "frozen"
            if not any(leaves & c.leaves and c.born < sequence for leaves, sequence in deposits)
        )


def _note_estimators(crossings: tuple[Crossing, ...], live: torch.Tensor) -> None:
    for crossing in crossings:
        if len(crossing.stands_for) > 1 and (node := private.grad_fn_of(live)) is not None:
            crossing.point.is_estimator |= private.sequence_of(node) in crossing.stands_for[1:]


def dead(terms: tuple[Term, ...], graph: Iterable[int]) -> list[Term]:
    """Return the derivatives, and the terms that reach the loss only linearly and copy no
    part of its own graph."""
    if not terms:
        return []
    sequences = set(graph)
    matters = {term.added for term in terms if not (term.linear or term.is_derivative)}
    return [
        term
        for term in terms
        if term.is_derivative or term.added not in matters
        if all(c.size != term.size or sequences.isdisjoint(c.stands_for) for c in term.crossings)
    ]
