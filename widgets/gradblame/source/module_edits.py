"""Takes an edit of a module to a live notebook: to its file or its cell, and to what uses it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping

from gradblame.model.errors import GradblameError
from gradblame.model.site import Source
from gradblame.source.cell_flow import read_cells
from gradblame.source.cells import python_of
from gradblame.source.diffs import patched
from gradblame.source.program import Program
from gradblame.source.script import read_script
from gradblame.source.syntax import Function, Syntax
from gradblame.storage.files import check_writable, write_file

_WRITES_FILE = re.compile(r"\s*%%(?:writefile|file) +(?:(?:-a|--append) +)?(.+?) *\n")

Change = tuple[str, str]
"""A file's text as it was judged: before the edit, and after it."""


def write_patches(program: Program, *patches: Mapping[str, Change]) -> None:
    """Change only the edited lines of each file, or else leave every file as it is."""
    scripts = {file: read_script(program.path_of(file)) for patch in patches for file in patch}
    texts = {file: script.text for file, script in scripts.items()}
    for file, change in (one for patch in patches for one in patch.items()):
        if (text := patched(*change, texts[file])) is None:
            raise GradblameError(
                f"The lines of this edit have changed in {file}, so nothing was written. "
                "Run `%gradblame` again to judge the file as it is now."
            )
        check_writable(scripts[file].path)
        texts[file] = text
    for path, data in [(one.path, one.with_text(texts[file])) for file, one in scripts.items()]:
        write_file(path, data)


def in_writing_cell(program: Program, file: str, change: Change) -> Source | None:
    """Return the `%%writefile` cell that has written the edited lines, with the edit in it."""
    for cell in reversed(program.cells):
        found = _WRITES_FILE.match(cell.text)
        if not found or program.path_of(found[1].strip("'\"")) != program.path_of(file):
            continue
        if (body := patched(*change, cell.text[found.end() :])) is not None:
            return Source(cell.file, found[0] + body)
    return None


def cells_using(program: Program, changes: Iterable[Change], modules: Iterable[str]) -> set[str]:
    """Return the cells whose results an edit of modules outdates, under `%autoreload`.

    That replaces functions and methods in the objects that exist. An object is outdated if code
    that makes it has changed: any of the user's `modules` may then have made it.
    """
    names = set().union(*(_changed_names(*change) for change in changes))
    cells = read_cells(program)
    if "__init__" not in names:
        spellings = {*names, *(f".{name}" for name in names)}
        return {cell.file for cell in cells if not spellings.isdisjoint(cell.reads)}
    own = {name.partition(".")[0] for name in modules}
    return {cell.file for cell in program.cells if not own.isdisjoint(_imported_by(cell.text))}


def _changed_names(old: str, new: str) -> set[str]:
    """Return the edited functions and those that call them. Any other edit counts as `__init__`."""
    before, after = (list(_pieces(Syntax(text).tree)) for text in (old, new))
    kept = {ast.dump(piece) for piece in before}.intersection(map(ast.dump, after))
    edited = (piece for piece in (*before, *after) if ast.dump(piece) not in kept)
    names, size = {getattr(piece, "name", "__init__") for piece in edited}, 0
    while size < (size := len(names)):
        for piece in after:
            used = (getattr(one, "id", getattr(one, "attr", "")) for one in ast.walk(piece))
            if not names.isdisjoint(set(used) - {"__init__"}):
                names.add(getattr(piece, "name", "__init__"))
    return names


def _pieces(scope: ast.Module | ast.ClassDef) -> Iterable[ast.stmt]:
    for statement in scope.body:
        if isinstance(statement, ast.ClassDef):
            yield from _pieces(statement)
        elif isinstance(statement, Function | ast.Assign | ast.AnnAssign | ast.Expr):
            yield statement


def _imported_by(cell: str) -> Iterable[str]:
    for node in ast.walk(Syntax(python_of(cell)).tree):
        if isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]
        elif isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
