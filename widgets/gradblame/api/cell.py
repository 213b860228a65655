"""Runs trials of the notebook cell that a report is about."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING

from msgspec import structs

from gradblame.api.limits import magic_advice, method_advice
from gradblame.api.status_line import StatusLine, interrupted
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import GradblameError
from gradblame.model.finding import Finding
from gradblame.model.judgement import Judgement, Verdict
from gradblame.source import Program
from gradblame.source.cells import split_magics
from gradblame.source.module_edits import Change, cells_using
from gradblame.source.program import CellEffect
from gradblame.source.rerun_steps import Advice, CellGraph, KernelState, Remedy
from gradblame.text import listed
from gradblame.view.printed.ink import paragraph
from gradblame.view.printed.verdicts import judgement_text

if TYPE_CHECKING:
    from gradblame.trial import Judge, Limits, Outcome

Edit = str | Mapping[str, str]

_FIXED = (
    "No fault is found in this cell now, so the edits for its faulty code are not offered. To try "
    "them, press Restore the cell or undo your change, and run the cell again."
)


class _MisfitEdit(GradblameError):
    """The text that an edit replaces is not in the code exactly once."""


class CellVerdict:
    """Holds the verdict that `Report.judge` returns, and displays it as plain text."""

    def __init__(self, judgement: Judgement) -> None:
        self.verdict: Verdict = judgement.verdict
        self.reason = judgement.reason
        self.comparisons = judgement.comparisons
        self.differences, self.is_expected = judgement.differences, judgement.is_expected
        self._text = judgement_text(judgement)

    def __repr__(self) -> str:
        return self._text


class ReplayUnchecked(GradblameError):
    """A replay has not shown the fault, and has not shown that there is none."""

    def __init__(self, *sentences: str, outcome: Outcome | None = None) -> None:
        super().__init__(" ".join(["unchecked:", *filter(None, sentences)]))
        self.was_interrupted = outcome is None
        self.raised_too = bool(outcome and outcome.raised)
        self.may_show_live = bool(outcome and not (outcome.stopped or outcome.needs))


@dataclass
class ReportedCell:
    """A cell that has run in the kernel, with all that a trial of it needs."""

    program: Program
    """The cells to replay. This one is the last."""
    limits: Limits
    kernel_state: Callable[[Program], KernelState]
    findings: tuple[Finding, ...] = ()
    """Of the live run. A replay that does not meet them proves nothing."""
    remedy: Remedy | None = None
    effects: tuple[CellEffect, ...] = ()
    """What each cell has done in `rerun`."""
    offers: dict[str, str] = field(default_factory=dict)
    """For the widget: a label, and the cell's whole new text."""
    _judges: dict[Limits, Judge] = field(default_factory=dict)

    @property
    def file(self) -> str:
        return self.program.cells[-1].file

    def judge_with(self, limits: Limits) -> Judge:
        """Return the judge for those limits. It keeps its runs of the unedited cells."""
        from gradblame.trial import Judge

        if limits not in self._judges:
            self._judges[limits] = Judge(self.program, limits, expected=self.findings)
        return self._judges[limits]

    def take(self, remedy: Remedy) -> None:
        self.remedy = remedy
        self._plan(repeats=remedy.repeats)

    def like(self, other: ReportedCell) -> ReportedCell:
        """Replay as much of the earlier training as the other cell has needed."""
        if plan := other.judge_with(other.limits).before.replay:
            self._plan(backward_calls=plan.backward_calls)
        return self

    def rerun(self, raised: bool, so_far: str, magic: str) -> Diagnosis:
        """Watch the cells in a trial, which leaves the kernel's variables alone.

        `raised` says whether the cell raised in the kernel. A replay is then never called healthy.
        `so_far` is shown meanwhile, and `magic` is what the user has run.
        """
        from gradblame.trial.judging.replay_search import meets_fault

        self._plan(is_survey=not (raised or self.findings))
        outcome = self._control(so_far)
        notes, needs = outcome.replay.notes, magic_advice(outcome.needs, magic)
        if outcome.diagnosis is None or outcome.stopped:
            raise ReplayUnchecked(outcome.problem, needs, outcome=outcome)
        if outcome.raised and not outcome.findings:
            raise ReplayUnchecked(f"The replay {outcome.raised.summary}.", *notes, outcome=outcome)
        if outcome.doubt and not outcome.findings:
            raise ReplayUnchecked(outcome.doubt, needs, outcome=outcome)
        if not meets_fault(self.program, outcome, self.findings) or (
            raised and not outcome.findings
        ):
            raise ReplayUnchecked(
                f"What went wrong in {self.file} does not recur in a fresh, seeded run. It may "
                "depend on chance, or on a file that has changed since.",
                *notes,
                outcome=outcome,
            )
        self.findings, self.effects = outcome.findings, outcome.replay.effects
        diagnosis = outcome.diagnosis
        earlier = " and the cells before it" if self.program.earlier else ""
        fresh = f"This is a fresh run of {self.file}{earlier}, not the kernel's live weights."
        whole = [f"`{magic} --whole` runs all of them."] * (
            diagnosis.ended_early and not self.findings
        )
        return structs.replace(diagnosis, notes=(*diagnosis.notes, *whole, fresh, *notes))

    def cells_that_train(self) -> list[str]:
        """Return the earlier cells that make a backward call."""
        return [one.cell for one in self._control("").replay.effects if one.trains]

    def _control(self, so_far: str) -> Outcome:
        with self._status_line(self.limits, so_far) as status:
            try:
                return self.judge_with(self.limits).control(on_progress=status)
            except KeyboardInterrupt:
                raise ReplayUnchecked(interrupted(status.running_line).reason) from None

    def _plan(self, **changes: object) -> None:
        """Change the plan of the replay, also for a judge that has already lengthened it."""

        def changed(program: Program) -> Program:
            plan = program.replay and structs.replace(program.replay, **changes)
            return structs.replace(program, replay=plan)

        self.program = changed(self.program)
        for judge in self._judges.values():
            judge.before = changed(judge.before)

    def judge(self, edit: Edit, limits: Limits) -> CellVerdict:
        after = self._edited(edit, self._editable_files())
        with self._status_line(limits) as status:
            try:
                judgement = self.judge_with(limits).judge(after, on_progress=status)
            except KeyboardInterrupt:
                judgement = interrupted(status.running_line)
        left = judgement.diagnosis.findings if judgement.diagnosis else ()
        if judgement.verdict == "failing" and left and _titles(left) == _titles(self.findings):
            judgement = structs.replace(judgement, diagnosis=None, error="")  # it stands above
        if advice := method_advice(judgement.needs, "judge"):
            judgement = structs.replace(judgement, notes=(advice, *judgement.notes))
        return CellVerdict(judgement)

    def advice(
        self,
        cells: Mapping[str, str],
        modules: Mapping[str, Change],
        limits: Limits,
        notebook: Sequence[str] | None,
    ) -> Advice:
        """Return what to do once an edit that was judged with these limits is in place.

        `notebook` has the present texts of its cells, where the front end tells them.
        """
        judge = self.judge_with(limits)
        effects, program = judge.control().replay.effects, judge.before
        live = self.kernel_state(program)
        if notebook is not None:
            texts = {text.strip() for text in (*notebook, *map(program.text_of, cells)) if text}
            gone = (
                file for file, now in live.latest.items() if now and now.text.strip() not in texts
            )
            live = replace(live, latest={**live.latest, **dict.fromkeys(gone)})
        graph = CellGraph(program, effects, live, cells)
        loaded = {
            file: name for file in modules if (name := live.modules.get(program.path_of(file)))
        }
        if unread := [file for file, name in loaded.items() if name not in live.reloaded]:
            return graph.advice_with_restart(unread)
        scripts = [PurePath(file).stem for file in modules if file not in loaded]
        stale = {cell.file for cell in program.cells if any(one in cell.text for one in scripts)}
        changes = [modules[file] for file in loaded]
        return graph.advice(stale | cells_using(program, changes, live.modules.values()))

    def offer(self, edits: Mapping[str, Edit], is_healthy: bool, is_better: bool) -> list[str]:
        """Offer the edits in the widget. Returns a note on those that are left out.

        Once the fault is fixed, a wrong edit would do no harm and be verified. So none is offered
        if the cell `is_better` than when they were last offered, or is healthy and has changed.
        """
        notes, stale = [], []
        for label, edit in edits.items():
            try:
                self.offers[str(label)] = self._edited(edit, [self.file]).cells[-1].text
            except _MisfitEdit:
                stale.append(f'"{label}"')
            except GradblameError as error:
                notes.append(f'"{label}" is not offered: {error}')
        if edits and (is_better or (is_healthy and (stale or any(map(self._has, edits.values()))))):
            self.offers.clear()
            return [_FIXED]
        if stale:
            why = f"the code to change is not in {self.file}, or is there more than once"
            notes.append(f"Not offered, because {why}: {listed(stale)}.")
        return notes

    def _has(self, edit: Edit) -> bool:
        """Whether the cell already holds the edit, although the edit still fits."""
        body = split_magics(self.program.cells[-1].text)[1]
        if isinstance(edit, str):
            return split_magics(edit)[1].strip() == body.strip()
        pairs = edit.items() if isinstance(edit, Mapping) else ()
        return any(str(old) in str(new) and str(new) in body for old, new in pairs)

    def _status_line(self, limits: Limits, heading: str = "") -> StatusLine:
        """Warn if trials cannot protect the user's files, and return a line for their progress."""
        from gradblame.trial import isolation_notice

        _warn_once(isolation_notice(limits))
        return StatusLine(heading)

    def _editable_files(self) -> list[str]:
        """Return this cell, and then the cells and files that its findings point to."""
        sites = [finding.blame for finding in self.findings if finding.blame]
        sites += [label.site for finding in self.findings for label in finding.labels]
        return [self.file, *(one.file for site in sites for one in (site, *site.callers))]

    def _edited(self, edit: Edit, files: Sequence[str]) -> Program:
        """Return the program with each old text replaced in the first of the files that has it.

        A `%%gradblame` line is no part of any edit.
        """
        program = self.program
        if isinstance(edit, str):
            magic = split_magics(program.cells[-1].text)[0]
            return program.with_text(self.file, magic + split_magics(edit)[1])
        if not isinstance(edit, Mapping) or not edit:
            raise GradblameError('An edit is {"old text": "new text"}, or the whole new cell.')
        for old, new in edit.items():
            if not (isinstance(old, str) and isinstance(new, str)):
                raise GradblameError(f"An edit maps text to text, not {old!r} to {new!r}.")
            texts = ((file, *split_magics(program.text_of(file) or "")) for file in files)
            if (found := next((one for one in texts if old in one[2]), None)) is None:
                raise _MisfitEdit(f"{old!r} is not in {self.file}.")
            file, magic, body = found
            if (count := body.count(old)) > 1:
                raise _MisfitEdit(f"{old!r} is in {file} {count} times. Quote more of it.")
            program = program.with_text(file, magic + body.replace(old, new))
        return program


@functools.cache
def _warn_once(notice: str) -> None:
    if notice:
        print(paragraph(notice, 0), file=sys.stderr)


def _titles(findings: tuple[Finding, ...]) -> list[tuple[str, str, str]]:
    return [(finding.kind, finding.cause, finding.title) for finding in findings]
