"""Answers a bare `%gradblame`: what is wrong with the training, whatever has happened."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import msgspec
from msgspec import structs

from gradblame.api.cell import ReplayUnchecked, ReportedCell
from gradblame.api.watching import diagnosis_of, explain_error, other_explanation
from gradblame.magics.arguments import MagicOptions
from gradblame.magics.history import CellRun, KernelHistory
from gradblame.magics.kernel_faults import NAN_KIND, nan_finding
from gradblame.magics.live import LiveKernel
from gradblame.magics.reporter import Reporter, with_notes
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import GradblameError
from gradblame.model.finding import Finding
from gradblame.source.cell_flow import CellNames, read_cells
from gradblame.text import listed
from gradblame.view.printed.findings import diagnosis_text

_NO_TRAINING = (
    "gradblame has found no cell that calls `backward`, so there is no training to examine. "
    "`%gradblame TENSOR` draws a tensor's graph."
)
_NEVER_TRAIN = {"__main__", "torch", "numpy", "pandas", "matplotlib", "gradblame", "IPython"}
"""Calls into these need no replay to tell that they make no backward call."""


class Inquiry:
    """One use of the magic. With `--rerun` it always replays, and raises if that shows nothing."""

    def __init__(
        self, history: KernelHistory, live: LiveKernel, reporter: Reporter, options: MagicOptions
    ) -> None:
        self._history, self._live, self._reporter = history, live, reporter
        self._options, self._insists = options, options.command == "--rerun"
        self._runs = [run for run in history.runs if not run.only_asks]
        self._names = dict(zip(self._runs, read_cells(history.all_of(self._runs)), strict=True))

    def answer(self, nan: Finding | None = None) -> None:
        """`nan` is about a value that the user has asked about."""
        failed = self._history.unmended()
        fault = next((run for run in failed if run.had_autograd_error and not nan), None)
        training = self._last_training(after=fault)
        run = training or (fault and self._first_failure(fault))
        is_other = failed and not failed[0].had_autograd_error and not nan
        if is_other and not (run and run.number > failed[0].number):
            error = self._history.error_of(failed[0])
            explanation = error and other_explanation(error)
            unknown = f"gradblame has no explanation for this error of {failed[0].source.file}."
            print(failed[0].error, explanation or unknown, sep="\n")
            if run is None or (explanation and not self._insists):
                return
        if run:
            self._examine(run, nan)
        elif self._insists:
            raise GradblameError(f"There is nothing to rerun. {_NO_TRAINING}")
        elif nan:
            self._reporter.show(Diagnosis((nan,)), None, self._options)
        else:
            print(_NO_TRAINING)

    def _first_failure(self, run: CellRun) -> CellRun:
        """A cell that fails may have freed its graph first, so a second try fails on that."""
        is_freed = run.kind is not None and run.kind.repairing.blamed == "freeing"
        twins = [one for one in self._history.runs_of(run) if one.number < run.number]
        first = next((one for one in reversed(twins) if one.kind is not run.kind), None)
        if not (is_freed and first and first.error and first.text == run.text):
            return run
        is_next = all(one in twins for one in self._runs if first.number < one.number < run.number)
        return first if first.kind or is_next else run

    def _examine(self, run: CellRun, nan: Finding | None) -> None:
        known = self._known_about(run)
        is_complete = known and all(one.blame for one in known.findings)
        is_complete = is_complete and not (run.began_without_grad or self._related_after(run))
        if known and is_complete and self._was_watched(run) and not (self._insists or nan):
            self._reporter.show_again(known, run, self._options)
            return
        if not (known and known.findings) and (nan := self._nan_in(run) or nan):
            known = Diagnosis((nan,))
        try:
            self._replay(run, known if known and known.findings else None)
        except ReplayUnchecked as unchecked:
            run.defies_replay = unchecked.may_show_live
            advice = self._reporter.next_step(run) if run.defies_replay else ""
            message = f"{unchecked} {advice}".strip()
            if self._insists:
                raise GradblameError(message) from None
            if known and known.findings:
                self._reporter.show(with_notes(known, message), run, self._options, hint="")
            elif not (run.error and unchecked.raised_too and not run.had_autograd_error):
                print(message)

    def _known_about(self, run: CellRun) -> Diagnosis | None:
        """Return what a watch has found in the cell, or else what its error tells."""
        watched = self._reporter.watched(run)
        error = self._history.error_of(run)
        known = watched or (explain_error(error) if error else None)
        return known and _with_timed_lines(known, run)

    def _was_watched(self, run: CellRun) -> bool:
        error = self._history.error_of(run)
        return bool(self._reporter.watched(run) or (error and diagnosis_of(error)))

    def _replay(self, run: CellRun, known: Diagnosis | None) -> None:
        findings = known.findings if known else ()
        run, first = self._with_its_use(run)
        cell = self._reporter.cell_of(run, findings, self._options, first=first)
        if known:
            known = self._reporter.explained(known, run, cell, hint="")
        so_far = diagnosis_text(known) if known else f"Examining {run.source.file}."
        raised = run.had_autograd_error or bool(run.failure and run.error)
        diagnosis = cell.rerun(raised, so_far, self._options.usage)
        if run.had_autograd_error and (later := self._related_after(run)):
            now = self._reporter.cell_of(run, (), self._options, after=later)
            try:
                diagnosis, cell = now.like(cell).rerun(False, so_far, self._options.usage), now
            except ReplayUnchecked as unchecked:
                if unchecked.was_interrupted:
                    raise
            if not diagnosis.findings:
                cells = listed((one.source.file for one in later), most=4)
                file = run.source.file
                print(
                    f"The error of {file} is mended: after {cells} it does not recur. Rerun {file}."
                )
                return
        if any(one.kind == NAN_KIND for one in findings):
            run, cell, diagnosis = self._origin_of_nan(run, cell, diagnosis, so_far)
        self._reporter.show(diagnosis, run, self._options, cell, hint="")

    def _origin_of_nan(
        self, run: CellRun, cell: ReportedCell, diagnosis: Diagnosis, so_far: str
    ) -> tuple[CellRun, ReportedCell, Diagnosis]:
        """Go back through the earlier training, while a cell has only been handed the NaN."""
        last, expected = run, (nan_finding((), ""),)
        while _was_handed_in(diagnosis, cell) and (earlier := self._last_training(before=run)):
            older = self._reporter.cell_of(earlier, expected, self._options)
            try:
                diagnosis, run, cell = (
                    older.rerun(False, so_far, self._options.usage),
                    earlier,
                    older,
                )
            except ReplayUnchecked:
                break
        if run is not last or last.nan_before:
            note = f"The weights were already NaN before {last.source.file} began."
            diagnosis = structs.replace(diagnosis, notes=(note, *diagnosis.notes))
        return run, cell, diagnosis

    def _nan_in(self, run: CellRun) -> Finding | None:
        """Return a finding for the weights or the loss that the cell has left NaN, if any."""
        from gradblame.record.namespace import is_nan, is_tensor

        contents = self._live.contents(self._names[run].binds | self._names[run].reads)
        if models := [name for name in self._live.models(contents) if contents[name].has_nan]:
            return nan_finding(models, "has weights that are NaN")
        losses = []
        for name, held in contents.items():
            value = self._live.value(name)
            value = value[-1] if type(value) is list and value else value
            is_loss = type(value) is float or (
                is_tensor(value) and held.has_graph and not value.ndim
            )
            losses += [name] * (is_loss and is_nan(value))
        return nan_finding(losses, "has turned NaN") if losses else None

    def _with_its_use(self, run: CellRun) -> tuple[CellRun, CellRun | None]:
        """Return the cell to report on, and an earlier one to watch too.

        The gradient of one cell may be applied in a later one, or may be read there and be None.
        """
        steps = [one for one in self._runs if ".step" in self._names[one].reads and not one.error]
        readers = [one for one in self._runs if ".grad" in self._names[one].reads]
        uses = [] if run in steps else [*steps, *readers]
        later = [one for one in uses if one.number > run.number and not run.error]
        return (later[0], run) if later else (run, None)

    def _related_after(self, run: CellRun) -> list[CellRun]:
        """Return the later cells, if they may have changed what the cell works with."""
        later = [one for one in self._runs if one.number > run.number and not one.error]
        earlier = [self._names[one] for one in self._runs if one.number < run.number]
        needed = self._names[run].reads.union(*(names.reads_later for names in earlier))
        for names in reversed(earlier):
            needed |= names.reads if names.binds & needed else set()
        needed &= set().union(*(names.binds - names.imports for names in earlier))
        touches = any(needed & (self._names[one].binds | self._names[one].reads) for one in later)
        switches = any(".set_grad_enabled" in self._names[one].reads for one in later)
        return later if touches or switches else []

    def _last_training(
        self, after: CellRun | None = None, before: CellRun | None = None
    ) -> CellRun | None:
        """Return the last cell that has made a backward call. A replay tells, if no text does."""
        runs = self._runs[: self._runs.index(before)] if before else self._runs
        unclear: list[CellRun] = []
        for run in reversed(runs[runs.index(after) + 1 :] if after else runs):
            names = self._names[run]
            if run.has_trained or (names.calls_backward and not self._history.is_mended(run)):
                return self._last_that_trains(unclear) or run
            if not run.error and self._may_hide_training(names):
                unclear.insert(0, run)
        return self._last_that_trains(unclear)

    def _may_hide_training(self, names: CellNames) -> bool:
        def package_of(value: object) -> str:
            owner = (
                value if isinstance(value, type) or hasattr(type(value), "__get__") else type(value)
            )
            name = (
                value.__name__
                if isinstance(value, ModuleType)
                else getattr(owner, "__module__", "")
            )
            return str(name).partition(".")[0]

        packages = {package_of(self._live.value(name)) for name in names.reads}
        runs_script = any(run.runs_script for run in self._runs if self._names[run] is names)
        return runs_script or bool(packages - _NEVER_TRAIN - sys.stdlib_module_names)

    def _last_that_trains(self, runs: Sequence[CellRun]) -> CellRun | None:
        if not runs or "torch" not in sys.modules:
            return None
        program = self._history.up_to(runs[-1])
        cell = ReportedCell(program, self._options.limits, self._live.state)
        trained = cell.cells_that_train()
        return next((run for run in reversed(runs) if run.source.file in trained), None)


def _was_handed_in(diagnosis: Diagnosis, cell: ReportedCell) -> bool:
    """Whether the NaN began before the cell did, as far as its replay tells."""
    finding = next(one for one in diagnosis.findings if one.kind == NAN_KIND)
    return not finding.blame or finding.cause == "input" or finding.blame.top.file != cell.file


def _with_timed_lines(diagnosis: Diagnosis, run: CellRun) -> Diagnosis:
    """Name the cell's own lines. Unwatched, `%%time` compiles its body under a name of its own."""
    timed, above = "<timed exec>", run.magics.count("\n")
    if "%%time" not in run.magics or "%%gradblame" in run.magics:
        return diagnosis

    def moved(data: Any) -> Any:
        if isinstance(data, dict) and data.get("file") == timed:
            lines = {key: data[key] + above for key in ("line", "end_line") if data.get(key)}
            data = data | lines | {"file": run.source.file}
        if isinstance(data, dict):
            return {key: moved(value) for key, value in data.items()}
        return list(map(moved, data)) if isinstance(data, list | tuple) else data

    others = (one for one in diagnosis.sources if one.file not in (timed, run.source.file))
    diagnosis = structs.replace(diagnosis, sources=(*others, run.source))
    return msgspec.convert(moved(msgspec.to_builtins(diagnosis)), Diagnosis)
