"""Detaches a value that a loss should treat as a constant: a target, a weight, a fake batch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from gradblame.repair.cst import def_use, value_types
from gradblame.repair.cst.code import Code, Node, targets
from gradblame.repair.cst.nodes import Expr, called, calls, dotted, is_literal, positional
from gradblame.repair.fault import Fault, Trail
from gradblame.repair.patterns import training
from gradblame.repair.proposal import SECOND_CHOICE, USUAL, Proposal

_NOW_A_CONSTANT = "the loss treats that value as a constant, and no longer trains what made it."
_TRIES = 8


def propose(fault: Fault) -> Iterator[Proposal]:
    if fault.blames("overwrite") and not fault.breaks_weights:
        return
    found: list[Proposal] = []
    if fault.blames("accumulation"):
        sources, losses = fault.network_calls(), [fault.blame]
    else:
        sources = fault.savers()[:1]
        losses = [fault.needed, fault.blame] if fault.blames("freeing") else [fault.needed]
    for source in sources:
        for_one = [
            proposal
            for loss in losses
            for proposal in (
                *_at_uses(fault, source, loss),
                *_in_another_method(fault, source, loss),
            )
        ]
        for_all = list(_at_definitions(fault, source, losses))
        found += for_all + for_one if fault.blames("accumulation") else for_one + for_all
    drawback = training.drawback_of_cutting(fault.saved)
    for proposal in sorted((one for one in found if one.patches), key=lambda one: one.doubt)[
        :_TRIES
    ]:
        yield replace(proposal, drawback=drawback)


def _at_uses(fault: Fault, source: Trail, loss: Trail) -> Iterator[Proposal]:
    """Detach a name only where it feeds one loss."""
    code = fault.code
    if not (pair := source.before(loss)):
        return
    saved, backward = pair
    block = code.siblings(saved)
    between = block[block.index(saved) : block.index(backward) + 1]
    carrying = def_use.fed_by(code, between, [saved])
    own = [*def_use.feeding(code, between[:-1], def_use.reads(code, backward)), backward]
    own = [one for one in own if one in carrying]
    other_losses = [one for one in block if one is not backward and calls(code, one, "backward")]
    shared = [
        one
        for other in other_losses
        for one in def_use.feeding(code, block[: block.index(other)], def_use.reads(code, other))
    ]
    across = fault.crosses_iterations()
    for maker in own[:-1]:
        later = [one for one in own[own.index(maker) + 1 :] if one not in shared]
        for name in def_use.in_order(code, def_use.binds(code, maker) - _loss_names([loss])):
            if uses := _value_uses(code, name, later):
                weighs = bool(other_losses) and all(_weighs_or_is_target(code, one) for one in uses)
                is_constant = _is_old_target(fault, maker) or (weighs and not across)
                yield _at(code, name, uses, is_constant)


def _in_another_method(fault: Fault, source: Trail, loss: Trail) -> Iterator[Proposal]:
    """One method stores `self.fake`, and another computes a loss from it."""
    code = fault.code
    if loss.node is None or code.scope(loss.node) in map(code.scope, source.frames):
        return
    for maker in map(code.statement, source.frames):
        for name in def_use.in_order(code, def_use.binds(code, maker)):
            uses = _value_uses(code, name, [code.scope(loss.node)])
            if uses and name.startswith("self."):
                yield _at(code, name, uses, _is_old_target(fault, maker))


def _loss_names(losses: list[Trail]) -> set[str]:
    found = ((loss, training.backward_call(loss)) for loss in losses)
    return {dotted(training.loss_of(loss.code, call)) for loss, call in found if call}


def _value_uses(code: Code, name: str, statements: list[Node]) -> list[Expr]:
    uses = (use for one in statements for use in def_use.uses(code, one) if dotted(use) == name)
    return [use for use in uses if _is_value(code, use)]


def _is_value(code: Code, use: Node) -> bool:
    parent = code.parent(use)
    if isinstance(parent, cst.Attribute):
        return parent.attr.value not in training.WITHOUT_GRAPH
    return not (isinstance(parent, cst.AugAssign) and parent.target is use)


def _weighs_or_is_target(code: Code, use: Node) -> bool:
    """Whether a value scales another tensor, as an advantage does, or is a loss's target."""
    for inner in code.ancestors(use):
        outer = code.parent(inner)
        if isinstance(outer, cst.BinaryOperation) and isinstance(outer.operator, cst.Multiply):
            other = outer.left if outer.right is inner else outer.right
            if value_types.may_be(code, other, "tensor") and code.text(other) != code.text(inner):
                return True
        elif isinstance(outer, cst.Arg):
            call = code.parent(outer)
            return isinstance(call, cst.Call) and inner in training.loss_arguments(code, call)[1:]
    return False


def _at_definitions(fault: Fault, source: Trail, losses: list[Trail]) -> Iterator[Proposal]:
    """Detach a value for all its users: where it is made, assigned, stored or returned."""
    code, final = fault.code, _loss_names(losses)
    for frame in source.frames:
        small = code.small(frame)
        if small is None:
            continue
        body = def_use.small_statements(code, code.scope(frame))
        places = [
            (value, statement)
            for statement in def_use.fed_by(code, body, [small])
            if not def_use.binds(code, statement) & final
            and not (statement is small and isinstance(small, cst.Expr) and small.value is frame)
            for value in _results(code, statement)
        ]
        if isinstance(frame, cst.Call):
            places.insert(0 if fault.blames("accumulation") else len(places), (frame, small))
        for value, statement in places:
            title = f"Detach {code.quote(value)} at line {code.line(value)}"
            yield _proposal(code, title, [value], _is_old_target(fault, statement))


def _results(code: Code, statement: Node) -> list[Expr]:
    """Return the values that a statement passes on."""
    found: list[Expr] = []
    if isinstance(statement, cst.Assign):
        is_unpacked = isinstance(statement.targets[0].target, cst.Tuple | cst.List)
        if not is_unpacked or isinstance(statement.value, cst.Tuple):
            found = targets(statement.value)
    elif isinstance(statement, cst.Return) and statement.value:
        found = targets(statement.value)
    elif isinstance(statement, cst.Expr) and isinstance(call := statement.value, cst.Call):
        stored = () if called(call) in ("backward", "print") else positional(call)
        found = [one for given in stored for one in targets(given)]
    return [one for one in found if not is_literal(one) and called(one) not in ("detach", "item")]


def _is_old_target(fault: Fault, maker: Node) -> bool:
    """Whether a statement made only old values, which the fresh ones are compared with."""
    is_fresh = any(node in fault.ages.fresh for node in fault.nodes_made_in(maker))
    return fault.ages.old_part_is_a_target and not is_fresh


def _at(code: Code, name: str, uses: list[Expr], is_constant: bool) -> Proposal:
    title = f"Detach `{name}` for line {code.line(uses[0])}"
    return _proposal(code, title, uses, is_constant)


def _proposal(code: Code, title: str, values: list[Expr], is_constant: bool) -> Proposal:
    changes = [patch for value in values for patch in value_types.detach(code, value)]
    if is_constant:
        return Proposal(title, changes, USUAL, difference=_NOW_A_CONSTANT)
    return Proposal(title, changes, SECOND_CHOICE)
