"""The one record of each leaf: which backward calls filled its gradient, and what became of that.

It is plain data, and changes only through events. Each watch has its own, which its rules read.
The recorder and the collectors read that of the oldest watch. Each run of a trial has one too,
which the judge reads. See NOTE [The record in a trial].
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from gradblame.model.events import (
    REPEATED_WRITES,
    BackwardEnded,
    GradientsCleared,
    LeafNamed,
    LeavesChanged,
    Snapshot,
    Stepped,
    ValuesChecked,
)
from gradblame.model.graph import Tensor
from gradblame.model.parameters import ChainLink, largest_modules
from gradblame.model.site import Site

ENOUGH_STEPS = 3
"""What has happened at so many steps is no accident of the first ones."""
_FEWEST_ZEROS = 10
_MOST_DISCARDED = 64


@dataclass(slots=True, eq=False)
class Deposit:
    """One backward call that added to some leaves' gradients."""

    site: Site | None
    loss: int
    """Equal for the calls of one line that fill equally many leaves. A loop can run several losses
    through one line."""
    period: int
    """Calls with no step and no `zero_grad` between them share a period."""
    backwards: int
    """How many backward calls had ended before it."""
    steps: int = 0
    """How many steps had run before it."""
    leaves: tuple[int, ...] = ()
    was_read: bool = False
    appliers: dict[int, Site | None] = field(default_factory=dict)
    """The line of each stepper that applied it."""


