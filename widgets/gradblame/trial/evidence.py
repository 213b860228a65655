"""What an edit's run shows, next to the reference: what it lost, and why it differs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from gradblame.model.trace import Pass, Trace
from gradblame.trial import wording
from gradblame.trial.compare import Result, compare
from gradblame.trial.tolerance import Spread


@dataclass
class Evidence:
    reference: Trace
    edit: Trace
    spread: Spread

    @cached_property
    def results(self) -> list[Result]:
        return compare(self.reference, self.edit, self.spread)

    @cached_property
    def differences(self) -> list[Result]:
        """The earliest first, since it explains the later ones."""
        order = ("weights", "gradient", "update", "buffer")
        return sorted(
            (result for result in self.results if not result.is_same),
            key=lambda result: (
                result.quantity == "buffer",
                bool(result.counts) and result.first is None,
                result.first_at,
                order.index(result.quantity),
            ),
        )

    @property
    def calls(self) -> int:
        """How many of the reference's backward calls were compared."""
        return int(min(len(self.reference.passes), self.spread.steady_until))

    @property
    def is_match(self) -> bool:
        """A comparison of nothing is never a match."""
        return not self.differences and any(r.quantity == "gradient" for r in self.results)

    def lost_learning(self) -> str:
        """What was being trained and no longer is, if anything."""
        learning = [r for r in self.differences if r.quantity in ("gradient", "update")]
        for result in sorted(learning, key=lambda result: result.quantity):
            if result.lost and self._was_learning(result):
                return self._describe_loss(result)
        for result in learning:
            network = wording.names([result.network])
            if result.not_finite:
                return f"the {result.quantity} of {network} is now NaN or infinite"
            if result.dies_at:
                return f"the {result.quantity} of {network} is zero from step {result.dies_at + 1}"
        short = [r for r in learning if r.counts and len(r.edit_norms) < len(r.reference_norms)]
        if short and self.edit.finished and short[0].first is None:
            ours, theirs = len(short[0].reference_norms), len(short[0].edit_norms)
            most = "" if self.reference.finished else "at least "
            network = wording.names([short[0].network])
            return f"{network} stops after {wording.count(theirs, 'step')} of {most}{ours}"
        return ""

    def lost_write(self) -> str:
        """Where PyTorch refused a write, what shows that its values no longer arrive."""
        landed = next((refusal.at for refusal in self.reference.refusals), None)
        if landed is None or landed >= min(len(self.reference.passes), len(self.edit.passes)):
            return ""
        if self.is_match and len(self.edit.passes) != len(self.reference.passes):
            return ""  # its losses are grouped differently, so they cannot be compared
        wanted, found = self.reference.passes[landed], self.edit.passes[landed]
        if self._has_loss(wanted) or not self._has_random_state(wanted):
            return ""
        gradients = (result for result in self.differences if result.quantity == "gradient")
        if any(result.new or 0 < result.first_at <= landed for result in gradients):
            return ""  # something else has changed, and may be why
        return (
            f"the values that the refused line wrote no longer reach the loss, "
            f"which is {found.loss or 0:.3g} instead of {wanted.loss:.3g}"
        )

    def draws_differently(self) -> bool:
        first = self._first_differing_pass()
        return first is not None and not self._has_random_state(first)

    def cause(self) -> str:
        """Why the first difference arose, as far as the two runs tell."""
        first, differing = self.differences[0], self._first_differing_pass()
        if self.draws_differently():
            return "The edit draws random numbers differently, so the two runs cannot agree."
        if first.quantity == "weights":
            return "Everything that follows depends on them."
        if first.quantity == "buffer":
            return "Gradients and updates are the same, but a module's state is not."
        if first.quantity == "update":
            return "Its gradient was the same, so the optimizer or the update rule has changed."
        if differing is None or first.first is None:
            return ""
        if self._has_loss(differing):
            return "The loss there is the same, so the gradient now takes another path."
        return (
            "The loss there differs too, so the forward pass computes something else, "
            "as it does when it runs after a step instead of before."
        )

    def _first_differing_pass(self) -> Pass | None:
        passes = self.reference.passes
        at = self.differences[0].first_at if self.differences else 0
        return passes[max(at - 1, 0)] if passes and self.differences else None

    def _has_loss(self, wanted: Pass) -> bool:
        if wanted.loss is None or not math.isfinite(wanted.loss):
            return True
        losses = (found.loss for found in self.edit.passes if found.loss is not None)
        return any(math.isclose(wanted.loss, loss, rel_tol=2e-5, abs_tol=1e-7) for loss in losses)

    def _has_random_state(self, wanted: Pass) -> bool:
        return any(found.random_state == wanted.random_state for found in self.edit.passes)

    def _was_learning(self, result: Result) -> bool:
        """While a program trains, an input's gradient is a by-product, and may well go."""
        lost = [h for h in self.reference.histories if h.name in result.lost]
        if result.quantity == "update":
            return any(history.applied or history.kind == "parameter" for history in lost)
        return not self.reference.trains or any(history.applied for history in lost)

    def _describe_loss(self, result: Result) -> str:
        """The ledger sees no gradient where there is no step, so say which of them is missing."""
        if result.quantity == "gradient" and self.reference.trains and not result.edit_norms:
            return (
                f"{wording.names([result.network])} no longer learns: no gradient is applied to it"
            )
        return wording.loss(result) + (", and cannot learn" if self.reference.trains else "")
