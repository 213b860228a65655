"""Draws and exports the original run, and the run of each edit that has been judged."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import GradblameError
from gradblame.source import Program
from gradblame.view.graph.edit_tags import compare
from gradblame.view.graph.subject import Subject, subjects_of
from gradblame.view.render import export
from gradblame.view.render.page import Page, View, draw, pages_of
from gradblame.view.render.shown_edit import ShownEdit, Texts
from gradblame.widget.protocol import EditGraphs, GraphChoice, TriedEdit


@dataclass
class _EditRun:
    """A judged edit, and its run compared with each original graph that was asked for."""

    trial: TriedEdit
    diagnosis: Diagnosis | None
    compared: dict[int, tuple[list[Subject], list[Subject]]] = field(default_factory=dict)


class Pages:
    """The graphs that one widget can show."""

    def __init__(self, diagnosis: Diagnosis, program: Program | None) -> None:
        self.originals, self._program = subjects_of(diagnosis), program
        self._runs: dict[frozenset[tuple[str, str]], _EditRun] = {}

    @property
    def trials(self) -> list[TriedEdit]:
        return [run.trial for run in list(self._runs.values())]

    def add(self, trial: TriedEdit, diagnosis: Diagnosis | None) -> None:
        self._runs[frozenset(trial.edit.items())] = _EditRun(trial, diagnosis)

    def first(self) -> Page:
        return pages_of((self.originals, None))[0]

    def graphs(self, edit: Texts, panel: int) -> EditGraphs:
        """Return the edit's run beside the original graph that is open at `panel`."""
        before, after = self.compared(edit, panel)
        return EditGraphs(*pages_of((before, None), (after, self._run(edit).trial.card.verdict)))

    def view(self, choice: GraphChoice, opened: list[str], revealed: list[int]) -> View:
        """Return the graph on show with other folds open."""
        subjects, index = self._chosen(choice)
        return draw([(subjects[index], opened, revealed)])[0]

    def export(
        self,
        choice: GraphChoice,
        judged: bool,
        form: Literal["html", "svg"],
        opened: list[str],
        revealed: list[int],
    ) -> str:
        """Return what is on show as a file's text: the graph, the edit and its verdict."""
        subjects, index = self._chosen(choice)
        edit = None
        if choice.edit and self._program:
            originals = {file: self._program.text_of(file) or "" for file in choice.edit}
            card = self._run(choice.edit).trial.card if judged else None
            edit = ShownEdit(originals, choice.edit, card, choice.side)
        if form == "html":
            return export.html_of(subjects, index, edit)
        return export.svg_of((subjects[index], opened, revealed), edit)

    def _chosen(self, choice: GraphChoice) -> tuple[list[Subject], int]:
        if choice.side == "original":
            return self.originals, choice.panel
        before, after = self.compared(choice.edit, choice.panel)
        return (after, choice.after_panel) if choice.side == "after" else (before, choice.panel)

    def compared(self, edit: Texts, panel: int) -> tuple[list[Subject], list[Subject]]:
        """Return the subjects before and after an edit, paired at the original's `panel`."""
        run, original = self._run(edit), self.originals[panel]
        if run.diagnosis is None:
            raise GradblameError("The edited program made no graph.")
        if panel not in run.compared:
            tagged, after = compare(original, run.diagnosis, run.trial.card.recommended)
            before = [tagged if one is original else one for one in self.originals]
            run.compared[panel] = before, after
        return run.compared[panel]

    def _run(self, edit: Texts) -> _EditRun:
        return self._runs[frozenset(edit.items())]
