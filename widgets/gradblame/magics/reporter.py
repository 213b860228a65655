"""Shows a diagnosis under a cell, in the words of a notebook and with what a trial needs."""

from __future__ import annotations

from collections.abc import Sequence

from IPython.display import display
from msgspec import structs

from gradblame.api import Report
from gradblame.api.cell import ReportedCell
from gradblame.kinds.naming import RERUN_WATCHED, WATCH_DEEPLY
from gradblame.magics.arguments import MagicOptions
from gradblame.magics.history import CellRun, KernelHistory
from gradblame.magics.kernel_faults import KernelFaults
from gradblame.magics.live import LiveKernel
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding


def with_notes(diagnosis: Diagnosis, *notes: str) -> Diagnosis:
    return structs.replace(diagnosis, notes=(*diagnosis.notes, *notes))


class Reporter:
    """Keeps the latest diagnosis of a watched cell, for a `%gradblame` that follows."""

    def __init__(self, history: KernelHistory, live: LiveKernel) -> None:
        self._history, self._live = history, live
        self._watched: tuple[CellRun, Diagnosis, Report] | None = None
        self._worst_harm: dict[str, int] = {}
        """For each dict of `--edits`: 2 if it has been offered for a finding, 1 for a warning."""

    def next_step(self, run: CellRun) -> str:
        """Return the next way to find an unknown line, after those that were taken."""
        if not any(one.defies_replay for one in self._history.runs_of(run)):
            return "`%gradblame` finds it."
        if "%%gradblame" not in run.magics:
            return "To watch the cell in this kernel, put `%%gradblame` on its first line."
        return "To watch the earlier cells too, run `%gradblame on` and rerun them." * (
            not run.was_on
        )

    def watched(self, run: CellRun) -> Diagnosis | None:
        """Return what a watch has found in that cell, unless a file of it has changed since."""
        if not self._watched or self._watched[0] is not run:
            return None
        diagnosis, program = self._watched[1], self._history.all_of([])
        texts = ((program.text_of(one.file), one.text) for one in diagnosis.sources)
        return diagnosis if all(now in (None, then) for now, then in texts) else None

    def show_watched(self, diagnosis: Diagnosis, run: CellRun, options: MagicOptions) -> Report:
        report = self.show(diagnosis, run, options)
        self._watched = run, diagnosis, report
        return report

    def show_again(self, diagnosis: Diagnosis, run: CellRun, options: MagicOptions) -> None:
        if self._watched and self._watched[1] is diagnosis and options == MagicOptions():
            display(self._watched[2])
        else:
            self.show(diagnosis, run, options)

    def show(
        self,
        diagnosis: Diagnosis,
        run: CellRun | None,
        options: MagicOptions,
        replayed: ReportedCell | None = None,
        hint: str | None = None,
    ) -> Report:
        """`replayed` is the cell whose replay has made the diagnosis."""
        cell = None
        if run:
            cell = replayed or self.cell_of(run, diagnosis.findings, options)
            hint = self.next_step(run) if hint is None else hint
            diagnosis = self.explained(diagnosis, run, cell, hint, replayed is not None)
            diagnosis = with_notes(diagnosis, *self._offer(cell, diagnosis, options))
        display(report := Report(diagnosis, cell))
        return report

    def _offer(self, cell: ReportedCell, diagnosis: Diagnosis, options: MagicOptions) -> list[str]:
        harm = 2 if diagnosis.findings or diagnosis.own_fault else int(bool(diagnosis.warnings))
        key = repr(options.edits)
        worst = self._worst_harm[key] = max(harm, self._worst_harm.get(key, 0))
        return cell.offer(options.edits, is_healthy=not harm, is_better=harm < worst)

    def explained(
        self,
        diagnosis: Diagnosis,
        run: CellRun,
        cell: ReportedCell,
        hint: str,
        is_replayed: bool = False,
    ) -> Diagnosis:
        """Return it with a kernel's own fault said as such, and `hint` at each unknown line."""
        findings = [_with_hint(finding, hint) for finding in diagnosis.findings]
        cell.remedy = None
        if findings:
            faults = KernelFaults(run, cell, self._history, self._live)
            if explained := faults.explain(findings[0], is_replayed):
                findings[0], remedy = explained
                cell.findings = tuple(findings)
                cell.take(remedy)
        return structs.replace(diagnosis, findings=tuple(findings))

    def cell_of(
        self,
        run: CellRun,
        findings: tuple[Finding, ...],
        options: MagicOptions,
        first: CellRun | None = None,
        after: Sequence[CellRun] = (),
    ) -> ReportedCell:
        program = self._history.program_of(run, findings, first, after)
        program = structs.replace(program, values=options.values)
        return ReportedCell(program, options.limits, self._live.state, findings)


def _with_hint(finding: Finding, hint: str) -> Finding:
    """The kinds advise each way to watch a program. In a notebook, one of them is next."""
    notes = (one.replace(RERUN_WATCHED, hint).replace(WATCH_DEEPLY, hint) for one in finding.notes)
    return structs.replace(finding, notes=tuple(filter(None, map(str.strip, notes))))
