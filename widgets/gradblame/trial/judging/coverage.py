"""Says how much of an edit a comparison has covered, and weakens a verdict that claims more."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec import structs

from gradblame.model.judgement import Judgement, Need
from gradblame.text import count, listed
from gradblame.trial.judging import phrases
from gradblame.trial.judging.edited_lines import EditedLines
from gradblame.trial.judging.evidence import Evidence
from gradblame.trial.judging.later_effects import acting_later, reader_of_lost_name
from gradblame.trial.judging.reference import Reference
from gradblame.trial.judging.stop_rule import covers
from gradblame.trial.line_sets import Statement
from gradblame.trial.outcome import Enough, Finished, Outcome


@dataclass(frozen=True)
class Coverage:
    """For an edit whose run has ended, or has been paused for good."""

    reference: Reference
    edit: Outcome
    lines: EditedLines
    changes_links: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether both programs ran to their ends, where the unedited one can."""
        is_reference_whole = not self.reference.exists or self.reference.trace.finished
        return self.edit.trace.finished and is_reference_whole

    @property
    def edits_the_fault(self) -> bool:
        return any(one.at_fault for one in self.lines.old)

    def limited(self, judgement: Judgement, evidence: Evidence) -> Judgement:
        """Return the judgement with what it leaves open. That may make it `unchecked`."""
        is_whole = self.is_whole and isinstance(self.edit.ending, Finished)
        judgement = structs.replace(judgement, is_whole=is_whole)
        if judgement.verdict in ("verified", "changed"):
            judgement = self._with_gaps(judgement, evidence)
        if self.is_whole or not (judgement.comparisons and evidence.calls) or self.edit.findings:
            return judgement
        needs = judgement.needs or (self._needs if judgement.verdict == "unchecked" else "")
        reason = f"{self._extent()} {judgement.reason}"
        return structs.replace(judgement, reason=reason, needs=needs)

    @property
    def _needs(self) -> Need:
        endings = self.reference.outcome.ending, self.edit.ending
        return "whole" if any(isinstance(one, Enough) for one in endings) else self.edit.needs

    def _with_gaps(self, judgement: Judgement, evidence: Evidence) -> Judgement:
        not_run, doubt = self._not_run()
        if judgement.verdict == "changed":
            if not doubt:
                is_sure = judgement.is_expected and not self._changed_data()
                return structs.replace(judgement, is_expected=is_sure)
            reason, sites = f"{judgement.reason} {doubt}", tuple(one.site for one in not_run)
            is_expected = judgement.is_expected and self.is_whole
            return structs.replace(judgement, reason=reason, not_run=sites, is_expected=is_expected)
        if not (doubt := doubt or self._acts_later()):
            return judgement
        shown = f"In what did run, {phrases.agreement(evidence.results)} match the reference."
        return structs.replace(
            judgement,
            verdict="unchecked",
            reason=f"{doubt} {shown}",
            needs=self._needs,
            not_run=tuple(one.site for one in not_run),
        )

    def _not_run(self) -> tuple[tuple[Statement, ...], str]:
        """Return the edited lines that have not run as a verdict needs it, with a sentence."""
        reference = self.reference.outcome
        # A reference that raises cannot reach a line, but the edit shows what replaces it.
        old = tuple(one for one in self.lines.old if not (reference.error and one.replaced))
        sides = [(self.edit, self.lines.new), *([(reference, old)] * self.reference.exists)]
        for run, statements in sides:
            if pending := run.trace.lines.pending(statements):
                never = tuple(one for one in pending if not run.trace.lines.runs_of(one))
                code = self._naming(never or pending)
                if not isinstance(run.ending, Enough):
                    return (
                        never or pending,
                        f"{code} is not checked: the program ended without running it.",
                    )
                again = " has not run" if never else ", which is in a loop, has not run again"
                return never or pending, f"{code}{again} by then."
        return (), ""

    def _acts_later(self) -> str:
        """Return a sentence on what could act on the part that was not compared, if anything."""
        if self.is_whole and self.edit.needs != "network":  # after a refusal, code may be skipped
            return ""
        before, after = self.reference.trace, self.edit.trace
        when = "on code that did not run without the network" if self.is_whole else "later"
        if data := self._changed_data():
            return f"The edit changes {data}, which could act {when}."
        if reader := reader_of_lost_name(self.lines, after.lines):
            return f"The edit changes what {reader.site} reads, and that line has not run."
        late = () if after.finished or covers(before, after, self.lines.new) else self.lines.new
        if suspect := acting_later(self.lines, before.lines, after.lines) or next(iter(late), None):
            return f"{self._naming((suspect,))} could act {when}."
        return ""

    def _changed_data(self) -> str:
        if self.is_whole and self.edit.needs != "network":
            return ""
        files = self.reference.trace.lines.changed_data | self.edit.trace.lines.changed_data
        return phrases.names(sorted(files)) or ("a symbolic link" if self.changes_links else "")

    def _naming(self, statements: tuple[Statement, ...]) -> str:
        places = listed((str(one.site) for one in statements), 3)
        is_new = any(one.statement is statements[0] for one in self.lines.added)
        return (
            f"The edit at {places}" if is_new else f"The code that the edit removes from {places}"
        )

    def _extent(self) -> str:
        trace = self.reference.trace
        steps = max((len(history.applied) for history in trace.histories), default=0)
        number, unit = (steps, "step") if steps else (len(trace.passes), "backward call")
        if number == 1:
            return f"Only the first {unit} was compared."
        return f"Only the first {count(number, unit)} were compared."