@dataclass(slots=True, eq=False)
class LeafUse:
    """What has happened to one leaf's gradient."""

    tensor: Tensor | None = None
    """None until its name has been looked up."""
    is_parameter: bool = False
    made: Site | None = None
    is_frozen: bool = False
    """It did not require grad when a step last had no gradient of it."""
    frozen_by: Site | None = None
    """The line that froze it after an update, or the one that `has_false_flag` is about."""
    has_false_flag: bool = False
    """`module.requires_grad = True`, or the like, has left it frozen."""
    in_loss: bool = False
    """A loss depends on it, but backward gave it nothing."""
    late_cut: tuple[Site | None, int] = (None, 0)
    """The latest cut of it that was new after an update, and the backward calls before that."""
    last_used: Site | None = None
    """If it gets no gradient: the last line that computed something from it."""
    is_unasked: bool = False
    """That line is a backward call, which was asked for other inputs only."""
    pending: dict[int, Deposit] = field(default_factory=dict)
    """Since it was last cleared: the first call for each `Deposit.loss`."""
    applied_by: set[int] = field(default_factory=set)
    """Since it was last cleared."""
    trained_by: set[Site | None] = field(default_factory=set)
    """The backward lines whose gradient has ever been applied to it."""
    deposits: int = 0
    last_deposit: Deposit | None = None
    in_optimizer: bool = False
    is_stepped: bool = False
    """An optimizer that holds it has stepped, with or without its gradient."""
    optimizer: Site | None = None
    """The line that made its latest optimizer."""
    clearings: int = 0
    """How often a gradient of it has been thrown away or cleared after use."""
    updates: int = 0
    """How often a step, or an update by hand, has applied its gradient."""
    updated_at: int = 0
    """How many backward calls had ended by the latest of them."""
    last_applied: Deposit | None = None
    """Its latest deposit at that time."""
    is_lost: bool = False
    """Its `.grad` was emptied before anything applied it, and has not been filled since."""
    lost_at: Site | None = None
    """The line that did so last."""
    lost_steps: int = 0
    """The steps at which it had no gradient for that reason."""
    is_inspected: bool = False
    """The user's own code has read its gradient at some time."""
    zero_gradients: int = 0
    has_had_signal: bool = False
    """A gradient of it was seen not to be zero."""
    zeros_in_a_row: int = 0
    """After that: its latest gradients that were seen to be zero."""
    zeros_since: int = 0
    """The step of the first of them."""
    longest_zeros: int = 0
    """The longest such row that has ended."""
    is_spoilt: bool = False
    """A gradient that is not finite has got into it."""
    unmoved_steps: int = 0
    has_moved: bool = False
    stalls: int = 0
    """How often it had the same values at a backward call as before its latest update."""
    changes: int = 0
    """How often it had other values at one backward call than at an earlier one."""
    computed_updates: int = 0
    """How often the program has computed, as in `p - lr * p.grad`, what it could store in it."""
    updated_by: Site | None = None
    """The line of the latest such sum, or of the last write before a stall."""
    empty_steps: int = 0
    """The steps at which it had no gradient."""
    first_empty_step: Stepped | None = None
    empty_since: int = 0
    """How many backward calls had ended by the first of them."""
    other_writes: int = 0
    in_failed_call: bool = False
    """A backward call that raised would have given it a gradient."""

    @property
    def name(self) -> str:
        if self.tensor is None:
            return "a leaf"
        return self.tensor.name or f"a {list(self.tensor.shape)} leaf"

    @property
    def is_trained(self) -> bool:
        return self.in_optimizer or self.updates > 0

    @property
    def is_meant_to_learn(self) -> bool:
        is_handled = self.is_trained or self.is_frozen or self.lost_steps > 0 or self.is_rebound
        return is_handled or (self.is_parameter and self.deposits > 0) or self.is_loose_number

    @property
    def has_progressed(self) -> bool:
        """Without an update, a single change may be only a late initialisation."""
        return self.changes >= (1 if self.updates else REPEATED_WRITES)

    @property
    def enough_zeros(self) -> int:
        """A gradient that was often zero before has to stay zero for longer."""
        return max(_FEWEST_ZEROS, ENOUGH_STEPS * self.longest_zeros)

    @property
    def has_faded(self) -> bool:
        return self.zeros_in_a_row >= self.enough_zeros

    @property
    def is_written_by_hand(self) -> bool:
        """Whether the program changes it again and again in its own way, as a moving average."""
        return not self.updates and (self.other_writes >= REPEATED_WRITES or self.has_progressed)

    @property
    def is_rebound(self) -> bool:
        return self.computed_updates >= ENOUGH_STEPS and not self.is_trained

    @property
    def rounds(self) -> int:
        """How many separate gradients it has had."""
        return self.clearings + bool(self.pending)

    @property
    def is_loose_number(self) -> bool:
        """Whether it is one number, as a coefficient is, whose gradient only piles up.

        A larger plain leaf may be data or an initial state that requires grad by habit.
        """
        is_number = self.tensor and not self.is_parameter and math.prod(self.tensor.shape) == 1
        is_handled = self.is_trained or self.clearings or self.is_inspected
        return bool(is_number) and self.deposits >= ENOUGH_STEPS and not is_handled

    @property
    def failed_link(self) -> ChainLink:
        """The first link that it has never got past."""
        if self.is_spoilt:
            return "finite"
        if self.is_written_by_hand:
            return ""
        if not (self.updates or self.deposits or self.is_rebound):
            if self.is_frozen or (self.tensor and not self.tensor.requires_grad):
                return "requires-grad"
            return "gradient" if self.in_loss or self.is_unasked or self.in_failed_call else "loss"
        if not self.updates:
            return "kept" if self.lost_steps else "updater"
        if self.zero_gradients and not self.has_had_signal:
            return "non-zero"
        is_stalled = self.stalls >= ENOUGH_STEPS and not self.has_progressed
        return "moves" if is_stalled or (self.unmoved_steps and not self.has_moved) else ""

    @property
    def never_gets_gradient(self) -> bool:
        """Whether an optimizer steps it although it has never had a gradient."""
        is_reached = self.updates or self.deposits or self.in_failed_call
        return self.empty_steps > 0 and not is_reached

    @property
    def is_never_applied(self) -> bool:
        """Whether a parameter gets gradient again and again that nothing applies."""
        return self.is_parameter and self.deposits > 1 and not self.updates


