"""Describes an edit that is on show, so that its graph never appears without its verdict."""

from __future__ import annotations

import difflib
from typing import Literal

from msgspec import Struct

from gradblame.model.judgement import Verdict
from gradblame.view.graph.subject import Subject, headline
from gradblame.view.render.verdict_card import VerdictCard

Texts = dict[str, str]
"""The whole text of each of some cells or files, by its name."""
Side = Literal["original", "before", "after"]
"""Whose graph is on show. `before` is the original's, with what the edit removes tagged."""

_DOUBTS: dict[Verdict, str] = {
    "masked": "No edge is broken, but this edit is wrong",
    "failing": "No edge is broken, but the edited code still fails",
    "unchecked": "No edge is broken, but the edit could not be checked",
}


class ShownEdit(Struct, frozen=True):
    """An edit and its verdict, as an export holds them."""

    originals: Texts
    texts: Texts
    card: VerdictCard | None
    """None where the edit has not been run."""
    side: Side

    @property
    def verdict_of_graph(self) -> Verdict | None:
        return self.card.verdict if self.card and self.side == "after" else None

    def changed_lines(self) -> list[str]:
        """Return the changed lines between their neighbours, numbered as the graph's code is."""
        lines, skipped = [], "-" if self.side == "after" else "+"
        for file, text in self.texts.items():
            old, new = self.originals[file].split("\n"), text.split("\n")
            number = 0
            for line in list(difflib.unified_diff(old, new, n=2))[2:]:
                if line.startswith("@@"):
                    number = int(line.split()[2 if skipped == "-" else 1][1:].partition(",")[0])
                    lines.append(f"{file}:")
                else:
                    lines.append(f"{'' if line[0] == skipped else number:>3} {line[0]} {line[1:]}")
                    number += line[0] != skipped
        return lines


def heading_of(subject: Subject, verdict: Verdict | None = None) -> tuple[str, str]:
    """Return a graph's badge and title. The graph of a wrong edit is never called healthy."""
    if subject.finding and not subject.is_warning:
        return subject.finding.kind, subject.finding.title
    if subject.diagnosis.own_fault:
        return "unchecked", headline(subject)
    if verdict in _DOUBTS:
        return verdict, _DOUBTS[verdict]
    if subject.finding:
        return "warning", f"{subject.finding.kind}: {subject.finding.title}"
    if verdict is None and subject.diagnosis.ended_early:
        return "unchecked", "No findings so far, but the run ended early"
    return "healthy", headline(subject)
