"""Rules 3 to 12 of a verdict, for an edit that ran without an error."""

from __future__ import annotations

from gradblame.kinds import spec_of
from gradblame.model.judgement import Difference, Judgement, Verdict
from gradblame.text import sentence
from gradblame.trial.compare.non_finite import recoveries, stopped_learning
from gradblame.trial.compare.tolerance import Spread
from gradblame.trial.judging import phrases
from gradblame.trial.judging.case import Case
from gradblame.trial.judging.evidence import Evidence
from gradblame.trial.judging.expectation import Expectation
from gradblame.trial.outcome import Finished
from gradblame.trial.trace import GradientTrace

_Ruling = tuple[Verdict, str]
"""A verdict and its reason."""


def _scaled_in_place(trace: GradientTrace) -> list[str]:
    """Return the leaves that got a refused write with a derivative of its own."""
    targets = (write.target for write in trace.refused_writes if write.has_slope)
    return [trace.histories[target].name for target in targets if target is not None]


class Rules:
    """Each rule returns None if it does not apply."""

    def __init__(self, case: Case, expectation: Expectation) -> None:
        self._expectation = expectation
        self._case, self._policy, self._evidence = case, case.policy, case.evidence
        self._reference, self._edit, self._fault = case.reference, case.edit, case.policy.fault or 0
        self._gone = "The error is gone" if case.policy.raised else "It runs"
        self._differences: tuple[Difference, ...] = ()
        self._is_expected = False

    def judgement(self) -> Judgement:
        verdict, reason = (
            self._finding_remains()  # rule 3
            or self._hides_the_fault()  # rule 3
            or self._equals_wrong_no_grad()  # rule 4
            or self._without_reference()  # rule 5
            or self._lost_something()  # rule 6
            or self._after_non_finite()  # rule 7
            or self._not_comparable()  # rule 8
            or self._still_missing()  # rule 9
            or self._hides_a_path()  # rule 10
            or self._differs()  # rule 11
            or self._matches()  # rule 12
        )
        shown = self._evidence
        if self._policy.turns_non_finite:
            shown = Evidence(self._reference.trace, self._edit.trace, Spread())
        results = shown.results if self._reference.exists else []
        return Judgement(
            verdict,
            reason,
            tuple(result.public() for result in results),
            self._notes(),
            differences=self._differences if verdict == "changed" else (),
            is_expected=self._is_expected and verdict == "changed",
        )

    def _notes(self) -> tuple[str, ...]:
        notes, trace = [], self._reference.trace
        if self._reference.exists and self._evidence.results:
            if self._evidence.has_same_weights:
                notes.append(
                    "The edit rounds differently, so it took the reference's weights after each "
                    "update. That keeps rounding from piling up."
                )
            if self._reference.plan.lift == "no_grad" and (scaled := _scaled_in_place(trace)):
                notes.append(
                    f"The write counts as a change of {phrases.names(scaled)} itself, so its "
                    "derivative is not in the gradient. If it should be, make it out of place."
                )
            if trace.checkpointed and any(history.kind == "buffer" for history in trace.histories):
                notes.append("Buffers were not compared, since a checkpoint updates them twice.")
        return (*notes, *self._notes_on_memory())

    def _notes_on_memory(self) -> tuple[str, ...]:
        """Say where a working edit keeps graphs alive, or builds some for nothing."""
        before, after, diagnosis = self._reference.trace, self._edit.trace, self._edit.diagnosis
        warnings = diagnosis.warnings if diagnosis and not diagnosis.findings else ()
        notes = (
            [f"The edited program has a warning: {phrases.faults(warnings)}."] if warnings else []
        )
        was_off = any(one.has_cause("no_grad") for one in self._policy.cuts)
        if was_off and before.finished and after.finished and after.spare > max(before.spare, 0):
            notes.append(
                "The edit also builds graphs that no backward call uses, which costs memory. If "
                "that is in an evaluation, put the evaluation under `torch.no_grad()`."
            )
        return tuple(notes)

    def _masked(self, why: str) -> _Ruling:
        if isinstance(ending := self._edit.ending, Finished) and ending.exited:
            return "masked", f"The edited program calls `exit()` at {ending.exited}, and {why}."
        return "masked", f"{self._gone}, but {why}."

    def _changed(self, reason: str, why: str, otherwise: str) -> _Ruling:
        """End a reason with why its change is expected, or else with another sentence."""
        self._is_expected = bool(why)
        ending = f"That is expected: {why}." if why else otherwise
        return "changed", f"{reason} {ending}".strip()

    def _damage(self) -> str:
        """Return a clause with the first difference, a gradient's if there is one."""
        is_comparable = self._reference.exists and self._covers_fault()
        differences = self._evidence.differences if is_comparable else []
        first = min(differences, key=lambda result: result.quantity != "gradient", default=None)
        return (self._evidence.lost_learning() or phrases.difference(first)) if first else ""

    def _finding_remains(self) -> _Ruling | None:
        findings, diagnosis = self._edit.findings, self._edit.diagnosis
        if not findings:
            why = self._policy.masked_by(diagnosis)
            return self._masked(why) if why else None
        faults = phrases.faults(findings)
        if findings[0].error:
            return "masked", f"The error is only caught, and still happens: {faults}."
        state, damage = "remains" if self._policy.findings else "has come in", self._damage()
        return "masked", (
            f"{self._gone}, but a fault that PyTorch does not report {state}: {faults}."
            f"{damage and ' ' + sentence(damage)}"
        )

    def _hides_the_fault(self) -> _Ruling | None:
        trace, fault = self._edit.trace, self._fault
        if trace.hidden_nan == "loss":
            return self._masked("the loss is still NaN, and is only replaced or skipped")
        if trace.hidden_nan == "gradient":
            return self._masked(
                "backward still computes a NaN or an infinity. It is only replaced or skipped "
                "afterwards, so the true gradient of that step is lost"
            )
        asks_in_vain = any(call.is_empty for call in trace.passes[fault : fault + 1])
        if asks_in_vain and not self._reference.exists:
            return self._masked(
                "`autograd.grad` still finds no path to any of its inputs, "
                "so the gradient that it asks for is None or zero"
            )
        return None

    def _equals_wrong_no_grad(self) -> _Ruling | None:
        """See rule 5 of NOTE [Reference run]."""
        wrong = self._reference.wrong_no_grad
        if wrong is None or (self._reference.exists and self._evidence.is_match):
            return None
        if not Evidence(wrong, self._edit.trace, Spread()).is_match:
            return None
        damage = self._damage()
        return self._masked(
            "autograd no longer sees the write, so the gradient that should pass through it "
            f"is dropped{damage and ': ' + damage}"
        )

    def _without_reference(self) -> _Ruling | None:
        outcome, edit = self._reference.outcome, self._edit.trace
        if self._reference.exists:
            return None
        if outcome.stopped:
            return "unchecked", outcome.stopped.sentences("With PyTorch's checks off, the program")
        if "saved tensor hooks" in outcome.error:  # PyTorch's own message
            return "unchecked", (
                f"{self._gone}, but the gradient cannot be checked: `torch.func` does not allow "
                "the saved-tensor hooks with which the reference is computed."
            )
        if outcome.raised and not (self._policy.may_lack_reference or outcome.is_autograd_error):
            return "unchecked", (
                f"{self._gone}, but there is nothing to compare the edit with. Past the fault, "
                f"the unedited program {outcome.raised.summary}."
            )
        gained = Evidence(edit, edit, Spread())
        if not gained.is_match:
            return self._masked("the program no longer computes any gradient")
        if idle := gained.idle_leaves():
            return self._masked(f"no gradient reaches {phrases.names(idle)} in the optimizer")
        wrong = self._reference.wrong_no_grad
        if wrong and (lost := Evidence(wrong, edit, Spread()).lost_learning()):
            return self._masked(lost)
        if self._fault and self._reference.trace.trains:
            return self._before_the_fault()
        networks = (one.network for one in gained.results if one.quantity == "gradient")
        self._differences = (Difference("path", tuple(networks)),)
        why = self._expectation.without_reference()
        return self._changed(
            f"{self._gone}, and {phrases.gain(gained.results)}.",
            why and f"{why}. There is no gradient to compare with",
            "The unedited program has no gradient to compare with, and the edit may also change "
            "what is computed. Check that it is what you meant.",
        )

    def _before_the_fault(self) -> _Ruling:
        """For a reference that trains until its fault, and cannot get past it."""
        early = Evidence(self._reference.trace, self._edit.trace, Spread(self._fault))
        self._differences, before = (Difference("steps"),), "the two programs agree"
        if differing := [one for one in early.differences if one.first is not None]:
            self._differences, before = (early.difference(),), phrases.difference(differing[0])
        if self._policy.turns_non_finite:
            is_right = not (differing or early.setting)
            why = "the unedited program stops there" if is_right else ""
        else:
            may_differ = self._differences[0].type in self._policy.expected
            why = self._expectation.without_reference() if may_differ or not differing else ""
        return self._changed(
            f"{self._gone}. Before the fault, {before}.",
            why,
            "The unedited program stops there, so check that the later steps are what you meant.",
        )

    def _lost_something(self) -> _Ruling | None:
        if not (self._covers_fault() or self._policy.turns_non_finite):
            return None
        if lost := self._evidence.lost_learning(self._policy.holders):
            return self._masked(lost)
        if self._case.has_dropped_write and self._case.repeats:
            return self._masked(
                "the values that the refused line wrote no longer reach the loss, "
                f"which is {self._evidence.lost_write()}"
            )
        return None

    def _after_non_finite(self) -> _Ruling | None:
        evidence, edit = self._evidence, self._edit.trace
        found = recoveries(self._reference.trace, edit) if self._policy.turns_non_finite else []
        if not found:
            return self._after_skipped_nan()
        if stopped := stopped_learning(self._reference.trace, edit):
            return self._masked(f"{phrases.names(stopped)} can no longer learn")
        for each in found:
            gradient = f"the gradient of {phrases.names([each.network])}"
            if not each.is_finite:
                return self._masked(f"{gradient} is still NaN or infinite")
            if not each.learns:
                return self._masked(f"{gradient} is zero or unused from step {each.use + 1}")
        stays = (
            f"the gradient of {phrases.names(each.network for each in found)} stays finite, "
            f"where the unedited program's is NaN or infinite at step {found[0].use + 1}"
        )
        reason = f"The fault is gone: {stays}." if edit.finished else sentence(f"so far, {stays}")
        if not (evidence.setting or any(one.first is not None for one in evidence.differences)):
            if evidence.is_match:
                return self._changed(
                    reason,
                    self._expectation.of_a_later_nan(),
                    "Before that, the two programs agree. But the loss of that step was finite, "
                    "and is now another.",
                )
            return self._changed(
                reason,
                self._expectation.of_a_first_nan(),
                "No earlier step can be compared, so check the new gradient.",
            )
        self._differences, before = (difference := evidence.difference(),), self._first_clause()
        is_slower = difference.type == "update" or not self._case.coverage.edits_the_fault
        if difference.type == "update" and not any(c.is_divergence for c in self._policy.causes):
            return self._masked(
                f"{before}. That only changes how fast training gets to the NaN, "
                "and leaves the operation that makes it"
            )
        if is_slower and not edit.finished:
            return "unchecked", f"{reason} Before that, {before}. So the NaN may only come later."
        return "changed", f"{reason} Before that, {before}."

    def _after_skipped_nan(self) -> _Ruling | None:
        """For a NaN that reaches no update, since its step is skipped, and does other harm."""
        evidence = self._evidence
        if not (self._policy.turns_non_finite and evidence.differences and self._case.repeats):
            return None
        first, difference = evidence.differences[0], evidence.difference()
        is_added = difference.type == "steps" and first.first is not None
        if not (is_added or difference.type == "state") or evidence.changes_the_rule():
            return None
        if not (why := self._expectation.of_a_skipped_nan()):
            return None
        self._differences = (difference,)
        now = "the module's buffers stay finite"
        if is_added:
            now = f"{phrases.names([first.network])} gets an update that the NaN made it skip"
        return self._changed(f"The fault is gone, and {now}.", why, "")

    def _not_comparable(self) -> _Ruling | None:
        evidence = self._evidence
        if not self._covers_fault():
            return "unchecked", (
                "The unedited program's own gradient is NaN or infinite, "
                "so there is nothing to compare the edit with."
            )
        learning = [result for result in evidence.differences if result.quantity != "buffer"]
        if learning and not evidence.edit.finished and all(r.falls_short for r in learning):
            return "unchecked", (
                "The edit agrees as far as it was run, but it makes more than twice as many "
                "backward calls, and was stopped before it had caught up."
            )
        if not self._case.repeats:
            return "unchecked", (
                "The program does not repeat: two seeded runs of it, unedited, differ. Look for a "
                "seed taken from the clock, a thread, or data that changes between runs."
            )
        if evidence.may_be_rounding():
            return "unchecked", (
                f"{sentence(self._first_clause())} The edit also rounds differently, and rounding "
                "alone can cause such a difference, for example where a ReLU's input is near zero."
            )
        return None

    def _still_missing(self) -> _Ruling | None:
        """A right fix of some kinds must change the training, so an equal one is no fix."""
        policy, evidence = self._policy, self._evidence
        for cut in policy.cuts:
            if evidence.gives_no_gradient_to(cut.tensors):
                cut_off = phrases.names(cut.tensors)
                return self._masked(f"the gradient that was cut off still misses {cut_off}")
        if policy.cuts and not evidence.differences:
            if not policy.may_skip_cuts or not evidence.results:
                return self._masked(
                    "it computes just what the broken program did: "
                    "the gradient that was cut off is still missing"
                )
            if evidence.differs:
                return None
            self._differences = (Difference("steps"),)
            is_constant = any(cause.is_skippable for cause in policy.causes)
            return self._changed(
                f"{self._gone}, and the other steps are as before.",
                "the loss of that step is a constant, which has no gradient" * is_constant,
                "The loss that had no graph still gives no gradient, so check that it is meant "
                "to be a constant.",
            )
        if policy.untrained:
            tensors = [name for finding in policy.untrained for name in finding.tensors]
            some_are_new = any(result.new for result in evidence.of("update"))
            left = evidence.not_updated(tensors) if some_are_new else tensors
            if left or not some_are_new:
                return self._masked(
                    f"nothing updates {phrases.names(left) or 'the parameter'} yet. "
                    "That is right only for a parameter that is not meant to learn"
                )
        if policy.raised and evidence.is_match and evidence.cuts_off_an_untrained_leaf():
            hidden = self._expectation.hidden_findings()
            if frozen := [one for one in hidden if spec_of(one.kind).judging.adds_update]:
                return self._masked(
                    f"it hid a second fault: {phrases.faults(frozen)}. The edit only cuts that "
                    "parameter off, so it still cannot learn"
                )
        why = next(
            (one.masked_if_unchanged for one in policy.causes if one.masked_if_unchanged), ""
        )
        return self._masked(why) if why and evidence.is_match else None

    def _hides_a_path(self) -> _Ruling | None:
        evidence = self._evidence
        if not evidence.differences or evidence.difference().type != "path":
            return None
        if evidence.hides_a_write():
            return self._masked(
                "autograd no longer sees a write, so the gradient that should pass through it is "
                f"dropped: {self._first_clause()}"
            )
        if self._policy.cuts and evidence.drops_a_path() and not self._policy.carries_a_graph:
            return self._masked(
                f"the same loss now has a smaller graph, so another path is cut: "
                f"{self._first_clause()}"
            )
        return None

    def _differs(self) -> _Ruling | None:
        evidence, policy = self._evidence, self._policy
        if not (evidence.differs or evidence.lost_write()):
            return None
        difference = evidence.difference()
        self._differences = (difference, *evidence.further_differences())
        if self._expectation.lines.edits_an_estimator:
            why = (
                "The edit changes a straight-through estimator, whose other side gets no gradient "
                "without the `detach`. Give the cut value itself to the loss that needs it."
            )
        elif evidence.draws_differently():
            why = "The edit draws random numbers differently, so the two runs cannot agree."
        elif not evidence.differences or (evidence.setting and difference.type == "update"):
            why = ""
        elif evidence.differences[0].quantity == "weights":
            why = "Everything that follows depends on them."
        elif difference.type == "forward" and any(one.is_weight_update for one in policy.causes):
            hint = ", as it does when it runs after a step instead of before."
            why = phrases.EXPLANATIONS["forward"].removesuffix(".") + hint
        elif difference.type in policy.expected:
            why = "A right fix of this fault begins so, but this edit may change more than that."
        elif difference.type == "update" and evidence.differences[0].new:
            why = ""
        else:
            why = phrases.EXPLANATIONS[difference.type]
        lead = "The fault is gone" if self._has_passed_fault() else self._gone
        reason = f"{lead}, but the computation has changed: {self._first_clause()}."
        return self._changed(reason, self._expectation.of_a_difference(), why)

    def _first_clause(self) -> str:
        """Return a clause on the difference that `Evidence.difference` types."""
        evidence = self._evidence
        if evidence.setting and evidence.difference().type == "update":
            return phrases.setting(evidence.setting)
        if evidence.differences:
            gained = evidence.of("update" if self._policy.untrained else "gradient")
            is_gain = bool(self._policy.cuts or self._policy.untrained)
            new = (one for one in gained if one.new and is_gain)
            return phrases.difference(next(new, evidence.differences[0]))
        if lag := evidence.scheduler_lag():
            return f"a learning-rate scheduler now takes {'fewer' if lag > 0 else 'more'} steps"
        if evidence.save:
            return phrases.save(evidence.save)
        return f"the loss after the refused write is {evidence.lost_write()}"

    def _matches(self) -> _Ruling:
        evidence, policy = self._evidence, self._policy
        if not evidence.is_match:
            return "unchecked", (
                "There was nothing to compare: the unedited program computes no gradient "
                "other than zero."
            )
        whose = "the unedited program's" if policy.fault is None else "the true ones"
        if policy.hides_a_write:
            whose = (
                "those of the forward pass as autograd recorded it. That leaves out the write that "
                "was hidden from autograd: if its derivative should count, make it out of place"
            )
        fixed = "" if policy.fault is None else "The fault is gone, and "
        return "verified", sentence(f"{fixed}{phrases.agreement(evidence.results)} equal {whose}")

    def _covers_fault(self) -> bool:
        return self._evidence.spread.steady_until > self._fault

    def _has_passed_fault(self) -> bool:
        """Whether the edit has been watched at the step of the fault, or to its end."""
        trace = self._edit.trace
        return self._policy.fault is not None and (
            trace.finished or len(trace.passes) > self._fault
        )
