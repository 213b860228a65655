"""Takes a run through its lead-in, and checks that it keeps to it. See NOTE [Lead-in]."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from gradblame.hooks import private
from gradblame.hooks.frames import stack
from gradblame.hooks.hub import Hub
from gradblame.hooks.listener import Listener
from gradblame.hooks.mode import Mode
from gradblame.record.saved import node_of, walk
from gradblame.trial.trace import LeadIn, Pass

_HANDLER = Mode.__torch_function__.__code__


class LeadInRun:
    """Takes function modes off torch's stack during the lead-in, and puts them back at its end.

    `begin_sampling` is called at that end. `give_up` ends a run that needs a whole watch.
    """

    def __init__(
        self,
        plan: LeadIn,
        hub: Hub,
        begin_sampling: Callable[[LeadIn], None],
        give_up: Callable[[], NoReturn],
    ) -> None:
        self._plan, self._hub = plan, hub
        self._begin_sampling, self._give_up = begin_sampling, give_up
        self._taken_off: Mode | None = None
        self._may_take_off = True
        self._first_node: int | None = None
        """The sequence number of the first node after the lead-in, once that is over."""

    def after_op(self, ops: int) -> None:
        """Follow a lead-in that has no backward calls. The sampler's mode stays on, to count."""
        begin, end = self._plan.ops
        if ops == end:
            self._end()
        elif begin <= ops < end and self._hub.observer_mode:
            self._take_off(self._hub.observer_mode)

    def op_refused(self) -> None:
        """Give up where no loss would show that the program has caught the error."""
        if self._first_node is None and not self._plan.passes:
            self._give_up()

    def before_saved_hooks(self) -> None:
        """Give up: the reference's own hooks could not be put under the program's later on."""
        if self._first_node is None and not self._plan.is_watched:
            self._give_up()

    def between_passes(self, sampler: Listener) -> None:
        """Call this outside any torch function, where the sampler's own mode can be taken off."""
        if self._plan.passes and self._first_node is None and self._may_take_off:
            self._take_off(self._hub.modes[sampler])

    def before_backward(self, roots: Sequence[Any], passes: Sequence[Pass]) -> None:
        """The last of `passes` is the call that is about to run."""
        if self._first_node is not None:
            nodes = [] if self._plan.is_watched else walk(filter(None, map(node_of, roots)))
            is_as_planned = all(one >= self._first_node for one in private.sequences_of(nodes))
        else:
            wanted = self._plan.passes[len(passes) - 1 : len(passes)]
            self._may_take_off &= self._can_add_modes()
            is_as_planned = wanted == (passes[-1],) and (
                self._may_take_off or self._plan.is_watched
            )
        if not is_as_planned:
            self._give_up()

    def after_backward(self, calls: int) -> None:
        if calls == len(self._plan.passes):
            self._end()

    def _take_off(self, mode: Mode) -> None:
        if self._taken_off is None and private.remove_mode(mode) is not None:
            self._taken_off = mode

    def _end(self) -> None:
        adds_modes = self._taken_off or not self._plan.is_watched
        if adds_modes and not self._can_add_modes():
            self._give_up()
        self._first_node = private.next_sequence()
        self._begin_sampling(self._plan)
        if self._taken_off:
            private.push_mode(self._taken_off)

    def _can_add_modes(self) -> bool:
        """Not on another thread, nor under a mode of the program's, whose exit would pop ours."""
        codes = (frame.f_code for frame in stack())
        return (
            threading.get_ident() == self._hub.thread
            and all(isinstance(mode, Mode) for mode in private.modes())
            and all(code is _HANDLER for code in codes if code.co_name == _HANDLER.co_name)
        )
