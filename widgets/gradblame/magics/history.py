"""Records the cells that the kernel has run, and makes a cell's program of them."""

from __future__ import annotations

import re
import sys
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell
from msgspec import structs

from gradblame.kinds import kind_raising
from gradblame.kinds.spec import KindSpec
from gradblame.model.finding import Finding
from gradblame.model.site import Source
from gradblame.source import Program, cells_program
from gradblame.source.cell_flow import lacks_names, read_cells, superseded_cells
from gradblame.source.cell_ids import deleted_cell_ids, running_cell_id
from gradblame.source.cell_names import cell_name, cell_number, is_cell
from gradblame.source.cells import split_magics
from gradblame.source.owners import is_users_file
from gradblame.source.program import CellFailure, ReplayPlan

_UNKNOWN_SECONDS = 30.0
"""How long a cell is taken to have run, if it was interrupted before the extension was loaded."""
_ASKS = re.compile(r"(?:\s*(?:#|%gradblame|%(?:re|un)?load_ext|[%!]pip).*$)*\s*", re.MULTILINE)


@dataclass(eq=False)
class CellRun:
    """One execution of a cell."""

    number: int
    text: str
    cell_id: str | None = None
    failure: CellFailure | None = None
    error: str = ""
    """The first line of its error, also of one that it has caught and left for `%debug`."""
    kind: KindSpec | None = None
    """That of its error, if it has one."""
    has_trained: bool = False
    """A watch has seen it make a backward call."""
    was_on: bool = False
    """`%gradblame on` was watching."""
    defies_replay: bool = False
    """A replay has not met its fault."""
    began_without_grad: bool = False
    nan_before: tuple[str, ...] = ()
    """Under `%%gradblame`: the models that it uses, and that held NaN before it began."""
    is_deleted: bool = False
    folder: Path = field(default_factory=Path.cwd)
    started: float = field(default_factory=time.monotonic)

    @property
    def source(self) -> Source:
        return Source(cell_name(self.number), self.text)

    @property
    def had_autograd_error(self) -> bool:
        return self.kind is not None

    @property
    def magics(self) -> str:
        return split_magics(self.text)[0]

    @cached_property
    def _body(self) -> str:
        return split_magics(self.text)[1].strip()

    @property
    def only_asks(self) -> bool:
        """Whether it does nothing but install, load or call gradblame."""
        return _ASKS.fullmatch(self.text) is not None

    @property
    def runs_script(self) -> bool:
        return re.search(r"(?m)^\s*%?run ", self.text) is not None

    def is_same_cell(self, other: CellRun) -> bool:
        """Whether both are one cell of the notebook. Not every run has an id."""
        return self._body == other._body or (
            self.cell_id is not None and self.cell_id == other.cell_id
        )

    def note_caught(self, error: BaseException) -> None:
        if not isinstance(error, KeyboardInterrupt | UsageError):
            summary = f"{type(error).__name__}: {error}"
            self.error = summary.partition("\n")[0].removesuffix(": ")
            self.kind = kind_raising(error)

    def note_error(self, error: BaseException, seconds: float | None = None) -> None:
        """Record where the error ended the cell. The error is not kept: it holds a graph."""
        lines = (
            line
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename == f"<{self.source.file}>"
            or (cell_number(frame.f_code.co_filename) and not self.text.lstrip().startswith("%%"))
        )
        self._fail(error, next(lines, None), seconds or time.monotonic() - self.started)

    def note_stored_error(self, stored: dict[str, Any]) -> None:
        """Record an error from IPython's history, which keeps its traceback only as text."""
        text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(stored.get("traceback", ())))
        found = re.search(r"In\[\d+\], line (\d+)", text)
        blank = self.text.count("\n", 0, len(self.text) - len(self.text.lstrip()))
        line = int(found[1]) + blank if found and not self.text.lstrip().startswith("%%") else None
        name = stored.get("ename", "Exception")
        known = (KeyboardInterrupt, RuntimeError, ValueError, UsageError)
        kind = next((one for one in known if one.__name__ == name), type(name, (Exception,), {}))
        error = kind(stored.get("evalue", ""))
        self._fail(error, line, _UNKNOWN_SECONDS)

    def _fail(self, error: BaseException, line: int | None, seconds: float) -> None:
        interrupted_after = seconds if isinstance(error, KeyboardInterrupt) else None
        self.failure = CellFailure(self.source.file, line, interrupted_after)
        self.note_caught(error)


