"""The places of the values that bring a graph to a loss, or should bring one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import libcst as cst

from gradblame.repair.cst import def_use, value_types
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import called, dotted, has_result, keyword, positional, receiver
from gradblame.repair.edit_operations import Spot
from gradblame.repair.fault import Fault
from gradblame.repair.flow import Flow, Handover
from gradblame.repair.patterns import training
from gradblame.repair.proposal import SECOND_CHOICE, UNLIKELY, USUAL

_NOW_A_CONSTANT = "the loss treats that value as a constant, and no longer trains what made it."
_TRIES = 8

_Cut = tuple[list[Node], list[Handover] | None]
"""What to detach, and the links that it cuts. None if they are in another loss's graph."""


def constants(fault: Fault) -> Iterator[Spot]:
    """Each place at which a cut keeps backward from the fault. Those in a network come last."""
    if fault.blames("overwrite") and not fault.breaks_weights:
        return
    flow, values = Flow(fault), defaultdict[Node, list[Handover]](list)
    for link in flow.links:
        for value in link.makers:
            values[value].append(link)
    cuts = [
        (not _is_constant(fault, value, nodes), _is_in_a_network(fault.code, value), nodes, links)
        for value, taken in values.items()
        if any(map(flow.is_faulty, taken))
        for nodes, links in _cuts(fault, value, taken)
        if nodes
    ]
    cuts.sort(key=lambda cut: cut[:2])
    mending = (cut for cut in cuts if cut[3] is None or flow.is_mended_without(cut[3]))
    drawback = training.drawback_of_cutting(fault.saved)
    for is_doubtful, _, nodes, _ in islice(mending, _TRIES):
        doubt, difference = (SECOND_CHOICE, "") if is_doubtful else (USUAL, _NOW_A_CONSTANT)
        yield Spot(nodes, doubt, drawback=drawback, difference=difference)


def _cuts(fault: Fault, value: Node, links: list[Handover]) -> list[_Cut]:
    """Cut a value where this graph takes it, where anything else does, or where it is made."""
    code, statement = fault.code, fault.code.small(value)
    leaving = [
        one for one in links if one.is_carried or not any(code.holds(t, value) for t in one.takers)
    ]
    uses = _uses(code, statement) if statement and leaving else []
    taken = {one: [u for u in uses if any(code.holds(t, u) for t in one.takers)] for one in leaving}
    here = [use for use in uses if any(use in found for found in taken.values())]
    elsewhere = [use for use in uses if use not in here and _may_get(code, use, statement)]
    cuts: list[_Cut] = [(here, [one for one in leaving if taken[one]])]
    if fault.blames("freeing") and not fault.crosses_iterations:
        cuts.append(([use for use in elsewhere if _is_before_the_blame(fault, use)], None))
    cuts.append((elsewhere, [one for one in leaving if not taken[one]]))
    is_source = any(value in one.frames for one in (fault.saved, *fault.network_calls))
    if has_result(code, value) and (leaving or (is_source and isinstance(value, cst.Call))):
        # Where no other loss needs the graph, the earliest cut also frees it soonest.
        is_first = fault.blames("accumulation") or fault.crosses_iterations
        cuts.insert(0 if is_first else len(cuts), ([value], links))
    return cuts


def _is_in_a_network(code: Code, node: Node) -> bool:
    function = code.around(node, cst.FunctionDef)
    return function is not None and function.name.value == "forward"


def _uses(code: Code, statement: Node) -> list[Node]:
    """Return the readings of what a statement assigns, as far as they take its graph along."""
    names = def_use.binds(code, statement)
    is_shared = any("." in name for name in names)
    within = (code.around(statement, cst.ClassDef) if is_shared else None) or code.scope(statement)
    uses = (use for use in def_use.uses(code, within) if dotted(use) in names)
    return [use for use in uses if training.takes_graph(code, use)]


def _may_get(code: Code, use: Node, statement: Node | None) -> bool:
    """Whether no other assignment comes between a statement and a reading of its variable."""
    name = dotted(use)
    return "." in name or def_use.definition(code, name, use) is statement


def _is_before_the_blame(fault: Fault, use: Node) -> bool:
    code = fault.code
    frames = (one for one in fault.blame.frames if code.scope(one) is code.scope(use))
    return all(code.place(use).start < code.place(one).end for one in frames)


def _is_constant(fault: Fault, value: Node, nodes: list[Node]) -> bool:
    """Whether fresh values are compared with this old one, or it weighs a term of a loss."""
    is_fresh = any(map(fault.ages.is_fresh, fault.nodes_made_in(value)))
    if fault.ages.old_part_is_a_target and not is_fresh:
        return True
    weighs = all(one is not value and _weighs_or_is_target(fault.code, one) for one in nodes)
    return weighs and not fault.crosses_iterations and fault.finding.cause != "piles-up"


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


def filled_lists(fault: Fault) -> Iterator[Spot]:
    """The lists that a loss is computed from, and that an earlier iteration has appended to."""
    code, backward = fault.code, fault.needed.node
    if backward is None or not fault.crosses_iterations:
        return
    adding = (one for one in code.everywhere(cst.Call) if called(one) in ("append", "extend"))
    filled = {_last_word(receiver(code, call)) for call in adding}
    statement = code.statement(backward)
    block = code.siblings(statement)
    earlier, later = block[: block.index(statement)], block[block.index(statement) :]
    inputs = [*def_use.feeding(code, earlier, def_use.reads(code, statement)), statement]
    fresh = {dotted(one.target) for s in block for one in code.find(s, cst.AssignTarget)}
    uses = {dotted(use): use for one in inputs for use in def_use.uses(code, one)}
    lists = [uses[name] for name in uses if name not in fresh and _last_word(uses[name]) in filled]
    # A list is meant to last if it is filled after the update, or its length is limited.
    lasts = any(
        dotted(one) in def_use.binds(code, *later) or _is_limited(code, one) for one in lists
    )
    last = statement if code.find(block[-1], cst.Return) else block[-1]
    yield Spot(lists, UNLIKELY if lasts else USUAL, last)


def _last_word(node: Node | None) -> str:
    """A list is `self.rewards` where it is filled, and `agent.rewards` where it is read."""
    return dotted(node).rpartition(".")[2]


def _is_limited(code: Code, use: Node) -> bool:
    sliced = (x for x in code.everywhere(cst.Subscript) if isinstance(x.slice[0].slice, cst.Slice))
    popped = (x for x in code.everywhere(cst.Attribute) if x.attr.value in ("pop", "popleft"))
    limited = [*(one.value for one in sliced), *(one.value for one in popped)]
    return _last_word(use) in map(_last_word, limited)


def own_shard(fault: Fault) -> Iterator[Spot]:
    """The tensor that a process gives to `all_gather`, with its place among the gathered copies."""
    code, call = fault.code, fault.blame.node
    if isinstance(call, cst.Call) and called(call) == "all_gather" and positional(call)[1:]:
        (slots, own, *_), group = positional(call), keyword(call, "group")
        while called(own) in ("contiguous", "detach") and (inner := receiver(code, own)):
            own = inner
        rank = code.text(call.func).replace("all_gather", "get_rank")
        within = code.text(group.value) if group else ""
        yield Spot([own], value=f"{code.text(slots)}[{rank}({within})]")
