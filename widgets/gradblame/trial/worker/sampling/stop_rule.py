"""Decides when a run has shown enough.

Past the fault, a run is counted in rounds. A round is at least three backward calls, and lasts
until every tensor that is being trained has been updated. A comparison needs two rounds after the
fault, and one whole round after the last edited line has run.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from gradblame.trial.line_sets import LineLog
from gradblame.trial.trace import WAIT, RunPlan, round_after, update_counts
from gradblame.trial.worker.sampling.ledger import Ledger

_LEAST_CALLS, _MOST_CALLS = 3, 50
"""Of one round."""
_CHEAP_CALLS, _CHEAP_OPS, _CHEAP_ELEMENTS = 100, 4_000, 10_000_000
"""A small program is compared for longer than two rounds, until it has used one of these."""
_WALL_PER_CPU = 2
"""A busy machine may stretch a few seconds of computing by this factor."""


class StopRule:
    """Ask `is_reached` before each backward call, and `is_idle` from another thread."""

    def __init__(
        self,
        plan: RunPlan,
        ledger: Ledger,
        lines: LineLog,
        count_findings: Callable[[], int],
        count_ops: Callable[[], int],
    ) -> None:
        self.own_seconds = 0.0
        """Processor time spent on sampling, which is not the program's."""
        self.rounds: list[int] = []
        """How many backward calls had ended at the start of each round."""
        self.usual_calls: int | None = None
        """The length of a comparison, unless the program is short or an edited line comes later."""
        self.waiting_for = ""
        """The edited line for which the run goes on, although it is long enough otherwise."""
        self._plan, self._ledger, self._lines = plan, ledger, lines
        self._count_findings, self._findings = count_findings, 0
        self._fault, self._count_ops, self._ops_at_fault = plan.fault, count_ops, 0
        self._started = self._last_call = time.monotonic()
        self._longest_gap, self._deadline = 0.0, math.inf
        self._first_call: tuple[float, float] | None = None

    @property
    def is_past_fault(self) -> bool:
        return self._ledger.calls > (self._fault or 0)

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_call

    def is_reached(self) -> bool:
        self._longest_gap = max(self._longest_gap, self.idle_seconds)
        self._last_call = time.monotonic()
        self._first_call = self._first_call or (self._last_call, time.thread_time())
        if self._plan.role == "control":
            return self._control_is_done()
        if not self.is_past_fault:
            self._ops_at_fault = self._count_ops()
            return False
        self._count_rounds()
        calls = self._ledger.calls
        if (calls - self.rounds[0]) % _CHEAP_CALLS == _CHEAP_CALLS - 1 and self._count_findings():
            return True  # nothing that follows can make such an edit right
        if not self._has_planned_length():
            return False
        pending = self._lines.pending(self._plan.awaited)
        self.waiting_for = str(pending[0].site) if pending else ""
        if pending:
            return time.monotonic() > self._deadline
        if self._lacks_round():
            return False
        computed = time.thread_time() - self._first_call[1] - self.own_seconds
        return computed >= self._plan.run_on or self._has_run_on()

    def is_idle(self) -> bool:
        """Whether the run should end although the next backward call has not come."""
        if not self.rounds or self.idle_seconds < max(1, 3 * self._longest_gap):
            return False
        if self._plan.calls is not None and not self._has_planned_length():
            return False
        is_late = time.monotonic() > self._deadline
        if self._lines.pending(self._plan.awaited):
            return is_late
        has_enough = len(self.rounds) > 2 and not self._lacks_round()
        return self._plan.role == "reference" and self._has_run_on() and (has_enough or is_late)

    def _control_is_done(self) -> bool:
        if (findings := self._count_findings()) > self._findings:
            self._findings, self._ops_at_fault = findings, self._count_ops()
            self._fault = self._ledger.calls - 1
        if self._fault is None:
            return False
        has_seen_more = self._ledger.calls > self._fault + _LEAST_CALLS and self._is_costly()
        return has_seen_more or self._has_used(0.5)

    def _count_rounds(self) -> None:
        calls = self._ledger.calls
        if not self.rounds:
            self.rounds.append(calls)
            limit = self._plan.limit
            self._deadline = self._started + 0.8 * limit if limit else self._last_call + WAIT
        elif calls >= self.rounds[-1] + _MOST_CALLS or (
            calls >= self.rounds[-1] + _LEAST_CALLS and self._all_updated_since(self.rounds[-1])
        ):
            self.rounds.append(calls)
        is_long = len(self.rounds) > 2 and self._is_costly()
        is_late = calls >= self.rounds[0] + _LEAST_CALLS and self._has_used(0.25)
        if self.usual_calls is None and (is_long or is_late):
            self.usual_calls = calls

    def _has_planned_length(self) -> bool:
        calls, plan = self._ledger.calls, self._plan
        if plan.calls is None:
            return self.usual_calls is not None
        if calls >= 2 * plan.calls + 8:
            return True
        if plan.updates is None or calls < plan.calls:
            return False
        made = update_counts(entry.history for entry in self._ledger.entries)
        return all(made.get(name, 0) >= count for name, count in plan.updates.items())

    def _lacks_round(self) -> bool:
        awaited = self._plan.awaited
        return bool(awaited) and round_after(self.rounds, self._lines.latest(awaited)) is None

    def _has_run_on(self) -> bool:
        began = self._first_call[0] if self._first_call else math.inf
        spent = time.monotonic() - began - self.own_seconds
        if math.isinf(self._plan.run_on):
            return False
        return spent >= _WALL_PER_CPU * self._plan.run_on or self._has_used(0.25)

    def _has_used(self, share: float) -> bool:
        """Whether that share of the user's time limit is gone."""
        return time.monotonic() - self._started > share * (self._plan.limit or math.inf)

    def _is_costly(self) -> bool:
        calls = self._ledger.calls - (self._fault or 0) - 1
        if calls >= _CHEAP_CALLS or self._fault is None:
            return calls >= _CHEAP_CALLS
        elements = self._ledger.elements * calls
        return self._count_ops() - self._ops_at_fault > _CHEAP_OPS or elements > _CHEAP_ELEMENTS

    def _all_updated_since(self, start: int) -> bool:
        reached = [entry for entry in self._ledger.entries if entry.reached >= start]
        applied = [e.history.applied for e in reached if e.optimizer or e.history.applied]
        return bool(applied) and all(uses and uses[-1].at > start for uses in applied)
