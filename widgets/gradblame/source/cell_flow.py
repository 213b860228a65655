"""Finds the global names that each cell of a kernel's history binds and reads."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from gradblame.source.cells import python_of, split_magics
from gradblame.source.program import Program
from gradblame.source.syntax import Function, Syntax

OUTPUT_NAME = re.compile(r"_{1,3}|_\d+|Out")
"""IPython's names for the values of earlier cells."""


class CellNames(ast.NodeVisitor):
    """The global names that one cell binds, and those that it reads before it binds them."""

    def __init__(self, file: str, calls: dict[str, set[str]]) -> None:
        self.file = file
        self.binds: set[str] = set()
        self.imports: set[str] = set()
        self.reads: set[str] = set()
        """With each attribute that it uses, as ".backward", also in the functions that it calls."""
        self.reads_later: set[str] = set()
        """By the functions and methods that it defines."""
        self._calls = calls
        """For each function or class so far, the globals that a call of it reads."""

    @property
    def calls_backward(self) -> bool:
        """Whether it does so in the notebook's own code."""
        return ".backward" in self.reads or {".autograd", ".grad"} <= self.reads

    def visit(self, node: ast.AST) -> None:
        if not isinstance(node, ast.expr):  # an expression may be too deep to visit recursively
            super().visit(node)
            return
        self._read(_globals_read(node))
        if isinstance(getattr(node, "ctx", None), ast.Store):
            self.binds |= _stored(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        self._visit(node.value, *node.targets)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._read([node.target.id] if isinstance(node.target, ast.Name) else [])
        self.generic_visit(node)

    def visit_alias(self, node: ast.alias) -> None:
        name = node.asname or node.name.partition(".")[0]
        self.binds.add(name)
        self.imports.add(name)

    def visit_FunctionDef(self, node: Function) -> None:
        self._visit(*node.decorator_list, *node.args.defaults)
        self._define(node, _globals_read(node))

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._visit(*node.decorator_list, *node.bases)
        at_creation = [one for one in node.body if getattr(one, "name", "__init__") == "__init__"]
        self._define(node, {name for one in at_creation for name in _globals_read(one)})
        for method in (one for one in node.body if isinstance(one, Function)):
            self._calls[f".{method.name}"] = _globals_read(method)

    visit_AsyncFunctionDef = visit_FunctionDef

    def _visit(self, *nodes: ast.AST) -> None:
        for node in nodes:
            self.visit(node)

    def _define(self, node: Function | ast.ClassDef, read_by_call: set[str]) -> None:
        self.binds.add(node.name)
        self.reads_later |= _globals_read(node)
        self._calls[node.name] = read_by_call

    def _read(self, names: Iterable[str]) -> None:
        waiting, seen = list(names), set()
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                waiting += self._calls.get(name, ())
        self.reads |= seen - self.binds


def read_cells(program: Program) -> list[CellNames]:
    """Return the names of each cell, as far as the cell ran."""
    failures = program.replay.failures if program.replay else ()
    failed_at = {failure.cell: failure.line for failure in failures}
    calls: dict[str, set[str]] = {}
    cells = [CellNames(cell.file, calls) for cell in program.cells]
    for names, cell in zip(cells, program.cells, strict=True):
        for statement in Syntax(python_of(cell.text)).tree.body:
            if statement.lineno <= (failed_at.get(cell.file) or statement.lineno):
                names.visit(statement)
    return cells


def unbound_names(program: Program) -> set[str]:
    """Return the names that the cells read and that none binds. `_` may be IPython's in any."""
    cells = read_cells(program)
    bound = set().union(*(cell.binds for cell in cells)) - {"_"}
    return set().union(*(cell.reads for cell in cells)) - bound


def lacks_names(part: Program, whole: Program) -> bool:
    """Whether some of a kernel's cells read a name that only its other cells bind."""
    free = unbound_names(part) - {"_"}
    return any(cell.binds & free for cell in read_cells(whole))


def superseded_cells(program: Program) -> tuple[str, ...]:
    """Return the earlier cells whose results later cells replace before the last cell uses them.

    Such a cell was run again later, or works on a variable that is then bound anew. Any other
    cell stays, since it may have an effect that no name shows. A cell that reads a variable may
    change it in place, so that counts as a result, except in an earlier run of the last cell.
    """
    failed = {failure.cell for failure in program.replay.failures} if program.replay else set()
    *earlier, last = cells = read_cells(program)
    bound = set().union(*(cell.binds for cell in cells))
    imported = set().union(*(cell.imports for cell in cells))
    wanted = last.reads.union(*(cell.reads_later for cell in cells)) & bound
    later_texts, rebound, superseded = {program.cells[-1].text}, set(last.binds), []
    for cell, source in reversed(list(zip(earlier, program.cells, strict=False))):
        variables = cell.reads - imported
        is_replaced = source.text in later_texts or bool(variables & rebound)
        is_first_try = split_magics(source.text)[1] == split_magics(program.cells[-1].text)[1]
        binds = cell.binds - cell.imports if is_first_try else cell.binds  # it imports them again
        if wanted.isdisjoint(binds) and (is_first_try or (is_replaced and not wanted & variables)):
            superseded.append(cell.file)
        elif cell.file in failed:  # it may have stopped before it bound a name
            wanted |= cell.reads & bound
        else:
            wanted = (wanted - cell.binds) | (cell.reads & bound)
            later_texts.add(source.text)
            rebound |= cell.binds
    return tuple(reversed(superseded))


def _globals_read(scope: ast.AST) -> set[str]:
    nodes = list(ast.walk(scope))
    local = {node.arg for node in nodes if isinstance(node, ast.arg)} | _stored(scope)
    attributes = {f".{node.attr}" for node in nodes if isinstance(node, ast.Attribute)}
    attributes.discard(".__init__")  # through `super()`, it would lead to every class
    return {node.id for node in nodes if isinstance(node, ast.Name)} - local | attributes


def _stored(scope: ast.AST) -> set[str]:
    names = (node for node in ast.walk(scope) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}
