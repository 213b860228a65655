"""Sums up what happened to the parameters, by module, for the text report and the widget."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from gradblame.model.diagnosis import Diagnosis
from gradblame.model.parameters import ChainLink, ParameterRecord, largest_modules
from gradblame.text import count

_OUTCOMES: dict[ChainLink, str] = {
    "requires-grad": "frozen: does not require grad",
    "loss": "has no path to a loss",
    "gradient": "feeds a loss, but gets no gradient",
    "non-zero": "gradient is always zero",
    "finite": "gradient is not finite",
    "kept": "gradient is cleared before the update",
    "updater": "gets a gradient, but nothing updates it",
    "moves": "updated, but its values stay the same",
}
_STOPS = {"requires-grad": "frozen", "gradient": "no gradient", "updater": "no update"}


class ModuleRow(NamedTuple):
    """The parameters of one module that have the same fate."""

    module: str
    size: int
    first: ParameterRecord

    @property
    def has_failed(self) -> bool:
        return bool(self.first.failed or self.first.stopped)

    @property
    def outcome(self) -> str:
        if self.first.failed:
            return _OUTCOMES.get(self.first.failed, f"fails at {self.first.failed}")
        if self.first.stopped == "non-zero":
            return f"gradient is zero from step {self.first.last_step:,} or earlier"
        if stop := self.first.stopped:
            return f"stopped after step {self.first.last_step:,}: {_STOPS.get(stop, stop)}"
        return "learned" if self.first.moved else "updated"

    @property
    def reason(self) -> str:
        """The kind that explains a failure, with its line. To be frozen needs no reason."""
        first = self.first
        if first.kind:
            return f"{first.kind}, {first.blame}" if first.blame else first.kind
        is_plain = (first.failed or first.stopped) in ("", "requires-grad")
        return str(first.blame or "") if is_plain or first.blame else "cause unknown"


def parameter_summary(diagnosis: Diagnosis) -> str:
    """Return one sentence, or nothing if no parameter was seen."""
    records = diagnosis.parameters
    if not records:
        return ""
    if not _has_trained(diagnosis):
        return f"Parameters: no update was seen for {count(len(records), 'tensor')}."
    passed = [one for one in records if not one.failed]
    verb = "learned" if all(one.moved for one in passed) else "updated"
    stops = sum(bool(one.stopped) for one in passed)
    later = f", and {stops:,} of them then stopped" if stops else ""
    return f"Parameters: {len(passed):,} of {len(records):,} {verb}{later}."


def module_rows(diagnosis: Diagnosis) -> list[ModuleRow]:
    """Return the rows: explained failures, other failures, frozen modules, and then the rest."""
    if not _has_trained(diagnosis):
        return []
    groups: dict[object, list[ParameterRecord]] = {}
    for one in diagnosis.parameters:
        line = one.kind if one.blame == one.made else (one.kind, one.blame)
        fate = one.failed, one.moved and not one.failed, one.stopped, one.last_step, line
        groups.setdefault(fate, []).append(one)
    every, rows = {one.name for one in diagnosis.parameters}, []
    for group in groups.values():
        names = [one.name for one in group]
        modules = largest_modules(names, every.difference(names))
        firsts = dict(zip(reversed(modules), reversed(group), strict=True))
        for module, size in Counter(modules).items():
            rows.append(ModuleRow(module or "(no name)", size, firsts[module]))
    return sorted(rows, key=_rank)


def _has_trained(diagnosis: Diagnosis) -> bool:
    """Whether training got far enough for a table. An error can end it before its first step."""
    return bool(diagnosis.steps) or any(
        one.updates or one.kind or not one.failed for one in diagnosis.parameters
    )


def _rank(row: ModuleRow) -> tuple[bool, bool, bool]:
    return not row.has_failed, not row.first.kind, row.first.failed == "requires-grad"
