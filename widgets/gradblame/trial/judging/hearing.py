"""Gathers the evidence on one edit. Each further run is made only if the verdict depends on it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from msgspec import msgpack, structs

from gradblame.model.finding import Finding
from gradblame.model.judgement import Judgement
from gradblame.source import Program
from gradblame.trial.compare.tolerance import Spread, finite_part
from gradblame.trial.job import Holds, RunPlan
from gradblame.trial.judging.case import Case
from gradblame.trial.judging.coverage import Coverage
from gradblame.trial.judging.edited_lines import EditedLines, edited_lines, new_ignores
from gradblame.trial.judging.evidence import Evidence
from gradblame.trial.judging.expectation import Expectation
from gradblame.trial.judging.lockstep import run_again, run_from_same_weights, run_together
from gradblame.trial.judging.policy import Policy
from gradblame.trial.judging.reference import OpenRun, Reference
from gradblame.trial.judging.stop_rule import GLANCE, StopRule, has_spent, round_after
from gradblame.trial.judging.verdict import decide, unchecked, when_compiled
from gradblame.trial.judging.withholding import weakened
from gradblame.trial.outcome import Outcome
from gradblame.trial.process.run import Conditions, Run
from gradblame.trial.trace import GradientTrace

_EDITS_PAUSE = 10.0
"""The least wait for an edit. It is short, since the unedited program has shown what is usual."""


class Hearing:
    """The runs behind one verdict, apart from the control and the start of the reference."""

    def __init__(
        self,
        before: Program,
        after: Program,
        control: Outcome,
        conditions: Conditions,
        open_unedited: OpenRun,
        watched: dict[bytes, tuple[Finding, ...]],
    ) -> None:
        """`watched` keeps what a watch of the reference found, for later edits."""
        self._watched = watched
        self._after, self._control, self._conditions = after, control, conditions
        self._open_unedited, self._policy = open_unedited, Policy(control)
        sites = [label.site for finding in control.findings for label in finding.labels]
        estimators = [site for finding in control.findings for site in finding.estimators]
        self._lines = (
            EditedLines() if before.is_exercise else edited_lines(before, after, sites, estimators)
        )
        self.rule = StopRule(self._lines.old, self._lines.new, conditions.limits.whole)
        self._plan = RunPlan(
            "edit",
            self._policy.fault,
            new_ignores=new_ignores(before, after),
            looks_for_nans=self._policy.turns_non_finite,
            drawn_iteration=self._policy.iteration,
        )
        self._changes_links = before.links != after.links

    def verdict(self, reference: Reference) -> Judgement:
        edit = self._run_edit(reference)
        if edit.stopped and edit.stopped.reason == "full device" and reference.run.is_live:
            reference.run.release()  # the two may fit one after the other
            edit = self._run_edit(reference)
        coverage = Coverage(reference, edit, self._lines, self._changes_links)
        evidence = Evidence(reference.trace, edit.trace, finite_part(reference.trace))
        case = Case(self._policy, reference, edit, self._after, coverage, evidence)
        try:
            case = self._examined(case)
            held, hidden = partial(self._held, case), partial(self._hidden_findings, reference)
            expectation = Expectation(self._policy, self._lines, case.evidence, held, hidden)
            judgement = weakened(decide(case, expectation), reference, edit)
        except _Unfinished as stop:
            return unchecked(stop.args[0], "In a second run, the program")
        if judgement.verdict in ("verified", "changed") and edit.trace.compiles:
            judgement = when_compiled(judgement, self._run_compiled(edit))
        error, failure = judgement.error or edit.error, judgement.failure or edit.failure
        return structs.replace(judgement, error=error, diagnosis=edit.diagnosis, failure=failure)

    def _run_edit(self, reference: Reference) -> Outcome:
        plan = structs.replace(self._plan, later_reads=tuple(reference.trace.later_reads))
        seconds = self._control.seconds + reference.outcome.seconds
        conditions = self._conditions.with_patience(_EDITS_PAUSE, seconds)
        guide = reference.run if reference.exists or reference.wrong_no_grad else None
        with Run(self._after, plan, conditions) as run:
            run_together(guide, run, self.rule)
            reference.outcome = reference.run.outcome()
            return run.outcome()

    def _examined(self, case: Case) -> Case:
        """Return the case with what further runs show about its differences."""
        reference, evidence, policy = case.reference, case.evidence, self._policy
        if case.edit.failure or case.edit.findings or not reference.exists:
            return case
        if evidence.lost_learning(policy.holders) and not evidence.was_rounded:
            return case
        if evidence.lost_write():
            without = reference.without_writes(evidence.first_write + 1)
            case = replace(case, has_dropped_write=evidence.has_loss_of(without))
        if not (evidence.differs or evidence.lost_write()) or policy.turns_non_finite:
            return case
        if evidence.differences and not evidence.differences[0].new:
            evidence = Evidence(reference.trace, case.edit.trace, reference.spread())
        if evidence.differs and evidence.was_rounded and not evidence.is_structural:
            return self._with_repeat_checked(case, self._from_same_weights(case, evidence.spread))
        return self._with_repeat_checked(case, evidence)

    def _from_same_weights(self, case: Case, spread: Spread) -> Evidence:
        """See NOTE [Same weights]. The edit is not watched again: it had no finding."""
        reference = case.reference
        reference.run.release()
        ours = structs.replace(reference.plan, shares_weights=True, guilty_lines=())
        theirs = RunPlan("reference", self._policy.fault, shares_weights=True)
        with (
            self._open_unedited(ours, False) as first,
            Run(self._after, theirs, self._conditions) as second,
        ):
            run_from_same_weights(first, second, (reference.trace, case.edit.trace))
            outcomes = first.outcome(), second.outcome()
        for outcome in outcomes:
            if outcome.stopped:
                raise _Unfinished(outcome)
        return Evidence(outcomes[0].trace, outcomes[1].trace, spread, has_same_weights=True)

    def _held(self, case: Case) -> Evidence | None:
        """See NOTE [Held weights]."""
        reference, edit = case.reference, case.edit.trace
        reference.run.release()
        pairs = zip(reference.trace.passes, edit.passes, strict=False)
        reorders = any(ours.random_state != theirs.random_state for ours, theirs in pairs)
        holds: Holds = "draws" if reorders else "weights"
        plan = structs.replace(reference.plan, holds=holds, guilty_lines=())
        with self._open_unedited(plan, True) as run:
            run_again(run, reference.trace)
            first = run.outcome()
        plan = RunPlan("reference", self._policy.fault, holds=holds)
        # A loop that waits for the model to learn would never end.
        conditions = self._conditions.with_patience(_EDITS_PAUSE, case.edit.seconds)
        with Run(self._after, plan, conditions) as run:
            run_again(run, edit)
            second = run.outcome()
        if second.stopped and second.stopped.reason == "cancelled":
            raise _Unfinished(second)
        if first.stopped or second.stopped:
            return None
        spread = Spread() if self._policy.turns_non_finite else case.evidence.spread
        return Evidence(first.trace, second.trace, spread)

    def _hidden_findings(self, reference: Reference) -> tuple[Finding, ...]:
        plan = structs.replace(reference.plan, role="edit", guilty_lines=())
        if (key := msgpack.encode((plan, len(reference.trace.passes)))) not in self._watched:
            with self._open_unedited(plan, False) as run:
                run_again(run, reference.trace)
                self._watched[key] = tuple(run.outcome().findings)
        return self._watched[key]

    def _with_repeat_checked(self, case: Case, evidence: Evidence) -> Case:
        """A difference is the edit's only if a second run of the unedited program lacks it."""
        reference, case = case.reference, replace(case, evidence=evidence)
        if not (evidence.differs or evidence.lost_write()):
            return case
        calls = evidence.first_difference_at + 1
        if evidence.has_same_weights:
            return replace(case, repeats=_agree(reference.trace, evidence.reference, calls))
        is_random = evidence.draws_differently()
        if not is_random and _agree(reference.trace, reference.twin(), calls):
            return case
        second = reference.again(calls, afresh=is_random)
        if second.stopped:
            raise _Unfinished(second)
        return replace(case, repeats=_agree(reference.trace, second.trace, calls))

    def _run_compiled(self, uncompiled: Outcome) -> Outcome:
        """Run the edit with `torch.compile`, past the fault and past each edited line."""
        trace = uncompiled.trace
        calls = round_after(trace, trace.lines.latest(self._lines.new)) or len(trace.passes) + 1
        with Run(self._after, RunPlan("compiled", self._policy.fault), self._conditions) as run:
            while not run.is_over and (run.calls < calls or not has_spent(GLANCE, run.trace)):
                run.advance()
            return run.outcome()


class _Unfinished(Exception):
    """A further run was stopped. It holds that outcome."""


def _agree(first: GradientTrace, second: GradientTrace, calls: int) -> bool:
    """Whether a second run has made that many backward calls, or all, just as the first did."""
    if len(second.passes) < min(calls, len(first.passes)) or (
        calls > len(first.passes) and first.finished and not second.finished
    ):
        return False
    both = Evidence(second, first, Spread())
    return not both.differs or both.first_difference_at >= calls
