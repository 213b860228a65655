"""Runs the widget's trials and searches, one job at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from msgspec import structs

from gradblame.cancelling import CancelToken
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.fix import Candidate, Fixes
from gradblame.model.judgement import Judgement
from gradblame.source import Program
from gradblame.source.cell_flow import read_cells
from gradblame.source.cells import split_magics
from gradblame.source.module_edits import Change, in_writing_cell, write_patches
from gradblame.source.rerun_steps import Advice, Remedy
from gradblame.text import count
from gradblame.trial import Judge, Limits, Progress, isolation_notice, warm_up
from gradblame.view.printed.verdicts import progress_text
from gradblame.view.render.shown_edit import Texts
from gradblame.view.render.verdict_card import card_of
from gradblame.widget.jobs import Jobs
from gradblame.widget.pages import Pages
from gradblame.widget.protocol import FixSearch, FoundFix, JobUpdate, Offer, Recalled, TriedEdit

_NEEDS_BACKWARD = (
    "An edit is judged by its gradients. If `backward` is called in a later cell, merge the cells "
    "down to that one into {}, run it, and run `%gradblame` again."
)


class EditableCell(Protocol):
    """The cell that a report is about. `ReportedCell` explains each part."""

    program: Program
    limits: Limits
    offers: dict[str, str]
    remedy: Remedy | None

    def judge_with(self, limits: Limits) -> Judge: ...

    def advice(
        self,
        cells: Texts,
        modules: Mapping[str, Change],
        limits: Limits,
        notebook: list[str] | None,
    ) -> Advice: ...


class _Judged(NamedTuple):
    """What it takes to put a judged edit in place."""

    trial: TriedEdit
    modules: dict[str, Change]
    limits: Limits


def _with_magics(new: str, old: str) -> str:
    """Return a cell's new text. Code pasted over all of it keeps its `%%gradblame` line."""
    return new if split_magics(new)[0] else split_magics(old)[0] + new


