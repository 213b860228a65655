"""Turns the reference and an edit's run into one of five verdicts.

The rules are numbered as in the table "The rules, in order" of docs/verdicts.md. The first rule
that applies gives the verdict.
"""

from __future__ import annotations

from msgspec import structs

from gradblame.model.judgement import Judgement
from gradblame.trial.judging import phrases
from gradblame.trial.judging.case import Case
from gradblame.trial.judging.expectation import Expectation
from gradblame.trial.judging.gradient_rules import Rules
from gradblame.trial.outcome import Outcome, Raised


def decide(case: Case, expectation: Expectation) -> Judgement:
    """Return the verdict on an edit's run, with the comparisons behind it."""
    edit = case.edit
    if edit.stopped:  # rule 1
        return unchecked(edit, "The edited program")
    if edit.raised:  # rule 2
        inherited = _inherited_error(case, edit.raised)
        return inherited or Judgement("failing", _failure(case, edit.raised))
    judgement = Rules(case, expectation).judgement()
    if judgement.verdict in ("verified", "changed"):
        missed = phrases.missed_write(edit.trace.later_reads, case.after)
        judgement = structs.replace(judgement, reason=f"{judgement.reason} {missed}".strip())
    return case.coverage.limited(judgement, case.evidence)  # rule 13


def when_compiled(judgement: Judgement, compiled: Outcome) -> Judgement:
    """Return the verdict on an edit that passes uncompiled, now that it has run compiled too."""
    if compiled.stopped:
        return unchecked(compiled, "With `torch.compile`, the edited program")
    if error := compiled.raised:
        reason = (
            f"With `torch.compile`, the edited program {error.summary}. "
            "It raises no error when it runs uncompiled."
        )
        return Judgement("failing", reason, error=error.traceback, failure=error.failure)
    note = "The gradients were compared uncompiled. The edit also ran with `torch.compile`."
    return structs.replace(judgement, notes=(*judgement.notes, note))


def unchecked(stopped: Outcome, subject: str) -> Judgement:
    """Return the verdict where a run was stopped. `subject` names that run."""
    assert stopped.stopped
    reason = stopped.stopped.sentences(subject)
    return Judgement("unchecked", reason, notes=stopped.notes, needs=stopped.needs)


def _inherited_error(case: Case, error: Raised) -> Judgement | None:
    """Return the verdict where the edit only uncovers an error that the fault had hidden."""
    if case.edit.findings or error.is_autograd_error or case.policy.may_lack_reference:
        return None
    if not (case.policy.raised and error.is_like(case.reference.outcome.raised)):
        return None
    reason = (
        f"Past the fault, the edited program {error.summary}. "
        "So does the unedited program with PyTorch's checks off. Mend that error first."
    )
    return Judgement("failing", reason, failure=structs.replace(error.failure, in_unedited=True))


def _failure(case: Case, error: Raised) -> str:
    findings, earlier = case.edit.findings, case.policy.findings
    if not error.is_autograd_error:
        return f"The edited program {error.summary}."
    if not (findings and findings[0].error):
        return f"It still fails: the edited program {error.summary}."
    if earlier and earlier[0].kind == findings[0].kind:
        return f"PyTorch still raises its error: {phrases.fault(findings[0])}."
    now = "another error" if case.policy.raised else "an error"
    message = phrases.opening(findings[0].error)
    return f'PyTorch now raises {now}, "{message}": {phrases.fault(findings[0])}.'
