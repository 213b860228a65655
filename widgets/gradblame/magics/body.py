"""Runs the body of a `%%gradblame` cell in the user's namespace."""

from __future__ import annotations

import ast
from collections.abc import Callable

from IPython.core.interactiveshell import InteractiveShell

from gradblame.model.site import Source
from gradblame.source import lines, python_of
from gradblame.source.cells import split_magics

BODY_CALL = "get_ipython().magics_manager.registry['GradblameMagics'].run_inner_body()"
"""What `%%time` and the like run in place of their body, whose lines they would not number."""

handed_down: list[Callable[[], object]] = []
"""The body that `BODY_CALL` is about to run for a magic below `%%gradblame`."""


def _run_under(shell: InteractiveShell, cell: Source, body: str) -> object:
    """Run the magic on the body's first line. Before IPython 9, `%%time` would hide an error."""
    __tracebackhide__ = True
    magic, _, rest = body.lstrip().partition("\n")
    name, _, line = magic.removeprefix("%%").partition(" ")
    if name == "gradblame":
        return shell.run_cell_magic(name, line, rest)
    errors: list[BaseException] = []

    def run_rest() -> object:
        __tracebackhide__ = True
        try:
            return run_body(shell, cell, rest)
        except BaseException as error:
            errors.append(error)
            return None

    handed_down.append(run_rest)
    try:
        value = shell.run_cell_magic(name, line, BODY_CALL)
    finally:
        handed_down.clear()
    if errors:
        raise errors.pop()
    return value


def run_body(shell: InteractiveShell, cell: Source, body: str) -> object:
    """Run the cell's last lines with their own numbers, and return the last expression's value."""
    __tracebackhide__ = True
    if split_magics(body)[0]:
        return _run_under(shell, cell, body)
    file = f"<{cell.file}>"
    lines.remember(file, python_of(cell.text))
    lines_above = cell.text.rstrip().count("\n") - body.rstrip().count("\n")
    python = shell.transform_cell("#\n" * lines_above + body)
    tree = shell.transform_ast(ast.parse(python, file))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(shell.compile(tree, file, "exec"), shell.user_global_ns, shell.user_ns)
    if last is None:
        return None
    code = compile(ast.Expression(last.value), file, "eval", dont_inherit=True)
    value = eval(code, shell.user_global_ns, shell.user_ns)
    after = python.split("\n")[last.end_lineno - 1].encode()[last.end_col_offset :]
    return None if after.lstrip().startswith(b";") else value
