"""Decides whether a `changed` edit differs in just the way that a right fix of its fault does.

NOTE [Held weights]
A right fix of some faults changes the first update, and after that every loss differs. So both
programs run again, and each update is undone as soon as it has been sampled. Whatever still
differs is then the edit's own doing. If the two programs draw random numbers in another order, the
generator is also put back after each op, so that a forward pass which runs again gets the same
noise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from gradblame.kinds import spec_of
from gradblame.model.finding import Finding
from gradblame.trial.compare.results import NetworkResult
from gradblame.trial.judging.edited_lines import EditedLines
from gradblame.trial.judging.evidence import Evidence
from gradblame.trial.judging.later_effects import (
    adds_arithmetic,
    changes_a_formula,
    drops_a_function,
)
from gradblame.trial.judging.policy import Policy

_GUARD = 0.01
"""A guard moves an op's input off the point with no derivative, and so moves the loss a little.
It also adds to the graph, whereas deleting a small term does not."""
_SAME_FINITE_LOSSES = "from the same weights, each finite loss is the same"


@dataclass
class Expectation:
    """Each method returns a sentence that says why the change is expected, or nothing."""

    policy: Policy
    lines: EditedLines
    evidence: Evidence
    run_held: Callable[[], Evidence | None]
    """Compares the two programs with their weights held. None if a run was stopped."""
    hidden_findings: Callable[[], Sequence[Finding]]
    """Returns what a watch finds in the reference: faults that the first error had hidden."""

    @cached_property
    def _held(self) -> Evidence | None:
        return None if self.evidence.changes_the_rule() else self.run_held()

    def of_a_difference(self) -> str:
        """For an edit that differs from a reference which trains."""
        if self.evidence.changes_the_rule() or self.lines.edits_an_estimator:
            return ""
        return (
            self._restarts()
            or self._spares_a_leaf()
            or self._another_path()
            or self._new_update()
            or self._fresh_values()
            or self._mends_a_hidden_fault()
        )

    def without_reference(self) -> str:
        """For a program that stops at its fault. All that it computed until then must stay."""
        evidence = self.evidence
        if evidence.setting or changes_a_formula(self.lines) or self.lines.edits_an_estimator:
            return ""
        if any(one.misses_an_input for one in evidence.edit.passes[self.policy.fault or 0 :][:1]):
            return ""
        if evidence.of("weights"):
            return self._spares_a_leaf()
        if not evidence.reference.passes:
            return "the unedited program stops before its first backward call"
        if evidence.has_every_loss() or (self._held and self._held.has_every_loss()):
            return "each loss that the unedited program computes before it stops is the same"
        return ""

    def of_a_later_nan(self) -> str:
        """For an edit that agrees with the reference until its NaN."""
        at = self.evidence.calls
        is_kept = self.evidence.has_loss_at(at, _GUARD)  # a mask may have kept that loss finite
        return "before that, the two programs agree" if is_kept else ""

    def of_a_skipped_nan(self) -> str:
        """For a program that skips the step with the NaN, which has spoilt a buffer by then."""
        is_kept = self._held and self._held.has_every_loss(_GUARD)
        return _SAME_FINITE_LOSSES if is_kept else ""

    def of_a_first_nan(self) -> str:
        """For a program whose very first gradient is NaN, so that only its losses can count."""
        if adds_arithmetic(self.lines) or not (held := self._held):
            return ""
        if not held.has_every_loss(_GUARD):
            return ""
        if held.has_finite_loss():
            return _SAME_FINITE_LOSSES
        if drops_a_function(self.lines):
            return ""
        return "it changes only the lines of the fault. No loss was finite, so none was compared"

    def _keeps_losses(self, may_add_steps: bool = False) -> bool:
        held = self._held
        return bool(
            held
            and (may_add_steps or not any(one.counts for one in held.of("gradient")))
            and held.has_every_loss()
            and held.updates_follow_gradients()
        )

    def _another_path(self) -> str:
        """The same losses, whose gradient arrives by another path."""
        policy, evidence = self.policy, self.evidence
        if why := policy.expected.get("path"):
            return why if self._keeps_losses(policy.withholds_gradient) else ""
        if evidence.difference().type != "path":
            return ""
        if policy.hides_a_write and evidence.shows_a_write():
            why = "autograd now sees the write, so the gradient is that of the loss"
        elif policy.lacks_a_graph and evidence.adds_a_path():
            why = "the gradient in the loss now has a graph, so that term is trained too"
        elif policy.carries_a_graph and evidence.drops_a_path():
            if self._agrees_until_the_fault():
                why = "the graph is no longer carried into the next step"
            elif policy.carries_a_target:
                why = "the old values are compared with fresh ones, so they are a constant"
        return why if why and self._keeps_losses() else ""

    def _new_update(self) -> str:
        """The same losses and gradients, and an update for parameters that had none."""
        why = self.policy.expected.get("update", "")
        if why and self.policy.draws_weights:  # no two passes of the reference have the same
            return "" if changes_a_formula(self.lines) else why
        if not (why and self._keeps_losses(may_add_steps=True) and self._held):
            return ""
        is_new = self._held.differences and all(map(_only_gains, self._held.differences))
        return why if is_new else ""

    def _fresh_values(self) -> str:
        """The same gradients for as long as the weights stand still."""
        if not self.policy.may_use_old_weights:
            return ""
        evidence = self.evidence
        is_new_leaf = not evidence.reference.trains and evidence.edit.trains
        if is_new_leaf and evidence.has_every_loss() and evidence.has_as_many_calls():
            return "each loss is the same, and the tensor that is updated is now a leaf"
        held = self._held
        if held is None or not held.updates_follow_gradients():
            return ""
        learning = [*held.of("weights"), *held.of("gradient")]
        if any(one.counts for one in learning) and not held.has_as_many_calls():
            return ""
        is_compared = any(one.quantity == "gradient" and not one.new for one in held.results)
        if all(map(_only_gains, learning)) and (is_compared or held.has_every_loss()):
            return (
                "the unedited program used values from before an update, and while the weights "
                "stand still the two programs agree"
            )
        return ""

    def _restarts(self) -> str:
        """Each step starts afresh, as the first one did."""
        evidence = self.evidence
        is_like_first = (
            self.policy.carries_a_graph
            and evidence.difference().type == "forward"
            and self._agrees_until_the_fault()
            and evidence.leaves_out_old_graph(self.policy.fault or 0)
        )
        if is_like_first and not adds_arithmetic(self.lines, anywhere=True):
            return "each step now starts afresh as the first did, without the earlier steps' values"
        return ""

    def _spares_a_leaf(self) -> str:
        """A refused write in the forward pass goes to a new tensor, with the same first loss."""
        evidence = self.evidence
        written = {one.network for one in evidence.reference.histories if one.refused}
        spared = {one.network for one in evidence.of("weights")}
        if not spared or not spared <= written or changes_a_formula(self.lines):
            return ""
        why = "the first loss is the same, and the forward pass no longer alters a leaf"
        return "" if evidence.lost_write() else why

    def _mends_a_hidden_fault(self) -> str:
        """The same losses, and other gradients only for the tensors of a fault behind the error."""
        if not (self.policy.raised and self._keeps_losses(may_add_steps=True) and self._held):
            return ""
        hidden = [one for one in self.hidden_findings() if spec_of(one.kind).judging.expects]
        names = [f"{name}." for one in hidden for name in one.tensors]
        differing = {one.network for one in self._held.differences if one.quantity != "buffer"}
        if hidden and all(any(name.startswith(f"{one}.") for name in names) for one in differing):
            return f"the error hid a second fault, `{hidden[0].kind}`, which is gone too"
        return ""

    def _agrees_until_the_fault(self) -> bool:
        return self.evidence.first_difference_at > (self.policy.fault or 0)


def _only_gains(result: NetworkResult) -> bool:
    """Whether the edit has more of it, and agrees wherever both have it."""
    is_fewer = result.counts is not None and result.counts[1] < result.counts[0]
    return result.first is None and not result.lost and not is_fewer
