"""Answers questions about one node of a syntax tree."""

from __future__ import annotations

import libcst as cst
from libcst.helpers import get_full_name_for_node

from gradblame.repair.cst.code import Code, Node
from gradblame.source.cell_names import is_cell
from gradblame.source.syntax import GRAD_SWITCHES

Expr = cst.BaseExpression


def dotted(node: Node | None) -> str:
    """Return the text of a name or a chain of attributes, and "" for anything else."""
    if isinstance(node, cst.Name):
        return node.value
    if isinstance(node, cst.Attribute) and (base := dotted(node.value)):
        return f"{base}.{node.attr.value}"
    return ""


def called(node: Node | None) -> str:
    """The last word of what a call calls: "step" for `self.opts[0].step()`."""
    if not isinstance(node, cst.Call):
        return ""
    return node.func.attr.value if isinstance(node.func, cst.Attribute) else dotted(node.func)


def qualified(code: Code, node: Node) -> str:
    """Return "torch.nn.functional.relu" for `F.relu`, and "" for what is not in a library."""
    if isinstance(node, cst.Attribute):
        base = qualified(code, node.value)
        return base and f"{base}.{node.attr.value}"
    return code.library(node) if isinstance(node, cst.Name) else ""


def is_library(code: Code, node: Node) -> bool:
    return bool(qualified(code, node))


def receiver(code: Code, node: Node | None) -> Expr | None:
    """Return `x` for `x.method()`, and None for a library's function, such as `torch.exp(x)`."""
    if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
        return None if is_library(code, node.func.value) else node.func.value
    return None


def subject_of(code: Code, call: cst.Call) -> Expr | None:
    """Return `x` for both `x.exp()` and `torch.exp(x)`."""
    return receiver(code, call) or next(iter(positional(call)), None)


def positional(call: cst.Call) -> list[Expr]:
    return [arg.value for arg in call.args if arg.keyword is None and not arg.star]


def keyword(call: cst.Call, name: str) -> cst.Arg | None:
    return next((arg for arg in call.args if dotted(arg.keyword) == name), None)


def is_set(call: cst.Call, name: str) -> bool:
    arg = keyword(call, name)
    return arg is not None and dotted(arg.value) != "False"


def unindexed(node: Expr) -> Expr:
    while isinstance(node, cst.Subscript):
        node = node.value
    return node


def is_literal(node: Node) -> bool:
    if isinstance(node, cst.UnaryOperation):
        return is_literal(node.expression)
    if isinstance(node, cst.BinaryOperation):
        return is_literal(node.left) and is_literal(node.right)
    return isinstance(node, cst.BaseNumber | cst.BaseString) or dotted(node) in (
        "True",
        "False",
        "None",
    )


def is_atom(node: Node) -> bool:
    """Whether `.method()` can follow it as it stands."""
    return isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript)


def atom_text(code: Code, node: Node) -> str:
    return code.text(node) if is_atom(node) else f"({code.text(node)})"


def text_after(code: Code, outer: Node, inner: Node) -> str:
    """Return `[:, 0]` for `x[:, 0]` and its `x`."""
    return code.text(outer)[code.outer_span(inner)[1] - code.place(outer).start :]


def calls(code: Code, node: Node, *names: str) -> list[cst.Call]:
    return [call for call in code.find(node, cst.Call) if called(call) in names]


def switches_grad_off(node: Node) -> bool:
    """Whether a `with` item's expression, a decorator or a statement turns grad mode off."""
    name = (get_full_name_for_node(node) or "").rpartition(".")[2]
    if name == "set_grad_enabled" and isinstance(node, cst.Call):
        return any(dotted(arg.value) != "True" for arg in node.args)
    return name in GRAD_SWITCHES


def is_no_grad_block(node: Node) -> bool:
    return isinstance(node, cst.With) and any(switches_grad_off(one.item) for one in node.items)


def name_of(code: Code, node: Node, module: str) -> str:
    """Return what a module such as "torch.nn" is called in a node's file, or in an earlier cell."""
    own = code.place(node).file
    files = [own, *(one for one in code.files.values() if is_cell(one.name) and is_cell(own.name))]
    names = (alias for file in files for alias, full in file.imports.items() if full == module)
    package, _, last = module.rpartition(".")
    return next(names, None) or (f"{name_of(code, node, package)}.{last}" if package else last)


def torch_name(code: Code, node: Node) -> str:
    return name_of(code, node, "torch")


def has_result(code: Code, node: Node) -> bool:
    """Whether it is an expression whose value is used."""
    return isinstance(node, cst.BaseExpression) and not isinstance(code.parent(node), cst.Expr)