class GradientUse(dict[int, LeafUse]):
    """Maps a leaf's key to its use. The diagnoser keeps it up to date, and the rules read it."""

    def __init__(self) -> None:
        super().__init__()
        self.period = 0
        self.backwards = 0
        self.steps = 0
        self.deposit_calls = 0
        self.snapshots: dict[Site | None, Snapshot] = {}
        """Each backward line's first graph."""
        self.latest_line: Site | None = None
        self.latest_calls: dict[Site | None, int] = {}
        """For each backward line, how many calls had ended before its latest."""
        self.discarded: dict[Deposit, Site | None] = {}
        """The calls of which a gradient was emptied before any update had applied them, since the
        last step, each with the line that did so."""
        self.update_lines: set[Site | None] = set()
        """Those that have computed an update as a new tensor."""
        self.used_once: Counter[tuple[Site | None, str]] = Counter()
        """By line and name: how many parameters were freed after a single update."""
        self._latest: Deposit | None = None
        self._latest_time: int | None = None

    def __missing__(self, key: int) -> LeafUse:
        return self.setdefault(key, LeafUse())

    def deposit(self, event: BackwardEnded) -> None:
        if self._latest is None or event.time != self._latest_time:  # nested calls are one deposit
            loss = hash((event.site, len(event.deposits)))
            self._latest = Deposit(event.site, loss, self.period, self.backwards, self.steps)
            self._latest_time = event.time
        self._latest.was_read |= event.is_hooked
        if event.deposits:
            self._latest.leaves += event.deposits
            self.latest_line, self.latest_calls[event.site] = event.site, self.backwards
        for key in event.deposits:
            use = self[key]
            use.pending.setdefault(self._latest.loss, self._latest)
            use.deposits += 1
            use.last_deposit, use.is_lost = self._latest, False
        for key in event.passed_over:
            self[key].in_loss = True
        if event.error and event.accumulates and event.snapshot is not None:
            for key in self.keys() & event.snapshot.keys:
                self[key].in_failed_call = True
        if not event.nested:
            self.backwards += 1
            self.deposit_calls += event.accumulates and not event.error
            if event.snapshot is not None:
                self.snapshots.setdefault(event.site, event.snapshot)

    def step(self, event: Stepped) -> None:
        self.steps += event.counts
        self.period += 1
        self.discarded.clear()
        for key in event.applied:
            use = self[key]
            use.is_stepped |= event.counts
            use.updates, use.updated_at = use.updates + 1, self.backwards
            use.last_applied = use.last_deposit
            if use.pending:
                use.applied_by.add(event.stepper)
                for deposit in use.pending.values():
                    use.trained_by.add(deposit.site)
                    deposit.appliers[event.stepper] = event.site
        for key in event.without_gradient:
            use = self[key]
            use.is_stepped, use.is_frozen = use.is_stepped or event.counts, False
            if not self.deposit_calls:
                continue
            use.empty_steps += 1
            use.lost_steps, use.is_lost = use.lost_steps + use.is_lost, False
            if use.first_empty_step is None:
                use.first_empty_step, use.empty_since = event, self.backwards
        for key in event.frozen:
            self[key].is_frozen = True

    def empty(self, event: GradientsCleared) -> None:
        self.period += event.how == "zero_grad"
        is_emptied = event.how != "replaced"
        for key in event.leaves:
            use = self[key]
            if not is_emptied:
                use.is_lost = False
            if use.pending:
                if is_emptied and not use.applied_by:
                    use.is_lost, use.lost_at = True, event.site
                    for deposit in use.pending.values():
                        if not deposit.appliers and len(self.discarded) < _MOST_DISCARDED:
                            self.discarded.setdefault(deposit, event.site)
                use.clearings += 1
                use.pending.clear()
                use.applied_by.clear()

    def check(self, event: ValuesChecked) -> None:
        for use in map(self.__getitem__, event.leaves):
            if event.result == "not zero":
                use.longest_zeros = max(use.longest_zeros, use.zeros_in_a_row)
                use.has_had_signal, use.zeros_in_a_row = True, 0
            elif event.result == "zero" and use.has_had_signal:
                use.zeros_since = use.zeros_since if use.zeros_in_a_row else self.steps
                use.zeros_in_a_row += 1
            elif event.result == "zero":
                use.zero_gradients += 1
            use.unmoved_steps += event.result == "unmoved"
            use.has_moved |= event.result == "moved"
            use.changes += event.result == "progressed"
            if event.result == "stalled":
                use.stalls, use.updated_by = use.stalls + 1, event.site

    def change(self, event: LeavesChanged) -> None:
        uses = map(self.__getitem__, event.leaves)
        if event.change == "given to an optimizer":
            for use in uses:
                use.in_optimizer, use.optimizer = True, event.site or use.optimizer
        elif event.change == "written":
            for use in uses:
                use.other_writes += 1
        elif event.change == "read":
            pending = [deposit for use in uses for deposit in use.pending.values()]
            for deposit in filter(None, (self._latest, *pending)):
                deposit.was_read = True
        elif event.change == "inspected":
            for use in uses:
                use.is_inspected = True
        elif event.change in ("frozen", "flagged"):
            for use in uses:
                use.is_frozen, use.frozen_by = True, event.site
                use.has_false_flag = event.change == "flagged"
        elif event.change in ("dropped", "unasked"):
            for use in uses:
                use.last_used, use.is_unasked = event.site, event.change == "unasked"
        elif event.change == "summed":
            self.update_lines.add(event.site)
            for use in uses:
                use.computed_updates, use.updated_by = use.computed_updates + 1, event.site
        else:
            for key, use in zip(event.leaves, uses, strict=True):
                if use.updates == 1 and use.is_parameter:
                    self.used_once[use.made, use.name] += 1
                has_failed = use.updates >= ENOUGH_STEPS and use.failed_link
                if not (use.never_gets_gradient or use.is_never_applied or has_failed):
                    del self[key]

    def name(self, event: LeafNamed) -> None:
        use = self[event.key]
        use.tensor, use.is_parameter, use.made = event.tensor, event.is_parameter, event.made

    def all_updated_since(self, backwards: int) -> bool:
        """Whether each trained leaf that has got a gradient since then has been updated since."""
        trained = (use for use in self.values() if use.is_trained)
        reached = [
            u for u in trained if u.last_deposit and u.last_deposit.backwards >= backwards - 1
        ]
        return bool(reached) and all(use.updated_at > backwards for use in reached)

    def stopped_link(self, use: LeafUse) -> ChainLink:
        """Return the link at which a leaf that was updated has failed ever since.

        That takes several times as long as an update took before, so a rare update is no stop.
        """
        last, latest = use.last_applied, use.last_deposit
        if last is None or latest is None or use.failed_link:
            return ""
        wait = ENOUGH_STEPS * max((last.backwards + 1) / use.updates, 1)
        if latest.backwards - last.backwards >= wait:
            is_evaluation = self.steps <= last.steps + 1 and latest.site not in use.trained_by
            return "" if is_evaluation and use.updates >= ENOUGH_STEPS else "updater"
        if use.is_frozen:
            return "requires-grad" if self.backwards - last.backwards > wait else ""
        if use.empty_steps and self.backwards - use.updated_at >= wait:
            return "gradient"
        return "non-zero" if use.has_faded else ""

    def stop_of(self, use: LeafUse, link: ChainLink) -> tuple[int, Site | None]:
        """Return the step at which a leaf stopped at this link, and the line if that is known."""
        if link == "non-zero":
            return use.zeros_since, None
        if not (link and (last := use.last_applied)):
            return 0, None
        cut, since = use.late_cut
        lines = {
            "requires-grad": use.frozen_by,
            "gradient": cut if since > last.backwards else None,
        }
        return 1 + (last.steps if use.is_stepped else last.backwards), lines.get(link)

    def is_left_waiting(self, use: LeafUse) -> bool:
        """Whether its optimizer has let several of its gradients pass without a step."""
        rounds = use.deposits if self.steps > 1 else use.rounds
        return rounds >= ENOUGH_STEPS and use.in_optimizer and not (use.updates or use.empty_steps)

    def network(self, keys: Iterable[int], leading: int = 0) -> str:
        """Return a name for some leaves: `critic` if they are all of its known parameters, or else
        the largest modules that they fill. That of `leading`, or of the oldest key, is first."""
        chosen = {self[key].name: None for key in sorted(keys, key=lambda k: (k != leading, -k))}
        # A leaf that has been replaced can have the same name as the new one.
        others = {use.name for use in self.values()} - chosen.keys()
        first, *rest = dict.fromkeys(largest_modules(chosen, others))
        if len(rest) > 1:
            return f"{first} (and {len(rest)} more)"
        return f"{first} (and {rest[0]})" if rest else first
