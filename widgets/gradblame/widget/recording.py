"""Records a live widget for a page without a kernel, where `renderRecorded` shows it."""

from __future__ import annotations

from gradblame.model.errors import GradblameError
from gradblame.model.judgement import Verdict
from gradblame.view.graph.subject import Subject
from gradblame.view.render import assets
from gradblame.view.render.export import without_home
from gradblame.view.render.page import Page, pages_of, to_json
from gradblame.view.render.saved_page import SavedEdit, SavedPage, unfold_ahead
from gradblame.widget.widget import DiagnosisWidget, displayed

RECORDING_BYTES = 330_000
"""Opened folds fill a recording up to this size."""
_FIRST_FOLDS_BYTES = 60_000
"""The original graph's folds get this much even in a recording that is already larger."""


def record(widget: DiagnosisWidget) -> str:
    """Judge each offered edit, and return JSON that can stand in a script element."""
    originals, bench = widget.pages.originals, widget.workbench
    drawn: dict[str, tuple[int, list[Subject], Page]] = {}

    def index_of(subjects: list[Subject], verdict: Verdict | None = None) -> int:
        [page] = pages_of((subjects, verdict))
        return drawn.setdefault(to_json(page), (len(drawn), subjects, page))[0]

    index_of(originals)
    saved = SavedPage([], {}, [], torch=originals[0].diagnosis.torch_version.partition("+")[0])
    if bench:
        saved.file, saved.originals = bench.offer.file, bench.offer.texts
        for label, edit in bench.offer.edits:
            if (trial := bench.apply(edit, bench.offer.limits)) is None:
                raise GradblameError(f'The trial of "{label}" was cancelled.')
            panels = range(len(originals) * trial.drawable)
            pairs = (widget.pages.compared(edit, panel) for panel in panels)
            graphs = [(index_of(old), index_of(new, trial.card.verdict)) for old, new in pairs]
            saved.edits.append(SavedEdit(label, edit, trial.card, graphs))
    saved.pages = [page for *_, page in drawn.values()]
    # The original's folds come first, and each edit's own graph next.
    runs = [list(zip(subjects, page.panels, strict=True)) for _, subjects, page in drawn.values()]
    for group, least in ((runs[0], _FIRST_FOLDS_BYTES), ([run[0] for run in runs[1:]], 0)):
        unfold_ahead(group, max(RECORDING_BYTES - len(to_json(saved).encode()), least))
    return assets.script_safe(to_json(without_home(saved)))


def record_latest() -> list[str]:
    """Return a recording of each widget that cells have shown since the last call, in order."""
    widgets = list(displayed.values())
    displayed.clear()
    return [record(widget) for widget in widgets]
