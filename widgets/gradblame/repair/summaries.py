"""Writes the summary and the notes of a search."""

from __future__ import annotations

from collections.abc import Sequence

from gradblame.kinds import spec_of
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.finding import Finding
from gradblame.model.fix import Candidate
from gradblame.repair.attempt import EditAttempt
from gradblame.repair.families.old_graphs.make_leaf import constrained_weight
from gradblame.repair.fault import Fault
from gradblame.repair.patterns.writes import write_at
from gradblame.source import Program
from gradblame.text import count
from gradblame.trial import Outcome

STARTING = "Running the program as it is…"
NOT_RUN_ON = "The program is slow, so the fix was not run beyond its trial."

# Why a candidate has not been tried.
WAITING = "it is waiting for its turn"
CANCELLED = "the search was cancelled"
OUT_OF_TIME = "the time limit was reached"
SLOW = "the program is slow, so the search ended once it had a fix"
SLOW_WITHOUT_FIX = "the program is slow, and only edits that are known to be wrong were left"
NO_TRIALS = "trials are turned off"


def summary(candidates: Sequence[Candidate], why_untried: str) -> str:
    tried = sum(one.tried for one in candidates)
    untried = len(candidates) - tried
    if why_untried == WAITING and not untried:
        return "Running the best fix on, to look for a later fault…"
    if why_untried == WAITING:
        return f"Tried {tried} of {_edits(tried + untried)}…"
    best = next((one for one in candidates if one.recommended), None)
    left = f" {_edits_were(untried)} not tried: {why_untried}." if untried else ""
    tally = f"{_edits_were(tried)} tried.{left}"
    if best and best.judgement.verdict == "verified":
        return f"Found a fix that keeps the gradients. {tally}"
    if best:
        return f"Found a fix. It changes the training, in the way that is expected. {tally}"
    if not candidates:
        return "No fix found: gradblame knows no edit for these lines. The diagnosis shows where."
    if not tried:
        return left.strip()
    for one in candidates:
        if one.judgement.failure and one.judgement.failure.in_unedited:
            return f"No fix could be checked. {one.judgement.reason}"
    reasons = {one.judgement.reason for one in candidates if one.judgement.verdict == "unchecked"}
    if len(reasons) == 1 and all(one.judgement.verdict == "unchecked" for one in candidates):
        return f"No edit could be checked. {reasons.pop()}"
    if changing := sum(one.judgement.verdict == "changed" for one in candidates):
        remove = "1 edit removes" if changing == 1 else f"{changing} edits each remove"
        return (
            f"No fix found that can be recommended. {remove} the fault, "
            f"but the training changes in a way that you must check. {tally}"
        )
    return f"No fix found. {tally}"


def advice(finding: Finding) -> list[str]:
    """Say what to do where a fix needs a decision about the model, which no edit should make."""
    spec = spec_of(finding.kind)
    return list(filter(None, [spec.repairing.advice.get(finding.cause)]))


def without_finding(diagnosis: Diagnosis | None) -> str:
    if diagnosis and diagnosis.warnings:
        return "There is no edit for this warning. Follow its advice if this is not what you meant."
    return "The program has no finding, so there is nothing to fix."


def ended_early(control: Outcome, why_stopped: str) -> str:
    """Return why a run that has no finding, and did not reach its end, proves nothing."""
    if why_stopped:
        where = f" It was at {line}." if (line := control.stopped and control.stopped.line) else ""
        return f"The program had not shown a fault yet when {why_stopped}.{where}"
    return (
        control.problem or control.doubt or "The program was stopped before it had shown a fault."
    )


def other_meaning(ranked: Sequence[EditAttempt]) -> list[str]:
    """Say how a `changed` edit differs from the best one, where that is `verified`."""
    working = [one for one in ranked if not one.is_known_wrong]
    if not working or working[0].verdict != "verified":
        return []
    return [
        f'The best edit keeps what the code computed. "{one.proposal.title}" may be what you '
        f"meant instead: {one.proposal.difference}"
        for one in working
        if one.verdict == "changed" and one.proposal.difference
    ][:1]


def later_fault(finding: Finding) -> str:
    place = f" at {finding.blame}" if finding.blame else ""
    return f"It removes this fault, but later the program meets another: `{finding.kind}`{place}."


def on_running_on(outcome: Outcome, seconds: float) -> list[str]:
    """Say what became of the fixed program beyond its trial, if it did not simply end."""
    if outcome.raised:
        return [
            f"Later on, the fixed program {outcome.raised.summary}. "
            "gradblame has no finding for that."
        ]
    if outcome.stopped:
        return [f"The fixed program was run for up to {seconds:.0f} s, and not to its end."]
    return []


def _edits(number: int) -> str:
    return count(number, "edit")


def _edits_were(number: int) -> str:
    return f"{_edits(number)} {'was' if number == 1 else 'were'}"


def notes(program: Program, diagnosis: Diagnosis) -> tuple[str, ...]:
    """Say why few edits are possible, where the guilty line cannot or should not be edited."""
    fault = Fault(program, diagnosis, {})
    site = fault.finding.blame
    if constrained_weight(fault):
        return (
            "This weight is a function of a parameter, such as its `exp`. Keep the parameter "
            "itself in the module, and compute the function in each forward pass.",
        )
    if site is None:
        return ("The guilty line is unknown, so few edits could be derived.",)
    if fault.blame.node is None:
        return (f"{site.file} cannot be edited: it is not a Python file of yours.",)
    hidden = write_at(fault.code, fault.blame.node) is None and not fault.is_update
    if fault.blames("overwrite", "refused-write") and site.inside and hidden:
        call = fault.code.quote(fault.blame.node)
        return (
            f"The write happens inside {site.inside}, in an installed package, which is never "
            f"edited. Your own line {site} can shield the tensor only if it passes it to {call}.",
        )
    return ()
