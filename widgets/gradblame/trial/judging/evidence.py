"""Answers questions about two runs: what the edit lost, and why it differs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from gradblame.model.judgement import Difference
from gradblame.text import count
from gradblame.trial.compare.alignment import Quantity, line_up
from gradblame.trial.compare.lineage import join_by_name
from gradblame.trial.compare.other_saves import OtherSave, other_save
from gradblame.trial.compare.other_settings import OtherSetting, other_setting
from gradblame.trial.compare.results import NetworkResult, compare
from gradblame.trial.compare.tolerance import Spread
from gradblame.trial.judging import phrases
from gradblame.trial.trace import GradientTrace, Pass

_FLIP = 0.05
"""One unit of a ReLU that flips in one sample changes a gradient by less than this share."""
_MOVED = 3
"""An edit may move a backward call past so many steps. A loss further away is equal by chance."""
_JUMP = 10
"""Rounding that piles up grows by less than this factor in one step."""


@dataclass
class Evidence:
    """The comparison of an edit's run with a reference, within one tolerance."""

    reference: GradientTrace
    edit: GradientTrace
    spread: Spread
    has_same_weights: bool = False
    """The edit took the reference's weights after each update. See NOTE [Same weights]."""

    @cached_property
    def results(self) -> list[NetworkResult]:
        return compare(self.reference, self.edit, self.spread)

    @cached_property
    def differences(self) -> list[NetworkResult]:
        """The results that differ. The earliest is first, since it explains the later ones."""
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

    @cached_property
    def setting(self) -> OtherSetting | None:
        return other_setting(self.reference, self.edit)

    @cached_property
    def save(self) -> OtherSave | None:
        """What a program saves after a NaN says nothing."""
        is_finite = math.isinf(self.spread.steady_until)
        return other_save(self.reference, self.edit) if is_finite else None

    @property
    def differs(self) -> bool:
        return bool(self.differences or self.setting or self.save or self.scheduler_lag())

    @property
    def first_difference_at(self) -> int:
        """How many backward calls of the reference had ended at the first difference."""
        times = [one.first_at for one in self.differences if one.first is not None or one.new]
        times += [self.save.at] if self.save else []
        times += [self.first_write + 1] if self.lost_write() else []
        times += [self.setting.step + 1] if self.setting else []
        return min(times, default=len(self.reference.passes))

    @property
    def was_rounded(self) -> bool:
        """Whether the runs differed within the tolerance, at or before their first difference."""
        return any(one.rounded_at <= self.first_difference_at for one in self.results)

    @property
    def is_structural(self) -> bool:
        """Whether the first difference is of a sort that no rounding can cause."""
        first = self.differences[0] if self.differences else None
        if self.changes_the_rule() or first is None:
            return self.changes_the_rule()
        is_first_step = first.first == 0 and first.quantity == "gradient"
        return bool(first.new or first.lost or first.quantity == "weights" or is_first_step)

    def may_be_rounding(self) -> bool:
        """Whether the first difference has grown out of rounding, or is small and soon gone."""
        first = self.differences[0] if self.differences else None
        if not (self.has_same_weights and first and first.first) or self.is_structural:
            return False
        share, after = first.shares[first.first], first.first + 1
        is_gone = after < len(first.shares) and after not in first.differing
        return share < _JUMP * max(first.shares[: first.first]) or (is_gone and share < _FLIP)

    def difference(self) -> Difference:
        """Return the type of the first difference, which explains the later ones."""
        first = self.differences[0] if self.differences else None
        if self.setting and not (first and self._is_before(first, self.setting)):
            return Difference("update", (self.setting.network,))
        if first is None:
            if self.scheduler_lag():
                return Difference("update")
            return Difference("saved", (self.save.file,)) if self.save else Difference("forward")
        same_time = [one for one in self.of(first.quantity) if one.first_at == first.first_at]
        names = tuple(dict.fromkeys(n for one in same_time for n in one.new or [one.network]))
        if first.quantity == "weights" or self.draws_differently():
            return Difference("forward", names)
        if first.quantity == "buffer":
            return Difference("state", names)
        if first.first is None and not (first.new or first.lost):
            return Difference("steps", names)
        if first.quantity == "update" or (first.new and self._had_gradient()):
            return Difference("update", names)
        pair = self._first_passes()
        if pair and not (first.counts and pair[0].at_step < pair[1].at_step):  # a step was added
            return Difference("path", names)
        return Difference("steps" if first.counts else "forward", names)

    def changes_the_rule(self) -> bool:
        """Whether an optimizer or a scheduler has other settings, or the scheduler lags."""
        return bool(self.setting or self.scheduler_lag())

    def further_differences(self) -> tuple[Difference, ...]:
        """Return the differences that the first one does not explain."""
        if self.changes_the_rule() and self.difference().type != "update":
            return (Difference("update", (self.setting.network,) if self.setting else ()),)
        return ()

    def updates_follow_gradients(self) -> bool:
        """Whether the settings are the same, and each update differs only once its gradient has."""
        gradients = {one.network: one for one in self.of("gradient")}
        return not self.changes_the_rule() and all(
            one.new or one.lost or one.network in gradients or not self._has_gradient(one.network)
            for one in self.of("update")
        )

    def _has_gradient(self, network: str) -> bool:
        return any(one.network == network and one.quantity == "gradient" for one in self.results)

    def has_finite_loss(self) -> bool:
        return any(map(_has_finite_loss, self.reference.passes))

    def has_every_loss(self, share: float = 0.0) -> bool:
        """Whether each loss of the reference is one of the edit's, to within that share."""
        found = self.edit.passes
        return all(
            any(self._is_same_loss(one, other, share) for other in chain(found[at:], found[:at]))
            for at, one in enumerate(self.reference.passes[: self.calls])
        )

    def has_loss_at(self, call: int, share: float) -> bool:
        """Whether the edit has that call's loss at the same call, if it is finite."""
        pairs = zip(self.reference.passes[call:][:1], self.edit.passes[call:], strict=False)
        return all(self._is_same_loss(wanted, found, share) for wanted, found in pairs)

    def has_as_many_calls(self) -> bool:
        is_whole = self.reference.finished and self.edit.finished
        return not is_whole or len(self.reference.passes) == len(self.edit.passes)

    def leaves_out_old_graph(self, fault: int) -> bool:
        """Whether the edit's graphs are like the reference's until the fault, and then smaller."""
        ours, theirs = ([p.nodes for p in one.passes] for one in (self.reference, self.edit))
        is_smaller = len(ours) > fault < len(theirs) and theirs[fault] < ours[fault]
        return is_smaller and ours[:fault] == theirs[:fault] and self.has_as_many_calls()

    def shows_a_write(self) -> bool:
        """Whether the edit reaches the same loss with fewer writes that autograd does not see.

        Earlier calls count too: a GAN makes its samples before the critic's backward call.
        """
        if not (pair := self._first_passes()):
            return False
        ours, theirs = (
            sum(one.hidden_writes for one in trace.passes[: trace.passes.index(call) + 1])
            for trace, call in zip((self.reference, self.edit), pair, strict=True)
        )
        return theirs < ours

    def adds_a_path(self) -> bool:
        """Whether the edit reaches the same loss with a larger graph."""
        pair = self._first_passes()
        return bool(pair and pair[1].nodes > pair[0].nodes)

    def hides_a_write(self) -> bool:
        """Whether the edit reaches the same loss with more writes that autograd does not see."""
        pair = self._first_passes()
        return bool(pair and pair[1].hidden_writes > pair[0].hidden_writes)

    def drops_a_path(self) -> bool:
        """Whether the edit reaches the same loss with a smaller graph."""
        pair = self._first_passes()
        return bool(pair and pair[1].nodes < pair[0].nodes)

    @property
    def calls(self) -> int:
        """How many of the reference's backward calls were compared."""
        return int(min(len(self.reference.passes), self.spread.steady_until))

    @property
    def is_match(self) -> bool:
        """Whether nothing differs, and at least one gradient was compared."""
        return not self.differs and any(r.quantity == "gradient" for r in self.results)

    def of(self, quantity: Quantity) -> list[NetworkResult]:
        """Return the differences in one quantity."""
        return [result for result in self.differences if result.quantity == quantity]

    def lost_learning(self, holders: Collection[str] = ()) -> str:
        """Return a clause that names what the reference trains and the edit does not, if anything.

        `holders` are parameters into which a cut copied a computed value. They may stop learning
        if another tensor now gets a gradient.
        """
        learning = [r for r in self.differences if r.quantity in ("gradient", "update")]
        if any(result.new for result in learning):
            holders = {*holders, *self._throwaway_copies()}
            learning = [r for r in learning if not (r.lost and set(r.lost).issubset(holders))]
        for result in sorted(learning, key=lambda result: result.quantity):
            if result.lost and self._was_learning(result):
                return self._describe_loss(result)
        for result in learning:
            network = phrases.names([result.network])
            if result.not_finite:
                return f"the {result.quantity} of {network} is now NaN or infinite"
            if result.dies_at:
                step = f"step {result.dies_at + 1}"
                return f"the {result.quantity} of {network} is zero from {step}"
        for result in learning:
            ended_early = self.edit.finished or 2 * result.last_at < len(self.edit.passes)
            if result.quantity == "gradient" and result.falls_short and ended_early:
                steps = count(len(result.edit_norms), "step")
                bound = "" if self.reference.finished else "at least "
                most = f"{bound}{len(result.reference_norms)}"
                return f"{phrases.names([result.network])} stops after {steps} of {most}"
        return ""

    def _throwaway_copies(self) -> set[str]:
        """Return the tensors that are made again and again as copies of one that now learns."""
        histories = self.reference.histories
        gaining = {name for result in self.differences for name in result.new}
        starts = {h.values[0].data for h in histories if h.name in gaining and h.values}
        made = Counter(history.name for history in histories if history.applied)
        copies = (h.name for h in histories if h.values and h.values[0].data in starts)
        return {name for name in copies if made[name] > 1}

    def idle_leaves(self) -> list[str]:
        """Return what the edit's optimizers hold without a gradient, apart from Parameters.

        A frozen Parameter often comes in with `model.parameters()`. Any other tensor is there
        because it is meant to learn.
        """
        histories = self.edit.histories
        return [h.name for h in histories if h.kind == "leaf" and h.stepped and not h.applied]

    def cuts_off_an_untrained_leaf(self) -> bool:
        """Whether the edit's backward calls reach fewer of the leaves that nothing updates."""
        ours, theirs = (
            sum(one.is_reached and not one.applied for one in trace.histories)
            for trace in (self.reference, self.edit)
        )
        return theirs < ours

    def gives_no_gradient_to(self, names: Collection[str]) -> bool:
        """Whether the edit's optimizer still holds all of these, and none gets a gradient."""
        kept = [h for h in self.edit.histories if h.name in names and h.stepped]
        return 0 < len(kept) == len(names) and not any(history.applied for history in kept)

    def not_updated(self, names: Collection[str]) -> list[str]:
        """Return those of the reference's tensors with these names that the edit never updates."""
        updated = {
            series.history.name
            for series in line_up(self.reference, self.edit)
            if series.quantity == "update" and series.other
        }
        known = {history.name for history in self.reference.histories}
        return [name for name in names if name in known and name not in updated]

    def scheduler_lag(self) -> int:
        """Return how many more scheduler steps the reference has made, by the last common step.

        It is 0 if two whole runs were compared, since their updates show any effect.
        """
        ours, theirs = (
            {one.at_step: one.scheduler_steps for one in reversed(trace.passes)}
            for trace in (self.reference, self.edit)
        )
        common = ours.keys() & theirs.keys()
        is_whole = self.reference.finished and self.calls == len(self.reference.passes)
        if not common or (is_whole and self.edit.finished):
            return 0
        return ours[max(common)] - theirs[max(common)]

    def lost_write(self) -> str:
        """Return "0 instead of 4" if the loss differs just after the first refused write."""
        written = self.first_write
        if written >= min(len(self.reference.passes), len(self.edit.passes)):
            return ""
        if not self.differences and len(self.edit.passes) != len(self.reference.passes):
            return ""  # its losses are grouped differently, so they cannot be compared
        wanted, found = self.reference.passes[written], self.edit.passes[written]
        if self._has_loss(wanted) or not self._has_random_state(wanted):
            return ""
        return phrases.instead_of(found.loss or 0.0, wanted.loss or 0.0)

    def has_loss_of(self, other: GradientTrace) -> bool:
        """Whether the edit has the loss that `other` has just after the first refused write."""
        wanted = other.passes[self.first_write : self.first_write + 1]
        return bool(wanted) and self._has_loss(wanted[0], since=self.first_write)

    @property
    def first_write(self) -> int:
        """How many backward calls had ended at the first refused write."""
        return next((r.at for r in self.reference.refused_writes), len(self.reference.passes))

    def draws_differently(self) -> bool:
        """Whether the runs had drawn different random numbers at their first difference."""
        first = self._first_differing_pass()
        if first is None or self._has_random_state(first):
            return False
        # An edit that moves its backward calls has the same states at other calls.
        later = {
            one.random_state for one in self.reference.passes[self.reference.passes.index(first) :]
        }
        return later.isdisjoint(one.random_state for one in self.edit.passes)

    def _first_passes(self) -> tuple[Pass, Pass] | None:
        """Return the reference's call at the first difference, and the edit's with that loss."""
        if wanted := self._first_differing_pass():
            near = self.edit.passes[self.reference.passes.index(wanted) :][:1]
            near += [one for one in self.edit.passes if abs(one.at_step - wanted.at_step) <= _MOVED]
            same = (one for one in near if self._is_same_loss(wanted, one))
            return next(((wanted, one) for one in same), None)
        return None

    def _had_gradient(self) -> bool:
        """Whether the tensors that now learn were in the graph before, and only not updated."""
        new = {name for one in self.differences for name in one.new}
        return any(
            one.is_reached and not one.stepped
            for one in self.reference.histories
            if one.name in new
        )

    def _is_before(self, result: NetworkResult, setting: OtherSetting) -> bool:
        is_early = result.new or (result.first is not None and result.first <= setting.step)
        return result.quantity in ("gradient", "weights") and bool(is_early)

    def _first_differing_pass(self) -> Pass | None:
        passes = self.reference.passes
        at = self.differences[0].first_at if self.differences else 0
        return passes[max(at - 1, 0)] if passes and self.differences else None

    def _has_loss(self, wanted: Pass, since: int = 0) -> bool:
        return any(self._is_same_loss(wanted, found) for found in self.edit.passes[since:])

    def _is_same_loss(self, wanted: Pass, found: Pass, share: float = 0.0) -> bool:
        if wanted.loss is None or not _has_finite_loss(wanted):
            return True
        rounding = max(2e-5, self.reference.autocast_eps)
        share *= found.nodes >= wanted.nodes  # with a smaller graph, a term may be missing
        return found.loss is not None and math.isclose(
            wanted.loss, found.loss, rel_tol=rounding + share, abs_tol=1e-7 + share / 5
        )

    def _has_random_state(self, wanted: Pass) -> bool:
        return any(found.random_state == wanted.random_state for found in self.edit.passes)

    def _was_learning(self, result: NetworkResult) -> bool:
        """Whether the lost tensors were trained. In training, an input may lose its gradient."""
        histories, _ = join_by_name(self.reference, self.edit)
        lost = [history for history in histories if history.name in result.lost]
        # `torch.tensor(losses, requires_grad=True)` makes a leaf that goes when the cut is mended.
        passed_on = any(other.new for other in self.differences)
        if result.quantity == "update" or (passed_on and not self.reference.trains):
            return any(history.applied or history.kind == "parameter" for history in lost)
        return not self.reference.trains or any(history.applied for history in lost)

    def _describe_loss(self, result: NetworkResult) -> str:
        """Return the clause for a lost quantity.

        A gradient is sampled at its step, so a missing step looks like a missing gradient.
        """
        if result.quantity == "gradient" and self.reference.trains and not result.edit_norms:
            return (
                f"{phrases.names([result.network])} no longer learns: no gradient is applied to it"
            )
        return phrases.lost(result) + (", and cannot learn" if self.reference.trains else "")


def _has_finite_loss(call: Pass) -> bool:
    return call.loss is not None and math.isfinite(call.loss)
