"""A program's syntax trees, with each node's place in its text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import TypeVar

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import MetadataWrapper, PositionProvider

from gradblame.model.site import Site
from gradblame.model.variables import ValueType, VariableTypes
from gradblame.source import Program, python_of
from gradblame.source.cell_names import is_cell
from gradblame.source.syntax import LIBRARY_ALIASES

N = TypeVar("N", bound=cst.CSTNode)
Node = cst.CSTNode
Block = (cst.IndentedBlock, cst.Module)


@dataclass(slots=True)
class TextRange:
    """A node's offsets in its file's text. An expression's own parentheses lie outside them."""

    file: ParsedFile
    start: int
    end: int
    parent: Node | None
    first: int
    last: int = 0
    """The node and all below it are `file.nodes[first:last]`."""


class ParsedFile(cst.CSTVisitor):
    """One file's or cell's syntax tree, with the place and the parent of each node."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self.module = cst.parse_module(text)
        self.line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self.nodes: list[Node] = []
        self.places: dict[Node, TextRange] = {}
        self._open: list[Node] = []
        self._ranges = MetadataWrapper(self.module, unsafe_skip_copy=True).resolve(PositionProvider)
        self.imports: dict[str, str] = {}
        """The full name of each library or member of one that the file imports."""
        self.variables: set[tuple[Node | None, str]] = set()
        """Each name that is assigned or is a parameter, with its function if it has one."""
        self.covering: dict[tuple[int, int], Node | None] = {}
        """The answers of `Code.node_at`. A graph has the same few sites many times."""
        self.module.visit(self)

    def offset(self, line: int, column: int) -> int:
        return self.line_starts[min(line, len(self.line_starts)) - 1] + column

    def on_visit(self, node: Node) -> bool:
        span = self._ranges[node]
        start = self.offset(span.start.line, span.start.column)
        end = self.offset(span.end.line, span.end.column)
        parent = self._open[-1] if self._open else None
        self.places[node] = TextRange(self, start, end, parent, len(self.nodes))
        self.nodes.append(node)
        self._note_binding(node, parent)
        self._open.append(node)
        return True

    def _note_binding(self, node: Node, parent: Node | None) -> None:
        if isinstance(node, cst.ImportAlias):
            name, alias = node.evaluated_name, node.evaluated_alias
            if isinstance(parent, cst.Import):
                root = name.partition(".")[0]
                self.imports[alias or root] = name if alias else root
            elif isinstance(parent, cst.ImportFrom) and parent.module:
                package = get_full_name_for_node(parent.module) or ""
                if package.partition(".")[0] in LIBRARY_ALIASES.values():
                    self.imports[alias or name] = f"{package}.{name}"
        elif isinstance(node, cst.Param | cst.AssignTarget | cst.AnnAssign | cst.For | cst.CompFor):
            functions = (one for one in reversed(self._open) if isinstance(one, cst.FunctionDef))
            function = next(functions, None)
            for one in targets(node.name if isinstance(node, cst.Param) else node.target):
                if isinstance(one, cst.Name):
                    self.variables.add((function, one.value))

    def on_leave(self, original_node: Node) -> None:
        self.places[self._open.pop()].last = len(self.nodes)


def targets(node: cst.BaseExpression) -> list[cst.BaseExpression]:
    """Return what an assignment to `node` sets, with tuples taken apart."""
    if isinstance(node, cst.Tuple | cst.List):
        return [one for element in node.elements for one in targets(element.value)]
    return [node]


@lru_cache(maxsize=32)
def _parse(name: str, text: str) -> ParsedFile | None:
    try:
        return ParsedFile(name, python_of(text) if is_cell(name) else text)
    except (cst.ParserSyntaxError, RecursionError):
        return None


class Code:
    """The files that the user may edit. An installed package's file is never among them."""

    def __init__(self, program: Program, names: list[str], types: VariableTypes) -> None:
        self._types = types
        texts = {name: program.text_of(name) for name in names}
        parsed = (_parse(name, text) for name, text in texts.items() if text is not None)
        self.files = {file.name: file for file in parsed if file}

    def place(self, node: Node) -> TextRange:
        return next(file.places[node] for file in self.files.values() if node in file.places)

    def library(self, name: cst.Name) -> str:
        """Return the full name of the library that a name stands for, or "" for a variable."""
        own = self.place(name).file
        if (self.scope(name), name.value) in own.variables:
            return ""
        for file in (own, *self.files.values()):
            if (None, name.value) in file.variables:
                return ""
            if name.value in file.imports:
                return file.imports[name.value]
        return LIBRARY_ALIASES.get(name.value, "")

    def types_of_name(self, name: str, at: Node) -> set[ValueType]:
        """Return the types, other than None, that a name had in the function around `at`.

        `self.x` also has the types that it had in the other methods.
        """
        functions = self._types.get(self.place(at).file.name, {})
        holders = reversed(list(self.ancestors(at)))
        path = [
            one.name.value for one in holders if isinstance(one, cst.FunctionDef | cst.ClassDef)
        ]
        seen = functions.get(".".join(path), {}).get(name, set())
        if name.startswith("self."):
            methods = (v for k, v in functions.items() if k.split(".")[:-1] == path[:-1])
            seen = seen.union(*(names.get(name, ()) for names in methods))
        return {one for one in seen if one.sort != "none"}

    def text(self, node: Node) -> str:
        place = self.place(node)
        return place.file.text[place.start : place.end]

    def outer_span(self, node: Node) -> tuple[int, int]:
        """Return a node's start and end, with its own parentheses."""
        if isinstance(node, cst.BaseExpression) and node.lpar:
            return self.place(node.lpar[0]).start, self.place(node.rpar[-1]).end
        return self.place(node).start, self.place(node).end

    def line(self, node: Node) -> int:
        place = self.place(node)
        return place.file.text.count("\n", 0, place.start) + 1

    def lines(self, node: Node) -> tuple[int, int]:
        """Return the numbers of a node's first and last line."""
        return self.line(node), self.line(node) + self.text(node).count("\n")

    def quote(self, node: Node) -> str:
        """Return a node's text for a title: one short line, in backticks."""
        first, *rest = self.text(node).split("\n")
        return f"`{first[:44]}…`" if rest or len(first) > 48 else f"`{first}`"

    def parent(self, node: Node) -> Node | None:
        return self.place(node).parent

    def ancestors(self, node: Node) -> Iterator[Node]:
        """The node itself, then all that hold it."""
        current: Node | None = node
        while current is not None:
            yield current
            current = self.parent(current)

    def around(self, node: Node, *kinds: type[N]) -> N | None:
        return next((one for one in self.ancestors(node) if isinstance(one, kinds)), None)

    def small(self, node: Node) -> Node | None:
        """The simple statement that holds a node. None in the header of a compound one."""
        holders = self.ancestors(node)
        return next((one for one in holders if isinstance(one, cst.BaseSmallStatement)), None)

    def holds(self, outer: Node, inner: Node) -> bool:
        return any(one is outer for one in self.ancestors(inner))

    def find(self, node: Node, *kinds: type[N]) -> list[N]:
        """In the order of the text, the node itself included."""
        place = self.place(node)
        return [one for one in place.file.nodes[place.first : place.last] if isinstance(one, kinds)]

    def everywhere(self, *kinds: type[N]) -> list[N]:
        return [one for file in self.files.values() for one in self.find(file.module, *kinds)]

    def scope(self, node: Node) -> Node:
        return self.around(node, cst.FunctionDef) or self.place(node).file.module

    def statements(self, node: Node) -> list[Node]:
        """The statements that hold a node, innermost first, up to its function."""
        found: list[Node] = []
        for one in self.ancestors(node):
            if isinstance(one, cst.FunctionDef | cst.ClassDef) and found:
                break
            if isinstance(self.parent(one), Block) and isinstance(one, cst.BaseStatement):
                found.append(one)
        return found

    def statement(self, node: Node) -> Node:
        return self.statements(node)[0]

    def siblings(self, statement: Node) -> list[Node]:
        block = self.parent(statement)
        return list(block.body) if isinstance(block, Block) else [statement]

    def node_at(self, site: Site | None) -> Node | None:
        """The smallest expression or statement that covers a site."""
        if site is None or (file := self.files.get(site.file)) is None:
            return None
        if not 0 < site.line < len(file.line_starts):
            return None
        if site.column is None or site.end_column is None:
            return self._on_line(file, site.line, file.text.split("\n")[site.line - 1])
        start = file.offset(site.line, site.column)
        end = file.offset(site.end_line or site.line, site.end_column)
        kinds = (cst.BaseExpression, cst.BaseSmallStatement, cst.BaseStatement, cst.Decorator)
        if (start, end) not in file.covering:
            file.covering[start, end] = self._covering(file, start, end, kinds)
        return file.covering[start, end]

    def _on_line(self, file: ParsedFile, number: int, line: str) -> Node | None:
        start = file.offset(number, len(line) - len(line.lstrip()))
        kinds = (cst.BaseSmallStatement, cst.BaseStatement, cst.Decorator)
        return self._covering(file, start, start + 1, kinds)

    def _covering(
        self, file: ParsedFile, start: int, end: int, kinds: tuple[type, ...]
    ) -> Node | None:
        for node in reversed(file.nodes):
            if isinstance(node, kinds):
                first, last = self.outer_span(node)
                if first <= start and end <= last:
                    return node
        return None
