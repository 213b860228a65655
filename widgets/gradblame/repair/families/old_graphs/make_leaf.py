"""Makes a weight a leaf, where an op on the new tensor left it with a graph."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import (
    Expr,
    called,
    dotted,
    is_library,
    keyword,
    name_of,
    receiver,
)
from gradblame.repair.cst.patches import Patch
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.proposal import UNLIKELY, USUAL, Proposal

# What limits a weight's range, and so belongs in every forward pass.
_CONSTRAINTS = ("exp", "softplus", "sigmoid", "tanh", "softmax", "abs", "square", "normalize")


def _weight(fault: Fault) -> tuple[cst.Assign | cst.Return, Expr] | None:
    """Return the statement that makes the tensor which is no leaf, and that tensor."""
    node = (fault.saved if fault.blames("freeing") else fault.blame).node
    small = fault.code.small(node) if node else None
    if not isinstance(small, cst.Assign | cst.Return) or small.value is None:
        return None
    return small, _item_around(fault.code, node or small, small.value)


def propose(fault: Fault) -> Iterator[Proposal]:
    if not (weight := _weight(fault)) or constrained_weight(fault):
        return
    code, (small, value) = fault.code, weight
    leaf = training.new_leaf(code, value)
    subject = code.quote(small.targets[0].target if isinstance(small, cst.Assign) else value)
    title = f"Make a leaf for {subject}"
    if leaf is None:
        if fault.finding.has_cause("non-leaf-read", "non-leaf-optimized"):
            is_wanted = fault.finding.error or training.is_meant_as_a_leaf(code, small)
            yield Proposal(title, _as_new_leaf(code, value), USUAL if is_wanted else UNLIKELY)
        return
    if leaf is not value:
        yield Proposal(title, _flag_moved_out(code, value, leaf))


def constrained_weight(fault: Fault) -> bool:
    """Whether the tensor is a new leaf under a constraint. As a leaf it could leave its range."""
    code, weight = fault.code, _weight(fault)
    leaf = training.new_leaf(code, weight[1]) if weight else None
    calls = code.find(weight[1], cst.Call) if weight else []
    return any(leaf and called(one) in _CONSTRAINTS and code.holds(one, leaf) for one in calls)


def _item_around(code: Code, node: Node, value: Expr) -> Expr:
    """Return the item of a list, a tuple or a dict that holds a node, or else the whole value."""
    for one in code.ancestors(node):
        holder = code.parent(one)
        is_item = isinstance(holder, cst.Element | cst.DictElement | cst.BaseComp)
        if one is value or not code.holds(value, one):
            break
        if is_item and isinstance(one, cst.BaseExpression) and training.new_leaf(code, one):
            return one
    return value


def _flag_moved_out(code: Code, value: Expr, leaf: cst.Call) -> list[Patch]:
    """Return patches by which the result of `value` requires grad, and not the tensor inside it."""
    if called(leaf) == "Parameter":
        outer = patches.surround(code, value, f"{code.text(leaf.func)}(", ")")
        return [outer[0], *patches.keep_only(code, leaf, leaf.args[0].value), outer[1]]
    if flag := keyword(leaf, "requires_grad"):
        inner = patches.drop_argument(code, leaf, flag)
    else:
        inner = patches.keep_only(code, leaf, receiver(code, leaf) or leaf)
    outer = patches.suffix(code, value, ".requires_grad_()")
    return [outer[0], *inner, outer[1]]


def _as_new_leaf(code: Code, value: Expr) -> list[Patch]:
    """Cut a value from a leaf that was made on another line, as in `x = x.to(device)`."""
    uses = [use for use in def_use.uses(code, value) if not is_library(code, use)]
    sources = (def_use.definition(code, dotted(use), value) for use in uses)
    is_weight = any(
        isinstance(one, cst.Assign) and called(training.new_leaf(code, one)) == "Parameter"
        for one in sources
    )
    if is_weight and code.around(value, cst.ClassDef):
        return patches.surround(code, value, f"{name_of(code, value, 'torch.nn')}.Parameter(", ")")
    return patches.suffix(code, value, ".detach().requires_grad_()")
