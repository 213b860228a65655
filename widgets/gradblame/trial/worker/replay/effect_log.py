"""Records what each cell of a replay does to the variables, for the steps that follow a fix."""

from __future__ import annotations

from collections.abc import Mapping

from gradblame.record.namespace import Fingerprint, fingerprint
from gradblame.source.program import CellEffect

_States = dict[str, tuple[int, Fingerprint]]


class EffectLog:
    """Compares the variables before and after each cell. It keeps none of them alive."""

    def __init__(self) -> None:
        self.is_on = self.trains = False
        self._done: list[CellEffect] = []
        self._cell = ""
        self._variables: Mapping[str, object] = {}
        self._folders: list[str] = []
        self._before: _States = {}

    def begin(self, cell: str, variables: Mapping[str, object], folders: list[str]) -> None:
        """End the cell before this one. `folders` fills with those that a cell makes again."""
        self._variables, self._folders = variables, folders
        now = self._states() if self.is_on else {}
        self._done += self._running(now)
        self._cell, self._before, self.trains = cell if self.is_on else "", now, False
        folders.clear()

    def so_far(self) -> tuple[CellEffect, ...]:
        return (*self._done, *self._running(self._states())) if self.is_on else ()

    def _running(self, now: _States) -> list[CellEffect]:
        if not (self._cell and self.is_on):
            return []
        kept = {
            name: (old, now[name][1])
            for name, (identity, old) in self._before.items()
            if name in now and now[name][0] == identity
        }
        effect = CellEffect(
            self._cell,
            frozenset(now.keys() - kept.keys()),
            frozenset(name for name, (old, new) in kept.items() if old.whole != new.whole),
            frozenset(name for name, (old, new) in kept.items() if old.weights != new.weights),
            frozenset(name for name, (old, new) in kept.items() if old.modes != new.modes),
            self.trains,
            tuple(self._folders),
        )
        return [effect]

    def _states(self) -> _States:
        variables = list(self._variables.items())
        own = ((name, value) for name, value in variables if not name.startswith("__"))
        return {name: (id(value), fingerprint(value)) for name, value in own}
