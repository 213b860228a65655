"""Follows variables from statement to statement, to propose edits that a trial then judges."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

import libcst as cst

from gradblame.repair.cst.code import Code, Node, targets
from gradblame.repair.cst.nodes import Expr, called, dotted, is_library, receiver, unindexed

Loop = (cst.For, cst.While)


def uses(code: Code, node: Node) -> list[Expr]:
    """Each name and chain of attributes that is read: both `self` and `self.bank`."""
    local = {
        dotted(name)
        for loop in code.find(node, cst.CompFor)
        for name in code.find(loop.target, cst.Name)
    }
    return [
        one
        for one in code.find(node, cst.Name, cst.Attribute)
        if dotted(one) and dotted(one).partition(".")[0] not in local and _is_read(code, one)
    ]


def _is_read(code: Code, node: Node) -> bool:
    parent = code.parent(node)
    if isinstance(parent, cst.Attribute):
        return parent.value is node
    if isinstance(parent, cst.Arg):
        return parent.value is node
    while isinstance(parent, cst.Element | cst.StarredElement | cst.Tuple | cst.List):
        node, parent = parent, code.parent(parent)
    if isinstance(parent, cst.For):
        return parent.target is not node
    return not isinstance(parent, cst.AssignTarget | cst.AsName | cst.Param | cst.FunctionDef)


def reads(code: Code, *nodes: Node) -> set[str]:
    return {dotted(use) for node in nodes for use in uses(code, node) if not is_library(code, use)}


def binds(code: Code, *nodes: Node) -> set[str]:
    """The names that are assigned, assigned into or appended to."""
    found: list[Expr] = []
    for node in nodes:
        for one in code.find(node, cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.For):
            assert isinstance(one, cst.AssignTarget | cst.AugAssign | cst.AnnAssign | cst.For)
            found += targets(one.target)
        for call in code.find(node, cst.Call):
            if called(call) in ("append", "extend") and (holder := receiver(code, call)):
                found.append(holder)
    return {dotted(unindexed(one)) for one in found} - {""}


def feeding(code: Code, statements: Sequence[Node], names: Iterable[str]) -> list[Node]:
    """Those of the statements that the names' values at their end depend on."""
    wanted, found = set(names), []
    for statement in reversed(statements):
        if (bound := binds(code, statement)) & wanted:
            found.append(statement)
            if isinstance(statement, cst.SimpleStatementLine):
                wanted -= bound
            wanted |= reads(code, statement)
    return found[::-1]


def fed_by(code: Code, statements: Sequence[Node], sources: Sequence[Node]) -> list[Node]:
    """The sources, and those of the statements that depend on what they bind."""
    tainted: set[str] = set()
    found = []
    for statement in statements:
        if statement in sources or reads(code, statement) & tainted:
            found.append(statement)
            tainted |= binds(code, statement)
        elif isinstance(statement, cst.SimpleStatementLine):
            tainted -= binds(code, statement)
    return found


def small_statements(code: Code, scope: Node) -> list[Node]:
    """A function's own simple statements, or a module's, in the order of the text."""
    small = code.find(scope, cst.BaseSmallStatement)  # type: ignore[type-abstract]
    return [one for one in small if code.scope(one) is scope]


def above(code: Code, node: Node) -> list[Node]:
    """The simple statements of a node's function that end before it."""
    body, start = small_statements(code, code.scope(node)), code.place(node).start
    return [one for one in body if code.place(one).end <= start]


def sources(code: Code, node: Node) -> list[Node]:
    """The earlier statements of its function that a node depends on."""
    return feeding(code, above(code, node), reads(code, node))


def users(code: Code, node: Node | None) -> list[Node]:
    """The simple statement around a node, and those of its function that depend on it."""
    small = code.small(node) if node else None
    return fed_by(code, small_statements(code, code.scope(small)), [small]) if small else []


def definition(code: Code, name: str, at: Node) -> cst.Assign | cst.For | cst.Param | None:
    """What last gave a name its value before `at`; for `self.x`, anywhere in the class."""
    scope, start = code.scope(at), code.place(at).start
    earlier = [
        one
        for one in _definitions(code, name, scope)
        if code.scope(one) is scope and _is_bound_by(code, one, start)
    ]
    if earlier:
        return earlier[-1]
    if isinstance(scope, cst.FunctionDef):
        for parameter in code.find(scope.params, cst.Param):
            if parameter.name.value == name:
                return parameter
    owner = code.around(at, cst.ClassDef)
    if owner and name.startswith("self."):
        return next(iter(_definitions(code, name, owner)), None)
    modules = [file.module for file in code.files.values()]
    outer = (one for m in modules for one in _definitions(code, name, m) if code.scope(one) is m)
    return next((one for one in outer if not code.holds(one, at)), None)


def _is_bound_by(code: Code, node: cst.Assign | cst.For, offset: int) -> bool:
    return code.place(node.iter if isinstance(node, cst.For) else node).end <= offset


def _definitions(code: Code, name: str, within: Node) -> list[cst.Assign | cst.For]:
    found: list[cst.Assign | cst.For] = []
    for one in code.find(within, cst.Assign, cst.For):
        assert isinstance(one, cst.Assign | cst.For)
        sides = [one.target] if isinstance(one, cst.For) else [t.target for t in one.targets]
        if any(dotted(target) == name for side in sides for target in targets(side)):
            found.append(one)
    return found


def value_of(assign: cst.Assign, name: str) -> Expr | None:
    """The expression that a name gets. None where it is unpacked from a longer one."""
    for side in (one.target for one in assign.targets):
        if dotted(side) == name:
            return assign.value
        if isinstance(side, cst.Tuple) and isinstance(assign.value, cst.Tuple):
            for target, value in zip(side.elements, assign.value.elements, strict=False):
                if dotted(target.value) == name:
                    return value.value
    return None


def in_order(code: Code, names: Iterable[str]) -> list[str]:
    """Return names in the order of their first appearance, which their spelling cannot change."""
    text = "\n".join(file.text for file in code.files.values())

    def place(name: str) -> int:
        found = re.search(rf"(?<![\w.]){re.escape(name)}\b", text)
        return found.start() if found else len(text)

    return sorted(names, key=place)


def fresh_name(code: Code, wanted: str) -> str:
    """Return `wanted`, with a number added if the program already has that name."""
    taken = {one.value for one in code.everywhere(cst.Name)}
    numbered = (f"{wanted}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([wanted], numbered) if name not in taken)


def functions_called(code: Code, call: cst.Call) -> list[cst.FunctionDef]:
    """Return the user's functions and methods that have the name which a call uses."""
    if is_library(code, call.func):
        return []
    return [one for one in code.everywhere(cst.FunctionDef) if one.name.value == called(call)]


def read_later(code: Code, name: str, after: Node) -> bool:
    """Whether the rest of the function, or of the module, reads a name."""
    end = code.place(after).end
    later = (use for use in uses(code, code.scope(after)) if code.place(use).start >= end)
    return any(dotted(use) == name for use in later)
