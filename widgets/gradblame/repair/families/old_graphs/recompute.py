"""Run the forward pass again, so that the backward has a graph of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from gradblame.repair.cst import def_use, patches, value_types
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import dotted
from gradblame.repair.cst.patches import Patch
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.patterns.draws import draws_in, hides_a_draw
from gradblame.repair.proposal import SECOND_CHOICE, UNLIKELY, Proposal

_NEW_WEIGHTS = "that loss is computed with the weights as they are after the update."


def propose(fault: Fault) -> Iterator[Proposal]:
    if not fault.blames("freeing") and not fault.breaks_weights:
        return
    if pair := fault.saved.before(fault.needed):
        saved, backward = pair
        if isinstance(backward, def_use.Loop) and backward in fault.blame.statements:
            yield from _into_loop(fault, saved, backward)
        else:
            yield from _on_detached_input(fault, saved, backward)
            yield from _after_write(fault, saved, backward)


def _stale(fault: Fault, saved: Node, user: Node) -> list[Node]:
    """The statements from `saved` on whose results bring the old graph to `user`."""
    code = fault.code
    block = code.siblings(saved)
    before = block[: block.index(user)]
    sources = [one for trail in fault.savers() for one in trail.statements if one in before]
    if fault.blames("freeing"):
        sources += _network_calls(fault, before[: before.index(saved)], saved)
    needed = def_use.feeding(code, before, _reads(fault, user))
    stale = [one for one in def_use.fed_by(code, before, sources) if one in needed]
    summed = def_use.binds(code, *stale) & def_use.reads(code, *stale)
    starts = [
        one for one in needed if def_use.binds(code, one) & summed and not def_use.reads(code, one)
    ]
    zeros = [one for one in starts if not (draws_in(fault, one) or training.new_leaf(code, one))]
    stale = sorted({*zeros, *stale}, key=block.index)
    return [] if any(training.trains(code, one) for one in stale) else stale


def _reads(fault: Fault, statement: Node) -> set[str]:
    """Return what a statement reads, and the variable by which a function in it gets the graph."""
    code, carrier = fault.code, fault.finding.carrier
    names, use = def_use.reads(code, statement), code.node_at(carrier.used if carrier else None)
    callees = [
        f for call in code.find(statement, cst.Call) for f in def_use.functions_called(code, call)
    ]
    return names | {carrier.name} if carrier and use and code.scope(use) in callees else names


def _network_calls(fault: Fault, earlier: list[Node], saved: Node) -> list[Node]:
    """The statements that feed `saved` and made nodes of the graph: those are as old as it is."""
    code = fault.code
    feeding = def_use.feeding(code, earlier, def_use.reads(code, saved))
    return [one for one in feeding if fault.nodes_made_in(one)]


def _still_used(code: Code, stale: list[Node], others: list[Node]) -> list[Node]:
    """Those of the stale statements that must also stay where they are."""
    block = code.siblings(stale[0])
    kept: set[Node] = set()
    for user in others:
        earlier = block[: block.index(user)] if user in block else block
        kept.update(def_use.feeding(code, earlier, def_use.reads(code, user)))
    return [one for one in stale if one in kept]


def _after_write(fault: Fault, saved: Node, backward: Node) -> Iterator[Proposal]:
    code = fault.code
    if not (stale := _stale(fault, saved, backward)):
        return
    block = code.siblings(saved)
    write = next((one for one in fault.blame.statements if one in block), None)
    if write is None or not block.index(stale[0]) < block.index(write) < block.index(backward):
        return
    doubt = int(fault.is_update and training.steps_too_soon(code, write))
    late = [one for one in stale if block.index(one) > block.index(write)]
    early = [one for one in stale if one not in late]
    anchor = late[0] if late else training.start_of_update(code, backward)
    others = [one for one in block[: block.index(anchor)] if one not in stale]
    title = f"Compute {_names(code, early)} after {code.quote(write)}"
    changes = _run_again(fault, early, anchor, _still_used(code, early, others))
    yield Proposal(title, changes, doubt, difference=_NEW_WEIGHTS if fault.is_update else "")


def _on_detached_input(fault: Fault, saved: Node, backward: Node) -> Iterator[Proposal]:
    """Run only a head again, so that the second loss does not reach the network below it."""
    code = fault.code
    block = code.siblings(saved)
    stale = def_use.fed_by(code, block[: block.index(backward)], [saved])
    write = next((one for one in fault.blame.statements if one in block), None)
    early = [one for one in _stale(fault, saved, backward) if one in stale]
    if write is None or block.index(write) > block.index(backward):
        return
    early = [one for one in early if block.index(one) < block.index(write)]
    after = block[block.index(write) + 1 : block.index(backward) + 1]
    for index, head in enumerate(early[1:], 1):
        below = def_use.binds(code, *early[:index])
        inputs = [use for use in def_use.uses(code, head) if dotted(use) in below]
        if not inputs or not any(_is_network(code, call) for call in code.find(head, cst.Call)):
            continue
        again = def_use.fed_by(code, early, [head])
        names = def_use.binds(code, *again)
        anchor = next((one for one in after if def_use.reads(code, one) & names), None)
        if anchor is backward:
            anchor = training.start_of_update(code, backward)
        if anchor is not None and not names & below:
            cuts = [patch for use in inputs for patch in value_types.detach(code, use)]
            title = f"Compute {_names(code, [head])} again, from a detached `{dotted(inputs[0])}`"
            changes = _run_again(fault, again, anchor, again, cuts)
            yield Proposal(title, changes, SECOND_CHOICE)


def _is_network(code: Code, call: cst.Call) -> bool:
    return any(one.requires_grad for one in value_types.types_of(code, call.func))


def _run_again(
    fault: Fault,
    statements: list[Node],
    anchor: Node,
    keep: list[Node],
    within: Sequence[Patch] = (),
) -> list[Patch]:
    """Move or copy statements above `anchor`, so that they run on the same data as before.

    A call that draws data is given a name where it was. Return nothing if that is not possible.
    """
    code = fault.code
    in_loop = code.parent(anchor) is not code.parent(statements[0])
    named: list[Patch] = []
    replaced = {one: list[Patch]() for one in statements}
    taken: list[str] = []
    for statement in statements if in_loop else keep:
        if hides_a_draw(fault, statement):
            return []
        for draw in draws_in(fault, statement):
            repeats = any(
                isinstance(one, cst.BaseComp | cst.Lambda) for one in code.ancestors(draw)
            )
            if repeats or code.statement(draw) is not statement:
                return []
            taken.append(def_use.fresh_name(code, f"drawn{len(taken) + 1}" if taken else "drawn"))
            named += patches.insert_before(code, statement, f"{taken[-1]} = {code.text(draw)}")
            replaced[statement] += patches.replace(code, draw, taken[-1])
    inner = [*within, *(patch for one in statements for patch in replaced[one])]
    in_place = [patch for one in keep for patch in replaced[one]]
    moved = patches.move(code, statements, anchor, below=False, keep=keep, within=inner)
    return [*named, *in_place, *moved]


def _into_loop(fault: Fault, saved: Node, loop: Node) -> Iterator[Proposal]:
    """What was computed once, before the loop, is computed in each iteration."""
    code = fault.code
    if not (stale := _stale(fault, saved, loop)):
        return
    names = def_use.binds(code, *stale)
    if names & def_use.binds(code, loop) or any(training.new_leaf(code, one) for one in stale):
        return  # a state that the loop carries on, or a weight that it trains
    loops: list[Node] = list(fault.needed.loops())
    inner = [one for one in loops[: loops.index(loop) + 1] if code.holds(loop, one)]
    block = code.siblings(saved)
    others = [one for one in block[: block.index(loop)] if one not in stale]
    for depth, one in enumerate(inner):
        body = code.siblings(fault.needed.within(one) or one)
        if anchor := next((s for s in body if _reads(fault, s) & names), None):
            changes = _run_again(fault, stale, anchor, _still_used(code, stale, others))
            title = f"Compute {_names(code, stale)} inside the loop at line {code.line(one)}"
            yield Proposal(title, changes, doubt=depth + UNLIKELY * fault.ages.old_part_is_a_target)


def _names(code: Code, statements: list[Node]) -> str:
    counters = {dotted(loop.target) for one in statements for loop in code.find(one, cst.For)}
    bound = (def_use.binds(code, one) - counters for one in statements)
    names = [name for group in bound for name in def_use.in_order(code, group)]
    return " and ".join(f"`{name}`" for name in list(dict.fromkeys(names))[-2:])
