"""Reads an expression as an operation on operands, however it is spelled."""

from __future__ import annotations

import re
from typing import NamedTuple

import libcst as cst

from gradblame.repair.cst import def_use
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import (
    Expr,
    called,
    dotted,
    is_library,
    keyword,
    positional,
    receiver,
)
from gradblame.repair.cst.value_types import may_be, types_of

_OPERATORS: dict[type, str] = {
    cst.Add: "add",
    cst.Subtract: "sub",
    cst.Multiply: "mul",
    cst.Divide: "div",
    cst.Power: "pow",
    cst.DivideAssign: "div",
    cst.PowerAssign: "pow",
}
_SYNONYMS = {"divide": "div", "true_divide": "div", "clip": "clamp", "vector_norm": "norm"}


class Formula(NamedTuple):
    """`x.log()` and `torch.log(x)` are both "log" of `x`. `name` is empty for anything else."""

    name: str
    operands: list[Expr]
    node: Node

    def option(self, code: Code, name: str, place: int) -> str:
        """Return the text of an argument, given by keyword or at a place among the operands."""
        given = keyword(self.node, name) if isinstance(self.node, cst.Call) else None
        found = [given.value] if given else self.operands[place : place + 1]
        return code.text(found[0]) if found else ""


def formula(code: Code, node: Node) -> Formula:
    """Read an expression. A variable stands for the expression that was assigned to it."""
    node = definition_of(code, node)
    if isinstance(node, cst.BinaryOperation):
        return Formula(_OPERATORS.get(type(node.operator), ""), [node.left, node.right], node)
    if isinstance(node, cst.AugAssign):
        return Formula(_OPERATORS.get(type(node.operator), ""), [node.target, node.value], node)
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
        return Formula("neg", [node.expression], node)
    if not isinstance(node, cst.Call):
        return Formula("", [], node)
    name = re.sub("^arc", "a", called(node).rstrip("_"))
    if [one.name for one in types_of(code, node.func)] == ["Sigmoid"]:
        return Formula("sigmoid", positional(node), node)
    subject = receiver(code, node)
    if subject is None and not is_library(code, node.func):
        return Formula("", [], node)
    return Formula(_SYNONYMS.get(name, name), [*filter(None, [subject]), *positional(node)], node)


def definition_of(code: Code, node: Node) -> Node:
    """Return the expression behind a variable, if it would still compute the same where it is."""
    source = def_use.definition(code, node.value, node) if isinstance(node, cst.Name) else None
    value = def_use.value_of(source, dotted(node)) if isinstance(source, cst.Assign) else None
    if source is None or value is None or code.scope(value) is not code.scope(node):
        return node
    start, end = code.place(source).start, code.place(code.small(node) or node).start
    body = def_use.small_statements(code, code.scope(node))
    between = [one for one in body if start <= code.place(one).start < end]
    rebound = def_use.binds(code, *between) & def_use.reads(code, value)
    return node if rebound or dotted(node) in def_use.binds(code, *between[1:]) else value


def operands_of(code: Code, node: Node) -> list[Expr]:
    """What an op was given, as far as it could be a tensor."""
    found: list[Expr] = []
    if isinstance(node, cst.Assign | cst.Return | cst.Expr) and node.value:
        return operands_of(code, node.value)
    if isinstance(node, cst.Call):
        subject = receiver(code, node)
        if subject and dotted(subject) not in ("self", "ctx") and called(node) != "apply":
            found.append(subject)
        found += [arg.value for arg in node.args if not arg.star]
    elif isinstance(node, cst.BinaryOperation):
        found = [node.left, node.right]
    elif isinstance(node, cst.AugAssign):
        found = [node.value]
    elif isinstance(node, cst.Subscript):
        found = [one.slice.value for one in node.slice if isinstance(one.slice, cst.Index)]
    if isinstance(node, cst.Assign | cst.AugAssign) or isinstance(
        code.parent(node), cst.AssignTarget
    ):
        found += [one.value for one in code.find(node, cst.Index)]
    flat = [e.value for one in found if isinstance(one, cst.Tuple | cst.List) for e in one.elements]
    return [
        one
        for one in dict.fromkeys([*found, *flat])
        if may_be(code, one, "tensor") and not is_library(code, one)
    ]


def number(node: Node) -> float | None:
    """Return the value of a literal number, or None for any other expression."""
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
        inner = number(node.expression)
        return None if inner is None else -inner
    return float(node.evaluated_value) if isinstance(node, cst.Integer | cst.Float) else None
