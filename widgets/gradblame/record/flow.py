"""Follows a value that left PyTorch, as a number or an array, through the user's source.

A float cannot carry a tag without changing its type, so this reads assignments instead. It may
say yes too readily, and is asked only once a path is known to be missing.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Set

from gradblame.record.stacks import Place, Stacks

_COLLECTORS = ("append", "extend", "insert", "add", "update", "appendleft", "push")


class Flow:
    """The names that may hold what the call at `place` returned."""

    def __init__(self, stacks: Stacks, place: Place, skip: Set[ast.AST] = frozenset()) -> None:
        """The assignments in `skip` pass nothing on."""
        self._stacks, self._skip = stacks, skip
        self._seeds: set[ast.AST] = set()
        self._local: dict[ast.AST, set[str]] = {}
        self._shared: set[str] = set()
        """Attributes and containers, which other functions can see."""
        returned, inner_scope = True, None
        for node, scope in self._frames(place):
            if not returned and scope is not inner_scope:  # a comprehension is its own frame
                break
            if scope is not inner_scope:
                self._seeds.add(node)
            returned, inner_scope = self._spread(scope), scope

    def reaches(self, place: Place) -> bool:
        """Whether it is an operand of that call, or was passed down towards it."""
        for depth, (node, scope) in enumerate(self._frames(place)):
            passed = [*node.args, *node.keywords] if isinstance(node, ast.Call) else []
            if any(self.is_in(part, scope) for part in (passed if depth else [node])):
                return True
        return False

    def is_in(self, expression: ast.AST, scope: ast.AST) -> bool:
        self._spread(scope)
        return self._carries(expression, scope)

    def _frames(self, place: Place) -> Iterator[tuple[ast.AST, ast.AST]]:
        for position in place.frames:
            syntax, span = self._stacks.locate(position)
            if (node := syntax.node_at(span)) is not None:
                yield node, syntax.scope_of(node)

    def _carries(self, expression: ast.AST | None, scope: ast.AST) -> bool:
        names = self._local.get(scope, set()) | self._shared
        parts = ast.walk(expression) if expression is not None else ()
        return any(part in self._seeds or _key(part) in names for part in parts)

    def _spread(self, scope: ast.AST) -> bool:
        """Add every name that is assigned from a carrier, and say whether one is returned."""
        local, nodes = self._local.setdefault(scope, set()), list(_own_nodes(scope))
        assignments = [(n, *pair) for n in nodes if n not in self._skip for pair in _assignments(n)]
        known = -1
        while known != len(local) + len(self._shared):
            known = len(local) + len(self._shared)
            for node, target, value in assignments:
                if self._carries(value, scope):
                    for key in _keys(target):
                        shared = key.startswith(".") or isinstance(node, ast.Call)
                        (self._shared if shared else local).add(key)
        results = (node.value for node in nodes if isinstance(node, ast.Return | ast.Yield))
        return any(self._carries(result, scope) for result in results)


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node
            pending += ast.iter_child_nodes(node)


def _assignments(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    """(target, value) pairs."""
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            return list(zip(targets, values, strict=False))
        case ast.Assign():
            return [(target, node.value) for target in node.targets]
        case ast.AugAssign() | ast.AnnAssign() | ast.NamedExpr() if node.value is not None:
            return [(node.target, node.value)]
        case ast.For() | ast.comprehension():
            return [(node.target, node.iter)]
        case ast.Call(func=ast.Attribute(attr=method, value=receiver)) if method in _COLLECTORS:
            return [(receiver, value) for value in node.args]
    return []


def _key(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return "." + node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _keys(target: ast.AST) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [key for element in target.elts for key in _keys(element)]
    if isinstance(target, ast.Subscript | ast.Starred):
        return _keys(target.value)
    return [key] if (key := _key(target)) else []
