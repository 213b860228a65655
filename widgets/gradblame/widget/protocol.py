"""The data that the kernel and the widget's JavaScript exchange.

`python scripts/js_types.py` writes the same shapes to static/shapes.d.ts.
"""

from __future__ import annotations

from msgspec import Struct

from gradblame.model.judgement import Need
from gradblame.source.rerun_steps import Advice
from gradblame.trial import Limits
from gradblame.view.render.page import Page
from gradblame.view.render.shown_edit import Side, Texts
from gradblame.view.render.verdict_card import VerdictCard


class Offer(Struct):
    """What the learner may edit and try."""

    file: str
    """The cell that the report is about."""
    texts: Texts
    edits: list[tuple[str, Texts]]
    """A lesson's edits, by their labels."""
    findable: bool
    limits: Limits
    notice: str
    """A warning to read before the first trial."""
    remedy: Advice | None
    """What to run without an edit, for a fault in the state of the kernel."""


class Opening(Struct):
    """All that the widget needs for its first drawing."""

    id: str
    page: Page
    offer: Offer | None


class GraphChoice(Struct):
    """Names the graph that is on show."""

    edit: Texts
    side: Side
    panel: int
    after_panel: int


class EditGraphs(Struct):
    """The two runs round an edit, with their differences tagged."""

    before: Page
    after: Page


class TriedEdit(Struct):
    """An edit and its verdict."""

    edit: Texts
    card: VerdictCard
    drawable: bool
    """Whether the edited program made a graph."""
    cells: Texts
    """The edit as it goes into the notebook. A module's may go into the cell that writes it."""
    replaced: Texts
    """The texts of those cells before it."""
    files: list[str]
    """The files that the kernel must write."""


class FoundFix(Struct):
    """An edit that a search derived. It has no `trial` until it has been run."""

    title: str
    edit: Texts
    trial: TriedEdit | None


class FixSearch(Struct):
    """A search for fixes, finished or as it stands."""

    fixes: list[FoundFix]
    originals: Texts
    summary: str
    problem: str
    """Why there was nothing to search from. It may be a traceback."""
    notes: tuple[str, ...]
    needs: Need
    progress: str
    tried: int
    planned: int
    done: bool


class JobUpdate(Struct, omit_defaults=True):
    """News of the running job, which the kernel sends unasked."""

    search: FixSearch | None = None
    running: str = ""
    """What the trial is doing, as a sentence."""
    line: str = ""
    """The user's line that the trial is running."""


class Recalled(Struct):
    """What has been judged so far, for a page that was reloaded."""

    trials: list[TriedEdit]
    search: FixSearch | None
