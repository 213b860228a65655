"""Runs a Program in this process, as `python` or Jupyter would."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from gradblame.model.errors import GradblameError
from gradblame.source.cell_flow import OUTPUT_NAME, unbound_names
from gradblame.source.program import Program
from gradblame.source.script import read_script
from gradblame.source.stand_ins import compile_text, serve_edits
from gradblame.text import listed

if TYPE_CHECKING:
    from gradblame.source.shell import CellShell


def run_program(program: Program, on_skip: Callable[[str], None] = lambda _: None) -> None:
    """Run the program. Whatever it raises comes through, `SystemExit` too.

    `on_skip` is told of each shell line or magic of a notebook that is not run. The program takes
    the process over: `__main__`, `sys.argv` and `sys.path` are not put back, because its threads
    and exit handlers go on using them.
    """
    if program.kind == "cells":
        shell = open_shell(program, on_skip)
        for cell in program.cells:
            shell.run(cell)
        return
    _take_over(program)
    (_run_script if program.kind == "script" else _run_module)(program)


def open_shell(program: Program, on_skip: Callable[[str], None]) -> CellShell:
    """Give the process over to a program of cells, and return the shell that runs them."""
    from gradblame.source.shell import CellShell  # a script needs no IPython

    _take_over(program)
    if program.replay:
        os.chdir(program.replay.folder)
    elif program.target:
        os.chdir(program.path_of(program.target).parent)  # as Jupyter does
    sys.path[:0] = ["", str(Path.cwd())]
    shell = CellShell.start(_new_main())
    shell.on_skip, shell.edited_text = on_skip, program.edited_texts().get
    shell.keeps_outputs = any(map(OUTPUT_NAME.fullmatch, unbound_names(program)))
    if program.replay:
        shell.forgive_folders()
    return shell


def skipped_note(skipped: Iterable[str]) -> str:
    """Return the note that names what `on_skip` was told."""
    return f"Skipped: {listed(skipped, most=8)}."


def _take_over(program: Program) -> None:
    os.chdir(program.cwd)
    sys.argv = [program.target, *program.args]
    serve_edits(program)


def _run_script(program: Program) -> None:
    file = str(Path(program.cwd, program.target))
    text = program.text_of(program.target)
    if text is None:
        text = read_script(Path(file)).text
    _import_from(str(program.path_of(program.target).parent))
    namespace = vars(_new_main())
    namespace.update(__file__=file, __cached__=None, __loader__=SourceFileLoader("__main__", file))
    exec(compile_text(text, file), namespace)


def _run_module(program: Program) -> None:
    _import_from(program.cwd)
    _new_main()
    try:
        # What `python -m` calls. `run_module` would take `__main__` away again at the end.
        runpy._run_module_as_main(program.target)  # type: ignore[attr-defined]
    except SystemExit as stop:
        if type(stop.__context__).__module__ != "runpy":
            raise
        raise GradblameError(f"Cannot run {program.target}: {stop.__context__}.") from None


def _import_from(folder: str) -> None:
    if not os.getenv("PYTHONSAFEPATH"):  # not `sys.flags`, which a trial's own process sets
        sys.path.insert(0, folder)


def _new_main() -> ModuleType:
    """Return a new `__main__`, where pickle and multiprocessing look for the program's classes."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    return main
