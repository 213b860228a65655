"""Replace an assignment by index with `torch.where`, or with a list and `torch.stack`."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import atom_text, dotted, is_literal, torch_name
from gradblame.repair.cst.patches import Patch
from gradblame.repair.cst.value_types import may_be, types_of
from gradblame.repair.fault import Fault
from gradblame.repair.patterns.writes import write_at
from gradblame.repair.proposal import SECOND_CHOICE, Proposal


def propose(fault: Fault) -> Iterator[Proposal]:
    write = write_at(fault.code, fault.blame.node)
    if write and isinstance(write.target, cst.Subscript) and dotted(write.target.value):
        if isinstance(write.node, cst.Assign | cst.AugAssign):
            yield from _where(fault.code, write.node, write.target)
        if isinstance(write.node, cst.Assign):
            yield from _stack(fault.code, write.node, write.target)


def _where(
    code: Code, node: cst.Assign | cst.AugAssign, target: cst.Subscript
) -> Iterator[Proposal]:
    index = target.slice[0].slice
    if len(target.slice) > 1 or not isinstance(index, cst.Index) or not _is_mask(code, index.value):
        return
    name, value = dotted(target.value), code.text(node.value)
    if isinstance(node, cst.AugAssign):
        value = value if is_literal(node.value) else atom_text(code, node.value)
        value = f"{name} {code.text(node.operator).strip().removesuffix('=')} {value}"
    value = value.replace(f"[{code.text(index.value)}]", "")
    text = f"{name} = {torch_name(code, node)}.where({code.text(index.value)}, {value}, {name})"
    title = f"Choose with `torch.where` instead of assigning to {code.quote(target)}"
    yield Proposal(title, patches.replace(code, node, text), keeps=True)


def _is_mask(code: Code, index: Node) -> bool:
    source = def_use.definition(code, dotted(index), index) if dotted(index) else None
    if isinstance(source, cst.Assign) and isinstance(source.value, cst.Comparison):
        return True
    if types := types_of(code, index):
        return any(one.dtype == "bool" for one in types)
    return isinstance(
        index, cst.Comparison | cst.UnaryOperation | cst.BinaryOperation | cst.Call
    ) and any(may_be(code, one, "tensor") for one in def_use.uses(code, index))


def _stack(code: Code, node: cst.Assign, target: cst.Subscript) -> Iterator[Proposal]:
    """Hold the rows in a list while a loop fills them."""
    loop, name = code.around(node, cst.For), dotted(target.value)
    dim = _dimension(code, target)
    if loop is None or dim is None or "." in name or not may_be(code, target.value, "tensor"):
        return
    rows = def_use.fresh_name(code, f"{name}_rows")
    changes: list[Patch] = []
    for use in (one for one in def_use.uses(code, loop.body) if dotted(one) == name):
        row = code.parent(use)
        if not isinstance(row, cst.Subscript) or _dimension(code, row) != dim:
            return
        changes += patches.replace(code, row, f"{rows}[{code.text(row.slice[dim].slice)}]")
    stacked = f"{name} = {torch_name(code, node)}.stack({rows}, dim={dim})"
    changes += patches.insert_before(code, loop, f"{rows} = list({name}.unbind({dim}))")
    changes += patches.insert_after(code, loop, stacked)
    title = f"Collect the rows of `{name}` in a list, and stack them after the loop"
    yield Proposal(title, changes, doubt=SECOND_CHOICE, keeps=True)


def _dimension(code: Code, subscript: cst.Subscript) -> int | None:
    """1 for `x[:, t, :]`. None unless exactly one dimension is picked."""
    picked = [i for i, one in enumerate(subscript.slice) if code.text(one.slice).strip() != ":"]
    if len(picked) == 1 and isinstance(subscript.slice[picked[0]].slice, cst.Index):
        return picked[0]
    return None
