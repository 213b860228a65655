"""Finds how an edit could act on statements that it leaves alone. This only weakens a verdict."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable


def constants_in(statements: Iterable[ast.AST]) -> Counter[str]:
    """Count the constants. A switch such as `inplace=True` is left out, since fixes change it."""
    counts: Counter[str] = Counter()
    for statement in statements:
        nodes = list(ast.walk(statement))
        sets_options = any(isinstance(node, ast.Call | ast.Attribute) for node in nodes)
        for node in nodes:
            inner = node.operand if isinstance(node, ast.UnaryOp) else node
            if isinstance(inner, ast.Constant):
                is_switch = sets_options and isinstance(inner.value, bool | None)
                counts[ast.dump(node)] += not is_switch
    return counts


def names_in(statements: Iterable[ast.AST], context: type[ast.expr_context]) -> set[str]:
    """Return the variables and attributes that the statements assign (`Store`) or read (`Load`)."""
    names = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, context):
            names.add(node.id if isinstance(node, ast.Name) else f".{node.attr}")
        elif context is ast.Store and isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias):
            name = getattr(node, "asname", None) or node.name.partition(".")[0]
            names |= {name, f".{name}"}
    return names
