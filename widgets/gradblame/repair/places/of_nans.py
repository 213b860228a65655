"""The places at which a NaN or an infinity that the program wrote gets into its arithmetic."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import (
    Expr,
    called,
    dotted,
    positional,
    qualified,
    subject_of,
    torch_name,
)
from gradblame.repair.cst.value_types import types_of
from gradblame.repair.edit_operations import Spot
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.patterns.formulas import formula, operands_of
from gradblame.repair.patterns.writes import write_at
from gradblame.repair.proposal import SECOND_CHOICE

_TRIES = 4
_SELECTING = ("where", "masked_fill", "masked_select", "nan_to_num", "nanmean", "nansum")


def infinities(fault: Fault) -> Iterator[Spot]:
    """Each literal infinity, the nearest to the guilty line first, with a finite number for it."""
    code, node = fault.code, fault.blame.node
    if node is None:
        return

    def distance(value: Node) -> tuple[bool, bool]:
        return code.small(value) is not code.small(node), code.scope(value) is not code.scope(node)

    found = filter(None, (_infinity(code, one) for one in code.everywhere(cst.Call, cst.Attribute)))
    for value, is_negative in sorted(found, key=lambda pair: distance(pair[0]))[:_TRIES]:
        yield Spot([value], int(all(distance(value))), value=_finite(code, value, is_negative))


def _infinity(code: Code, node: Node) -> tuple[Node, bool] | None:
    """Return a literal infinity together with its minus sign, and whether it is negative."""
    if isinstance(node, cst.Call) and dotted(node.func) == "float" and positional(node):
        word = code.text(positional(node)[0]).strip("\"'").lower()
    else:
        word = qualified(code, node).rpartition(".")[2].lower()
    if word.lstrip("+-") not in ("inf", "infinity"):
        return None
    sign = code.parent(node)
    if isinstance(sign, cst.UnaryOperation) and isinstance(sign.operator, cst.Minus):
        return sign, not word.startswith("-")
    return node, word.startswith("-")


def _finite(code: Code, value: Node, is_negative: bool) -> str:
    """Return the limit of the filled tensor's dtype. A mask that is added must leave some room."""
    call, write = code.around(code.parent(value) or value, cst.Call), write_at(code, value)
    filled: Expr | None = write.tensor if write and isinstance(write.node, cst.Assign) else None
    if call and called(call).startswith("masked_fill"):
        filled = formula(code, call).operands[0]
    if name := dotted(filled):
        return f"{torch_name(code, value)}.finfo({name}.dtype).{'min' if is_negative else 'max'}"
    return "-1e9" if is_negative else "1e9"


def missing_labels(fault: Fault) -> Iterator[Spot]:
    """A tensor with NaN for what is missing, where it is computed with before the mask."""
    code = fault.code
    labels = (one.site for one in fault.finding.labels if one.role in ("blame", "related"))
    ops = list(filter(None, map(code.node_at, labels)))
    is_masked = any(isinstance(one, cst.Subscript) or called(one) in _SELECTING for one in ops[1:])
    if is_masked and fault.finding.has_cause("constant", "input"):
        operands = dict.fromkeys(one for op in reversed(ops) for one in _data_in(fault, op))
        yield from (Spot([one]) for one in list(operands)[:_TRIES])
    for test in (one for one in code.everywhere(cst.Call) if called(one) in ("isnan", "isfinite")):
        name = dotted(subject_of(code, test))
        uses = [use for use in def_use.uses(code, code.scope(test)) if name and dotted(use) == name]
        yield Spot([use for use in uses if _is_computed_with(code, use)], SECOND_CHOICE)


def _data_in(fault: Fault, op: Node) -> Iterator[Node]:
    """Yield the operands without a graph from which an op's input is computed, nearest first."""
    code = fault.code
    for part in (op, *reversed(def_use.sources(code, op))):
        for outer in code.find(part, cst.Call, cst.BinaryOperation):
            for one in operands_of(code, outer) if fault.nodes_made_in(outer, whole=True) else ():
                has_graph = any(each.requires_grad for each in types_of(code, one))
                if _is_computed_with(code, one) and not (has_graph or _computes(fault, one)):
                    yield one


def _computes(fault: Fault, operand: Node) -> bool:
    return bool(fault.nodes_made_in(operand, whole=True))


def _is_computed_with(code: Code, use: Node) -> bool:
    holder = code.parent(use)
    call = code.parent(holder) if isinstance(holder, cst.Arg) else None
    in_a_loss = isinstance(call, cst.Call) and use in training.loss_arguments(code, call)
    return in_a_loss or isinstance(holder, cst.BinaryOperation)
