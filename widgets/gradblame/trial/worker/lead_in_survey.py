"""Measures a control's way to its fault, to choose a lead-in. See NOTE [Lead-in]."""

from __future__ import annotations

import time
import weakref
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from gradblame.hooks import private
from gradblame.hooks.tensor_map import TensorMap
from gradblame.model.diagnosis import Diagnosis
from gradblame.record.backward_call import BackwardCall
from gradblame.record.collector import Collector, OpCall
from gradblame.record.leaves import Leaves
from gradblame.record.logs import Logs
from gradblame.trial.lead_in import can_begin_late
from gradblame.trial.trace import LeadIn, Pass

_WORTH_SECONDS, _LEAST_CALLS = 2.0, 10
"""Less training than this is sampled."""
_SPARE_CALLS = 3
"""So many backward calls before the fault are always sampled."""
_SPARE_OPS, _SPARE_SHARE = 10_000, 0.05
"""Of the torch calls before the first backward call, so many at each end are watched. They hold
the set-up, and the forward pass, which an edit may move. An unwatched lead-in with backward calls
may end this share of them earlier than a watched one would."""


class _Alias(NamedTuple):
    """When a tensor came to share another's memory through `.data`, without its version counter.

    A watch that has missed that moment cannot be sure to notice a write through it.
    """

    origin: weakref.ref[Tensor]
    ops: int
    calls: int


class LeadInSurvey(Collector):
    """Counts the control's torch calls, and notes how far back each graph reaches."""

    def __init__(self, logs: Logs, leaves: Leaves) -> None:
        super().__init__(logs, leaves)
        self.ops = 0
        self._aliases: TensorMap[_Alias] = TensorMap()
        for tensor, alias in logs.aliases.items():  # from a kernel's earlier cells
            self._aliases.set(tensor, _Alias(alias.origin, 0, 0))
        self._start: tuple[int, list[_Alias]] | None = None
        """The torch calls before the first backward call, and the aliases that were live then."""
        self._ends, self._times = array("Q"), array("d")
        """Autograd's next sequence number, and the clock, at the end of each backward call."""
        self._ages = array("Q")
        """For each backward call, how many had ended when its oldest node or alias was made."""

    def after_deep_op(self, call: OpCall) -> None:
        self.ops += 1
        if call.name in ("data", "data="):
            alias = call.result if call.name == "data" else private.base_or_self(call.operands[1])
            self._aliases.set(
                alias, _Alias(weakref.ref(call.operands[0]), self.ops, len(self._ends))
            )

    def before_deep_backward(self) -> None:
        self._start = self._start or (self.ops, self._live_aliases())

    def after_backward(self, call: BackwardCall) -> None:
        if not call.nested:
            now = private.next_sequence()
            oldest_node = bisect_right(self._ends, min(call.sequences, default=now))
            self._ages.append(min([oldest_node, *(one.calls for one in self._live_aliases())]))
            self._ends.append(now)
            self._times.append(time.monotonic())

    def _live_aliases(self) -> list[_Alias]:
        for tensor, alias in self._aliases.items():
            if private.referent(alias.origin) is None:
                self._aliases.discard(tensor)
        return [alias for _, alias in self._aliases.items()]

    def choose(self, diagnosis: Diagnosis, passes: Sequence[Pass]) -> LeadIn | None:
        findings, notes = diagnosis.findings, diagnosis.notes
        if not (findings and can_begin_late(findings)):
            return None
        most = min(one.after_backwards for one in findings) - _SPARE_CALLS
        if most >= _LEAST_CALLS and self._times[most - 1] - self._times[0] >= _WORTH_SECONDS:
            calls = self._last_clean_break(most)
            if calls >= (1 - _SPARE_SHARE) * most - _SPARE_CALLS:
                return LeadIn(notes, passes=tuple(passes[:calls]))
            return LeadIn(notes, passes=tuple(passes[:most]), is_watched=True)
        ops, aliases = self._start or (self.ops, self._live_aliases())
        end = ops - max(_SPARE_OPS, int(_SPARE_SHARE * ops))
        if end < 3 * _SPARE_OPS or any(_SPARE_OPS <= one.ops <= end for one in aliases):
            return None
        return LeadIn(notes, ops=(_SPARE_OPS, end))

    def _last_clean_break(self, most: int) -> int:
        """Return the number of backward calls, up to `most`, after which all graphs are new."""
        oldest = len(self._ages)
        for calls in reversed(range(len(self._ages))):
            oldest = min(oldest, self._ages[calls])
            if calls <= min(oldest, most):
                return calls
        return 0
