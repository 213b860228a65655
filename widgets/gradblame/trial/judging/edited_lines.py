"""Finds the statements that an edit adds, changes or deletes. Comments and layout do not count."""

from __future__ import annotations

import ast
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from msgspec import structs

from gradblame.kinds.ignores import IGNORE
from gradblame.model.site import Site
from gradblame.source import Program
from gradblame.source.cells import python_of
from gradblame.source.syntax import Syntax
from gradblame.trial.line_sets import Statement, code_file

_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Parsed:
    """One statement, without the blocks that it holds."""

    statement: Statement
    node: ast.AST
    header: ast.AST
    parents: tuple[ast.AST, ...]
    key: tuple[tuple[str, ...], str]
    """The kinds of block around it, and its code."""
    hunk: int = 0
    """The same for the statements that one part of the edit removes and adds."""


@dataclass(frozen=True)
class EditedLines:
    """The statements of two programs."""

    old: tuple[Statement, ...] = ()
    new: tuple[Statement, ...] = ()
    """Those that only one of the two has, and that must run."""
    removed: tuple[Parsed, ...] = ()
    added: tuple[Parsed, ...] = ()
    """The same, and also the inside of a block that has only moved."""
    kept: tuple[Parsed, ...] = ()
    """The edited program's other statements."""
    edits_an_estimator: bool = False
    """It changes a straight-through estimator. That keeps the loss, and cuts the other side off."""


def edited_lines(
    before: Program, after: Program, fault: Iterable[Site] = (), estimators: Iterable[Site] = ()
) -> EditedLines:
    """Compare two programs. `fault` holds the lines of `before` that make up its fault."""
    at_fault = {(code_file(before, site.file), site.line) for site in fault}
    old, new, removed, added, kept = (list[Parsed]() for _ in range(5))
    for old_files, new_files, imported in _paired_files(before, after):
        ours, theirs = _parse(before, old_files, imported), _parse(after, new_files, imported)
        guilty = {
            index
            for index, one in enumerate(ours)
            if _is_at(one, at_fault) and not isinstance(one.node, _FUNCTIONS)
        }
        matcher = SequenceMatcher(None, [s.key for s in ours], [s.key for s in theirs], False)
        for tag, start, end, new_start, new_end in matcher.get_opcodes():
            if tag == "equal":
                kept += theirs[new_start:new_end]
                continue
            hunk, both = len(removed) + len(added), tag == "replace"
            beside_fault = not guilty.isdisjoint(range(start - 1, end + 1))
            gone = [_marked(ours[i], hunk, i in guilty, both) for i in range(start, end)]
            come = [_marked(one, hunk, beside_fault, both) for one in theirs[new_start:new_end]]
            removed, old = removed + gone, old + _without_moved_blocks(gone, theirs)
            added, new = added + come, new + _without_moved_blocks(come, ours)
    must_run = (tuple(one.statement for one in side) for side in (old, new))
    places = {(code_file(before, site.file), site.line) for site in estimators}
    touched = [one for one in removed if _is_at(one, places)]
    edits_one = not _detaches(touched) <= _detaches(added)
    return EditedLines(
        next(must_run), next(must_run), tuple(removed), tuple(added), tuple(kept), edits_one
    )


def _is_at(one: Parsed, lines: set[tuple[str, int]]) -> bool:
    return any((one.statement.code_file, abs(line)) in lines for line in one.statement.lines)


def _detaches(statements: Iterable[Parsed]) -> set[str]:
    """Return the `x.detach` and `x.data` in these statements."""
    nodes = (node for one in statements for node in ast.walk(one.header))
    attributes = (node for node in nodes if isinstance(node, ast.Attribute))
    return {ast.dump(node) for node in attributes if node.attr in ("detach", "data")}


def new_ignores(before: Program, after: Program) -> tuple[tuple[str, int], ...]:
    """Return the lines of `after` with an `ignore` comment that the edit has brought in."""

    def comments(program: Program, files: list[str]) -> Iterator[tuple[str, str, tuple[str, int]]]:
        for file in files:
            for number, line in enumerate((program.text_of(file) or "").split("\n"), 1):
                if found := IGNORE.search(line):
                    yield line.strip(), found[0], (code_file(program, file), number)

    places = []
    for old_files, new_files, _ in _paired_files(before, after):
        ours, theirs = list(comments(before, old_files)), list(comments(after, new_files))
        known, lines = Counter(comment for _, comment, _ in ours), {line for line, *_ in ours}
        for _, comment, place in sorted(theirs, key=lambda one: one[0] not in lines):
            known[comment] -= 1
            places += [place] if known[comment] < 0 else []
    return tuple(places)


