"""A script, module, notebook or run of cells: load it, run it, edit it and save it."""

from gradblame.program.cells import python_of, restore_magics
from gradblame.program.changes import changed_files, diff, patch, save
from gradblame.program.load import cells_program, load_program, module_program
from gradblame.program.program import Program
from gradblame.program.run import run_program

__all__ = [
    "Program",
    "cells_program",
    "changed_files",
    "diff",
    "load_program",
    "module_program",
    "patch",
    "python_of",
    "restore_magics",
    "run_program",
    "save",
]
