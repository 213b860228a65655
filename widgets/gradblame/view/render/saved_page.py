"""Holds all that the widget shows without a kernel: in an exported page, or as a recording."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from gradblame.view.graph.subject import Subject
from gradblame.view.render.page import Page, Panel, draw, to_json
from gradblame.view.render.shown_edit import Side, Texts
from gradblame.view.render.verdict_card import VerdictCard

UNFOLDED_NODES = 50_000
"""Each view with a fold opened costs a pass over its graph. This bounds the time."""


class SavedEdit(Struct):
    """An edit, with its verdict if it was run."""

    label: str
    texts: Texts
    card: VerdictCard | None
    graphs: list[tuple[int, int]]
    """For each panel of the first page: the indices of the pages before and after the edit."""


class SavedPage(Struct):
    """The data of a widget that has no kernel to ask."""

    pages: list[Page]
    """It opens on the first."""
    originals: Texts
    edits: list[SavedEdit]
    panel: int = 0
    side: Side = "original"
    file: str = ""
    """The cell whose `edits` a recording offers. An export has none, and opens on its one edit."""
    torch: str = ""
    """The release under which the verdicts were recorded."""


def unfold_ahead(panels: Iterable[tuple[Subject, Panel]], room: int) -> None:
    """Add views with one more fold open to the panels, outer folds first, up to `room` bytes."""
    nodes = UNFOLDED_NODES
    level = [(subject, panel, panel.view) for subject, panel in panels]
    while level and room > 0:
        wanted: list[tuple[Subject, Panel, list[str]]] = []
        expected = 0
        for subject, panel, view in level:
            for fold in view.folds:
                if fold in panel.unfolded or any(
                    p is panel and o[-1] == fold for _, p, o in wanted
                ):
                    continue
                if expected < room and nodes >= len(subject.graph.nodes):
                    expected += 2 * len(view.whole.svg)
                    nodes -= len(subject.graph.nodes)
                    wanted.append((subject, panel, [*view.opened, fold]))
        views = draw([(subject, opened, ()) for subject, _, opened in wanted])
        level = []
        for (subject, panel, opened), view in zip(wanted, views, strict=True):
            # The page looks details up in the first view, so each is sent once.
            added = {key: one for key, one in view.details.items() if key not in panel.view.details}
            view.details = {}
            room -= len(to_json(view)) + len(to_json(added))
            if room > 0:
                panel.view.details.update(added)
                panel.unfolded[opened[-1]] = view
                level.append((subject, panel, view))