def _marked(one: Parsed, hunk: int, at_fault: bool, replaced: bool) -> Parsed:
    statement = structs.replace(one.statement, at_fault=at_fault, replaced=replaced)
    return replace(one, statement=statement, hunk=hunk)


def _paired_files(before: Program, after: Program) -> Iterator[tuple[list[str], list[str], bool]]:
    """Yield the two programs' own texts, then each edited module, with whether it is a module."""

    def main(program: Program) -> list[str]:
        script = [program.target] if program.kind == "script" else []
        return script + [cell.file for cell in program.cells]

    yield main(before), main(after), False
    modules = {
        program.path_of(edit.file): edit.file
        for program in (before, after)
        for edit in program.edits
        if not program.is_script(edit.file)
    }
    for name, _ in (*before.other_files, *after.other_files):
        if name.endswith(".py"):  # only one of the two programs has it
            modules[before.path_of(name)] = name
    yield from (([file], [file], True) for file in modules.values())


def _parse(program: Program, files: Sequence[str], imported: bool) -> list[Parsed]:
    """Return the files' statements in order. A text that does not parse has none."""
    parsed: list[Parsed] = []
    for file in files:
        text, name = program.text_of(file) or "", code_file(program, file)
        syntax = Syntax(textwrap.dedent(python_of(text)) if name.startswith("<") else text)
        for node, parents, blocks in _walk(syntax.tree, (), ()):
            lines = _lines_of(node, parents, syntax.inline_bodies)
            site = Site(file, getattr(node, "lineno", abs(lines[0])))
            key = blocks, ast.dump(header := _header(node))
            parsed.append(
                Parsed(Statement(site, name, lines, imported), node, header, parents, key)
            )
    return parsed


def _walk(
    node: ast.AST, parents: tuple[ast.AST, ...], blocks: tuple[str, ...]
) -> Iterator[tuple[ast.AST, tuple[ast.AST, ...], tuple[str, ...]]]:
    for block in _BLOCKS:
        for child in getattr(node, block, ()):
            if not _does_nothing(child):
                yield child, (*parents, node), (*blocks, block)
                yield from _walk(child, (*parents, node), (*blocks, block))


def _does_nothing(node: ast.AST) -> bool:
    """Whether it is `pass`, a docstring, or an annotation without a value."""
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_annotation = isinstance(node, ast.AnnAssign) and node.value is None
    return isinstance(node, ast.Pass) or is_constant or is_annotation


def _header(node: ast.AST) -> ast.AST:
    own = {name: value for name, value in ast.iter_fields(node) if name not in _BLOCKS}
    return type(node)(**own, **{b: [] for b in _BLOCKS if b in node._fields})


def _lines_of(
    node: ast.AST, parents: tuple[ast.AST, ...], inline: dict[int, int]
) -> tuple[int, ...]:
    """Return the lines that show that it has run. For a signature, the function must be called."""
    if isinstance(node, ast.Global | ast.Nonlocal) and len(parents) > 1:  # they compile to nothing
        node = parents[-1]
    if isinstance(node, ast.match_case):
        return (node.pattern.lineno,)
    assert isinstance(node, ast.stmt | ast.ExceptHandler)
    first, last = node.lineno, node.end_lineno or node.lineno
    if isinstance(node, _FUNCTIONS):
        node = node.body[0]
        first = node.lineno
    elif isinstance(node, ast.Match):
        last = node.subject.end_lineno or first
    elif (body := getattr(node, "body", None)) and not isinstance(node, ast.Try | ast.TryStar):
        last = max(first, body[0].lineno - 1)
    is_inline = node.col_offset >= inline.get(first, node.col_offset + 1)
    return (-first if is_inline else first, *range(first + 1, last + 1))


def _without_moved_blocks(changed: list[Parsed], other: list[Parsed]) -> list[Parsed]:
    """Leave out the inside of a compound statement that is only moved or indented."""
    outer = {id(parent) for one in changed for parent in one.parents}
    blocks = [one.node for one in changed if id(one.node) in outer]
    known = {ast.dump(one.node) for one in other if blocks and type(one.node) in map(type, blocks)}
    moved = {id(block) for block in blocks if ast.dump(block) in known}
    return [one for one in changed if moved.isdisjoint(map(id, one.parents))]
