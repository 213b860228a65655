"""Runs a trial's program in two parts: the history of a live kernel, and then the rest.

NOTE [Replaying a kernel]
A trial must reach the present fault quickly, whatever the kernel did before. So it runs the
earlier cells with short cuts:
- a training loop is left at its first backward call;
- the statement at which a cell failed is left out, with the rest of that cell;
- a cell is left out if later cells replace its results, as after a second "Run all";
- commands and `%%writefile` are skipped, since they have had their effect;
- an error ends only its own statement, since a short cut may have caused it.
Nothing in those cells is compared, and their findings do not count, so they run in the same way
for the control, the reference and every edit. judging/replay_search.py checks the short cuts:
unless the control meets the same fault at the same line, it replays more.
"""

from __future__ import annotations

import ast
import builtins
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.optim import Optimizer

from gradblame.hooks.attach import listening
from gradblame.hooks.listener import Listener
from gradblame.hooks.private import referent
from gradblame.model.site import Source
from gradblame.session import Session
from gradblame.source import Program, run_program
from gradblame.source.program import CellFailure
from gradblame.source.running import open_shell
from gradblame.trial.outcome import ReplayLog
from gradblame.trial.worker.line_tracer import untraced
from gradblame.trial.worker.replay.effect_log import EffectLog
from gradblame.trial.worker.replay.short_cuts import (
    LOOP_GUARD,
    EnoughTraining,
    LoopGuards,
    TrainingLimit,
    interrupting,
    skipping_commands,
)

if TYPE_CHECKING:
    from gradblame.source.shell import CellShell


class EarlierCells:
    """Runs the history of a kernel with short cuts, and then the cell that is judged.

    Call `run`, perhaps again in a fork, then `hand_over` and `finish`. For a program without
    earlier cells, `run` does nothing and `finish` runs all of it.
    """

    def __init__(self, runs_commands: bool = False) -> None:
        self._runs_commands = runs_commands
        self._shell: CellShell | None = None
        self._position = 0
        self._skipped: list[str] = []
        self._shortened: list[str] = []
        self._errors: list[str] = []
        self._superseded: list[str] = []
        self._creations, self._limit = _Creations(), TrainingLimit()
        self._session: Session | None = None
        self.effects = EffectLog()

    @property
    def log(self) -> ReplayLog:
        return ReplayLog(
            tuple(self._skipped),
            tuple(self._shortened),
            tuple(self._errors),
            tuple(self._superseded),
            effects=self.effects.so_far(),
        )

    def hand_over(self) -> list[Any]:
        """Stop watching, and return the parameters, modules and optimizers made, oldest first."""
        if self._session:
            self._session.stop()
        return [thing for made in self._creations.made if (thing := referent(made)) is not None]

    def run(self, program: Program) -> None:
        """Run those earlier cells of the program that this process has not run yet."""
        if program.replay is None or self._position >= program.earlier:
            return
        if self._session is None:  # so that a later session can blame a line of these cells
            os.chdir(program.cwd)  # a session names files from where it starts
            with untraced():
                self._session = Session(deep=True, of_trial=True)
                self._session.start()
        with listening(self._creations), listening(self._limit):
            self._replay(program, program.earlier, program.replay.backward_calls)

    def finish(self, program: Program) -> None:
        """Run the rest of the program. Whatever it raises comes through."""
        if program.kind != "cells":
            run_program(program)
            return
        if program.replay is None:
            for cell in program.cells:
                self._open(program).run(cell)
            return
        shell = self._replay(program, len(program.cells) - 1, None)
        self.effects.begin(program.cells[-1].file, shell.user_ns, shell.remade_folders)
        shell.run(program.cells[-1])

    def _open(self, program: Program) -> CellShell:
        if self._shell is None:
            with untraced():
                self._shell = open_shell(program, self._skipped.append)
        return self._shell

    def _replay(self, program: Program, end: int, backward_calls: int | None) -> CellShell:
        shell = self._open(program)
        vars(builtins)[LOOP_GUARD] = self._limit
        shell.also_skipped = ("timeit", "writefile")
        with nullcontext() if self._runs_commands else skipping_commands(shell.skip):
            for cell in program.cells[self._position : end]:
                self._position += 1
                self._replay_cell(shell, program, cell, backward_calls)
        shell.also_skipped = ()
        return shell

    def _replay_cell(
        self, shell: CellShell, program: Program, cell: Source, backward_calls: int | None
    ) -> None:
        assert program.replay
        if cell.file in program.replay.superseded:
            self._superseded.append(cell.file)
            return
        self.effects.begin(cell.file, shell.user_ns, shell.remade_folders)
        failure = next((one for one in program.replay.failures if one.cell == cell.file), None)
        tries_failed = self._position <= program.earlier and backward_calls != 0
        statements: list[ast.stmt] = []
        with self._surviving(program, cell):
            statements = shell.parse(cell)
        last = _failed_statement(statements, failure)
        for statement in statements:
            if statement is last and not tries_failed:
                self._shortened.append(cell.file)
                return
            may_fail = failure if last is None or statement is last else None
            seconds = may_fail.interrupted_after if may_fail else None
            self._limit.allow(backward_calls)
            with self._surviving(program, cell) as errors, interrupting(seconds):
                guarded = statement if backward_calls is None else LoopGuards().visit(statement)
                shell.execute(cell, [guarded])
            if self._limit.was_reached:
                self.effects.trains = True
                self._shortened.append(cell.file)
            if may_fail and (errors or statement is last):
                return

    @contextmanager
    def _surviving(self, program: Program, cell: Source) -> Iterator[list[type[BaseException]]]:
        """Go on after a short cut or an error, unless the error is new and so an edit's."""
        errors: list[type[BaseException]] = []
        try:
            yield errors
        except EnoughTraining:
            pass
        except KeyboardInterrupt:
            errors.append(KeyboardInterrupt)
            self._shortened.append(cell.file)
        except (Exception, SystemExit) as error:
            name = f"{type(error).__name__} in {cell.file}"
            known = program.replay.known_errors if program.replay else None
            if known is not None and self._errors.count(name) >= known.count(name):
                raise
            errors.append(type(error))
            self._errors.append(name)


class _Creations(Listener):
    """Remembers the parameters, modules and optimizers that are made, without keeping them."""

    intercepts = True

    def __init__(self) -> None:
        self.made: list[weakref.ref[Any]] = []

    def after_new_leaf(self, maker: str, value: Any, leaf: torch.Tensor) -> None:
        if isinstance(leaf, nn.Parameter):
            self.made.append(weakref.ref(leaf))

    def after_new_module(self, module: nn.Module) -> None:
        self.made.append(weakref.ref(module))

    def after_param_group(self, optimizer: Optimizer) -> None:
        self.made.append(weakref.ref(optimizer))


def _failed_statement(statements: list[ast.stmt], failure: CellFailure | None) -> ast.stmt | None:
    if failure is None or failure.line is None:
        return None
    return next((one for one in statements if failure.line <= (one.end_lineno or 0)), None)