class KernelHistory:
    """The kernel's cells in the order run, and those marked `%%gradblame setup`."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self.runs = _runs_so_far(shell)
        self._setup: list[CellRun] = []
        self._error: BaseException | None = getattr(sys, "last_value", None)
        self._raiser = self._error and self._that_raised(self._error)
        if self._error and self._raiser and self._raiser.failure is None:
            is_complete = hasattr(shell.history_manager, "exceptions")
            if is_complete:
                self._raiser.note_caught(self._error)
            else:  # the last error is the only one that IPython 7 and 8 keep
                self._raiser.note_error(self._error, _UNKNOWN_SECONDS)

    def begin(self, info: ExecutionInfo) -> CellRun | None:
        """Record a cell. Returns None for a front end's own, such as a variable inspector's."""
        inputs: list[str] = getattr(self._shell.history_manager, "input_hist_raw", [""])
        keeps_no_history = len(inputs) == 1
        if not (info.raw_cell or "").strip() or not (info.store_history or keeps_no_history):
            return None
        self._note_deletions()
        number = max(len(inputs), self.runs[-1].number + 1 if self.runs else 1)
        cell_id = getattr(info, "cell_id", None) or running_cell_id(self._shell)
        self.runs.append(CellRun(number, info.raw_cell or "", cell_id))
        return self.runs[-1]

    def end(self, run: CellRun) -> None:
        """Note the error that the cell has left for `%debug`, as `%run` does with its script's."""
        error = getattr(sys, "last_value", None)
        if error is not self._error and not isinstance(error, UsageError):
            self._error, self._raiser = error, run
            if error:
                run.note_caught(error)

    def error_of(self, run: CellRun) -> BaseException | None:
        """Return the cell's error, if that is the last one."""
        return self._error if self._raiser is run else None

    def runs_of(self, run: CellRun) -> list[CellRun]:
        return [one for one in self.runs if one.is_same_cell(run)]

    def is_mended(self, run: CellRun) -> bool:
        """Whether it has had an error, and its cell has run again since."""
        return bool(run.error) and self.runs_of(run)[-1] is not run

    def unmended(self) -> list[CellRun]:
        """Return the cells whose last run has had an error, the latest first."""
        failed = (run for run in reversed(self.runs) if run.error and not run.only_asks)
        return [run for run in failed if not self.is_mended(run)]

    def latest_runs(self) -> dict[str, Source | None]:
        """Map each run to the last one of its cell, whose number and text the notebook shows."""
        last = {run: self.runs_of(run)[-1] for run in self.runs}
        return {
            run.source.file: None if now.is_deleted else now.source for run, now in last.items()
        }

    def is_outdated(self, file: str) -> bool:
        """Whether a cell's text is known to be gone from the notebook."""
        run = next((run for run in self.runs if run.source.file == file), None)
        return run is not None and self.latest_runs()[file] not in {
            Source(one.source.file, run.text) for one in self.runs
        }

    def rebound_outside(self, program: Program) -> set[str]:
        """Return the program's variables that another cell has bound last."""
        inside, rebound = {cell.file for cell in program.cells}, set[str]()
        for names in read_cells(self.all_of(self.runs)):
            variables = names.binds - names.imports
            rebound = rebound - variables if names.file in inside else rebound | variables
        return rebound

    def holding(self, run: CellRun | None, magic: str, body: str) -> CellRun:
        """Return the run whose text this cell magic is. One called from code gets a new run."""
        if run is not None and "%%gradblame" in run.magics:
            return run
        return CellRun(self.runs[-1].number if self.runs else 1, f"{magic}\n{body}")

    def _that_raised(self, error: BaseException) -> CellRun | None:
        """Return the outermost cell in the traceback, or else the last one that failed.

        `%run` prints its script's error itself, so that traceback has the script and no cell.
        """
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        for number in map(cell_number, files):
            if run := next((run for run in self.runs if run.number == number), None):
                return self._failed_twin(run)
        script = next((Path(file).stem for file in files if is_users_file(file)), None)
        for run in reversed(self.runs):
            if script and re.search(rf"(?m)^\s*%?run .*\b{re.escape(script)}\b", run.text):
                return run
        return next((run for run in reversed(self.runs) if run.failure), None)

    def _failed_twin(self, run: CellRun) -> CellRun:
        """Runs of one text share their file name, so a traceback names the last of them."""
        twins = [one for one in self.runs if one.text == run.text]
        result = self._shell.last_execution_result
        if result and result.success and result.info.raw_cell == run.text:
            twins = twins[:-1] or twins
        return next((one for one in reversed(twins) if one.failure), twins[-1])

    def mark_setup(self, run: CellRun) -> None:
        """Add a setup cell. One that is run again takes its own old place."""
        for index, old in enumerate(self._setup):
            if old.text == run.text or (run.cell_id and old.cell_id == run.cell_id):
                run.folder, self._setup[index] = old.folder, run
                return
        self._setup.append(run)

    def unmark_setup(self, run: CellRun) -> None:
        self._setup = [old for old in self._setup if not run.cell_id or old.cell_id != run.cell_id]

    def all_of(self, runs: Sequence[CellRun]) -> Program:
        """Return these cells, of which all but the last are history."""
        failures = tuple(one.failure for one in runs[:-1] if one.failure)
        plan = ReplayPlan(self._shell.starting_dir, max(len(runs) - 1, 0), failures)
        return cells_program((one.source for one in runs), plan)

    def up_to(self, last: CellRun) -> Program:
        """Return the history down to this cell, and then an empty one."""
        runs = [run for run in self.runs if run.number <= last.number]
        return self.all_of([*runs, CellRun(last.number + 1, "pass")])

    def program_of(
        self,
        run: CellRun,
        findings: Sequence[Finding],
        first: CellRun | None = None,
        after: Sequence[CellRun] = (),
    ) -> Program:
        """Return the setup cells if they suffice, or else all earlier cells, and then this one.

        The cells from `first` on are watched too. Those of `after` have run since, and come before.
        """
        earlier = [one for one in self.runs if one.number < run.number]
        whole = self.all_of([*earlier, *after, run])
        assert whole.replay
        setup = [one for one in self._setup if one is not run]
        if setup and not (first or after):
            in_full = ReplayPlan(str(setup[0].folder), len(setup), (), None, known_errors=())
            marked = cells_program((one.source for one in (*setup, run)), in_full)
            if not (_lacks_a_cell(marked, findings) or lacks_names(marked, whole)):
                return marked
        watched_from = earlier.index(first) if first else whole.earlier
        history = {one.file for one in whole.cells[:watched_from]}
        superseded = tuple(file for file in superseded_cells(whole) if file in history)
        plan = structs.replace(whole.replay, earlier=watched_from, superseded=superseded)
        return structs.replace(whole, replay=plan)

    def _note_deletions(self) -> None:
        deleted = deleted_cell_ids(self._shell)
        for run in self.runs if deleted else ():
            run.is_deleted |= run.cell_id in deleted
        self._setup = [run for run in self._setup if run.cell_id not in deleted]


def _lacks_a_cell(program: Program, findings: Sequence[Finding]) -> bool:
    """Whether a finding was caused in a cell that the program does not have."""
    files = {site.file for one in findings for site in (one.blame, one.saved) if site}
    return any(is_cell(file) and program.text_of(file) is None for file in files)


def _runs_so_far(shell: InteractiveShell) -> list[CellRun]:
    """Return the cells from before the extension was loaded. IPython 9 keeps their errors."""
    manager: Any = shell.history_manager
    texts = enumerate(manager.input_hist_raw if manager else ())
    runs = [CellRun(number, text) for number, text in texts if text.strip()]
    for run in runs:
        if stored := getattr(manager, "exceptions", {}).get(run.number):
            run.note_stored_error(stored)
    return runs