class Workbench:
    """Answers Apply, Find fixes, Cancel and Use this for one cell."""

    def __init__(
        self,
        diagnosis: Diagnosis,
        cell: EditableCell,
        pages: Pages,
        announce: Callable[[JobUpdate], None],
    ) -> None:
        self._cell, self._program, self._file = cell, cell.program, cell.program.cells[-1].file
        self._pages, self._announce = pages, announce
        self._texts: Texts = {}
        """Each cell and file as the browser has it. The user may have changed a file since."""
        self._read(self._file, *(source.file for source in diagnosis.sources))
        self._judged: dict[frozenset[tuple[str, str]], _Judged] = {}
        is_refused = any(finding.was_refused for finding in diagnosis.findings)
        self._ends_before_backward = is_refused and not read_cells(cell.program)[-1].calls_backward
        self._remedy = cell.remedy or Remedy(Advice(""))
        self._written: dict[str, Change] = {}
        self._search: FixSearch | None = None
        self._jobs, self._limits, self._own = Jobs(), cell.limits, list[FoundFix]()
        edits = [(label, {self._file: text}) for label, text in cell.offers.items()]
        self.offer = Offer(
            self._file,
            dict(self._texts),
            [(label, edit) for label, edit in edits if edit[self._file] != self._texts[self._file]],
            bool(diagnosis.findings) and not self._remedy.needs_no_edit,
            cell.limits,
            isolation_notice(cell.limits),
            cell.remedy.advice if cell.remedy else None,
        )

    def warm_up(self) -> None:
        warm_up()

    def apply(self, edit: Texts, limits: Limits) -> TriedEdit | None:
        """Return the verdict on an edit, or None if the trial was cancelled."""
        with self._jobs.turn() as cancel:
            self._limits = limits
            return self._try(edit, cancel)

    def find(self, limits: Limits) -> FixSearch:
        """Return the finished search. It is announced after each of its trials too."""
        with self._jobs.turn() as cancel:
            from gradblame.repair import find_fixes  # libcst takes a while to import

            self._search, self._limits = None, limits
            self._read(*self._texts)
            edits = [(title, self._in_each_run(text)) for title, text in self._remedy.edits.items()]
            self._own = [FoundFix(title, edit, self._try(edit, cancel)) for title, edit in edits]
            fixes = find_fixes(
                self._program,
                judge=self._cell.judge_with(limits),
                on_progress=self._show_search,
                cancel=cancel,
            )
            self._search = self._listed(fixes)
            return self._search

    def write(self, edit: Texts) -> None:
        """Patch the files of a judged edit, in place of the edit before. An empty one undoes it."""
        judged = self._judged[frozenset(edit.items())] if edit else None
        wanted = {file: judged.modules[file] for file in judged.trial.files} if judged else {}
        if wanted != self._written:
            undone = {file: (new, old) for file, (old, new) in self._written.items()}
            write_patches(self._program, undone, wanted)
            self._written = wanted

    def advice(self, edit: Texts, notebook: list[str] | None) -> Advice:
        """Return the steps after a judged edit, for the kernel and the cells as they are now."""
        trial, modules, limits = self._judged[frozenset(edit.items())]
        return self._cell.advice(trial.cells, modules, limits, notebook)

    def cancel(self) -> None:
        self._jobs.cancel()

    def recall(self) -> Recalled:
        """Return what a reloaded page has lost. A running job ends, since nobody could stop it."""
        self.cancel()
        return Recalled(self._pages.trials, self._search)

    def _show_progress(self, progress: Progress) -> None:
        self._announce(JobUpdate(running=str(progress), line=progress.line))

    def _show_search(self, so_far: Fixes) -> None:
        # A button that is redrawn under the pointer loses its click, so only news is sent.
        earlier, self._search = self._search, self._listed(so_far)
        self._announce(
            JobUpdate(None if self._search == earlier else self._search, so_far.progress)
        )

    def _read(self, *files: str) -> None:
        texts = ((file, self._program.text_of(file)) for file in files)
        self._texts |= {file: text for file, text in texts if text is not None}

    def _in_each_run(self, text: str) -> Texts:
        runs = self._program.with_text(self._file, text).runs_of(self._file)
        self._read(*(run.file for run in runs))
        return {run.file: run.text for run in runs}

    def _try(self, edit: Texts, cancel: CancelToken) -> TriedEdit | None:
        judge = self._cell.judge_with(self._limits)
        judgement = judge.judge(self._program.with_texts(edit), cancel, self._show_progress)
        return None if cancel.is_set() else self._keep(edit, judgement)

    def _keep(self, edit: Texts, judgement: Judgement, objection: str = "") -> TriedEdit:
        program, key, run = self._program, frozenset(edit.items()), judgement.diagnosis
        old = {cell.file: cell.text for cell in program.cells}
        new = {cell.file: cell.text for cell in program.with_texts(edit).cells}
        shown = (program.runs_of(file)[-1].file for file in edit if file in old)
        cells = {file: _with_magics(new[file], old[file]) for file in shown}
        modules = {
            file: (self._texts[file], text) for file, text in edit.items() if file not in old
        }
        modules = self._judged[key].modules if key in self._judged else modules
        writers = {file: in_writing_cell(program, file, one) for file, one in modules.items()}
        cells |= {writer.file: writer.text for writer in writers.values() if writer}
        trial = TriedEdit(
            edit,
            card_of(judgement, objection),
            bool(run and (run.graphs or run.findings)),
            cells,
            {file: old[file] for file in cells},
            [file for file, writer in writers.items() if writer is None],
        )
        self._judged[key] = _Judged(trial, modules, self._limits)
        self._pages.add(trial, run)
        return trial

    def _listed(self, fixes: Fixes) -> FixSearch:
        files = {source.file for one in fixes.candidates for source in one.edits}
        self._read(*files.difference(self._texts))
        found = [*self._own, *map(self._found, fixes.candidates)]
        best = next((one for one in self._own if one.trial and one.trial.card.recommended), None)
        return FixSearch(
            found,
            {file: self._texts[file] for fix in found for file in fix.edit},
            f"Found a fix among {count(len(found), 'edit')}." if best else fixes.summary,
            fixes.problem.strip(),
            (*self._without_backward(found, fixes.done), *fixes.notes),
            fixes.needs,
            progress_text(structs.replace(fixes, progress="")),
            fixes.tried,
            fixes.planned,
            fixes.done,
        )

    def _without_backward(self, found: list[FoundFix], is_done: bool) -> list[str]:
        verdicts = {one.trial.card.verdict for one in found if one.trial}
        is_stuck = is_done and "unchecked" in verdicts and verdicts <= {"unchecked", "failing"}
        return [_NEEDS_BACKWARD.format(self._file)] * (is_stuck and self._ends_before_backward)

    def _found(self, candidate: Candidate) -> FoundFix:
        edit = {source.file: source.text for source in candidate.edits}
        if not candidate.tried:
            return FoundFix(candidate.title, edit, None)
        objection = self._remedy.objection * (candidate.judgement.verdict == "verified")
        trial = self._keep(edit, candidate.judgement, candidate.objection or objection)
        return FoundFix(candidate.title, edit, trial)
