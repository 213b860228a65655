"""The place at which one call makes several views, none of which autograd lets be written."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import atom_text, called, positional
from gradblame.repair.cst.value_types import may_have_graph, types_of
from gradblame.repair.edit_operations import Spot
from gradblame.repair.fault import Fault
from gradblame.repair.patterns.formulas import formula


def several_views(fault: Fault) -> Iterator[Spot]:
    """The expression that made them, with one that takes the same views one at a time."""
    for made in filter(None, (one.node for one in fault.related)):
        holder = fault.code.small(made)
        is_unpacked = isinstance(holder, cst.Assign) and holder.targets[0].target is made
        for views in _iterated(holder if holder and is_unpacked else made):
            if text := _one_by_one(fault.code, views):
                yield Spot([views], value=text)


def _iterated(node: Node) -> list[Node]:
    if isinstance(node, cst.For | cst.Assign):
        return _iterated(node.iter if isinstance(node, cst.For) else node.value)
    if isinstance(node, cst.Call) and called(node) in ("zip", "enumerate"):
        return [one for part in positional(node) for one in _iterated(part)]
    return [node]


def _one_by_one(code: Code, views: Node) -> str:
    if not isinstance(views, cst.BaseExpression):
        return ""
    call = formula(code, views)
    if call.node is not views or call.name not in ("unbind", "chunk", "split"):
        name = atom_text(code, views)
        is_tensor = may_have_graph(types_of(code, views))
        return f"[{name}[i] for i in range(len({name}))]" if is_tensor else ""
    whole, *given = call.operands
    name, dim = atom_text(code, whole), call.option(code, "dim", 2 - (call.name == "unbind")) or "0"
    if call.name == "unbind":
        return f"[{name}.select({dim}, i) for i in range({name}.size({dim}))]"
    if not given:
        return ""
    size = code.text(given[0])
    if call.name == "chunk":  # as `chunk` rounds, which `tensor_split(n)` would not
        size = f"-(-{name}.size({dim}) // {atom_text(code, given[0])})"
    elif isinstance(given[0], cst.List | cst.Tuple):
        sizes = [code.text(one.value) for one in given[0].elements]
        ends = ", ".join(" + ".join(sizes[:count]) for count in range(1, len(sizes)))
        return f"{name}.tensor_split([{ends}], {dim})"
    return f"{name}.tensor_split(list(range({size}, {name}.size({dim}), {size})), {dim})"
