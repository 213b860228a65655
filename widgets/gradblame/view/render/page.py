"""Returns all that the browser needs to show a diagnosis, as plain data."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from gradblame.model.finding import Label
from gradblame.model.judgement import Verdict
from gradblame.model.site import Source
from gradblame.text import times
from gradblame.view.graph import words
from gradblame.view.graph.builder import build_diagram
from gradblame.view.graph.diagram import Diagram
from gradblame.view.graph.inspector import Details, Inspector
from gradblame.view.graph.story import story_of
from gradblame.view.graph.subject import Subject
from gradblame.view.render.column import in_column
from gradblame.view.render.layout import lay_out
from gradblame.view.render.legend import legend_of
from gradblame.view.render.metrics import Layout, Point, label_size
from gradblame.view.render.parameter_sheet import ParameterSheet, sheet_of
from gradblame.view.render.shown_edit import heading_of
from gradblame.view.render.svg import diagram_svg
from gradblame.view.timeline.moments import Timeline
from gradblame.view.timeline.replay import timeline_of

_MOST_NAMES = 4000


class Picture(Struct):
    """A diagram that has been laid out."""

    svg: str
    size: tuple[float, float]
    areas: dict[str, tuple[int, int, int, int]]
    """Each box's left, top, right and bottom."""
    labels: dict[str, tuple[int, int, int, int]]
    """The same for each link's label."""
    focus: list[list[str]]
    folded: dict[str, list[str]]
    """For a link of a story: the boxes of the whole graph that it stands for."""


class View(Struct):
    """One graph, folded one way."""

    whole: Picture
    story: Picture | None
    """It opens on this, if no fold has been opened."""
    folds: list[str]
    legend: list[tuple[str, str]]
    timeline: Timeline
    details: dict[str, Details]
    spans: list[tuple[int, str]]
    """Each box holds the nodes from this id up to the next entry's."""
    opened: list[str]
    revealed: list[int]
    note: str


class Panel(Struct):
    """One finding, or one healthy graph."""

    has_finding: bool
    badge: str
    title: str
    tab: str
    iteration: int
    """See `Subject.iteration`."""
    labels: tuple[Label, ...]
    notes: tuple[str, ...]
    error: str
    names: list[tuple[str, int]]
    """For the search: a name, and a node that bears it."""
    view: View
    unfolded: dict[str, View] = {}
    """In an exported page, which has no kernel to ask: the view with that fold opened."""


class Page(Struct):
    """One run of a program."""

    panels: list[Panel]
    sources: tuple[Source, ...]
    notes: tuple[str, ...]
    parameters: ParameterSheet


Request = tuple[Subject, Sequence[str], Sequence[int]]
"""A subject, the folds to open and the nodes to reveal."""


def pages_of(*runs: tuple[Sequence[Subject], Verdict | None]) -> list[Page]:
    """Return a page for each run's subjects. The run of an edit comes with its verdict."""
    views = iter(draw([(subject, (), ()) for run, _ in runs for subject in run]))
    return [
        Page(
            [_panel(subject, verdict, next(views)) for subject in run],
            run[0].diagnosis.sources,
            run[0].diagnosis.notes,
            sheet_of(run),
        )
        for run, verdict in runs
    ]


def draw(requests: Sequence[Request]) -> list[View]:
    """Return a view for each request. One Graphviz process lays all of them out."""
    diagrams = [build_diagram(*request) for request in requests]
    return [
        _view(request, diagram, layout)
        for request, diagram, layout in zip(requests, diagrams, lay_out(diagrams), strict=True)
    ]


def _view(request: Request, diagram: Diagram, layout: Layout) -> View:
    subject, opened, revealed = request
    story = None if opened or revealed else story_of(subject, diagram)
    inspector = Inspector(subject)
    return View(
        _picture(diagram, layout),
        _picture(story, in_column(story)) if story else None,
        [box.id for box in diagram.boxes.values() if box.kind == "fold"],
        legend_of(diagram),
        timeline_of(subject, diagram),
        inspector.details_of(diagram) | (inspector.of_story(story) if story else {}),
        _spans(diagram),
        list(opened),
        list(revealed),
        layout.note,
    )


def _picture(diagram: Diagram, layout: Layout) -> Picture:
    return Picture(
        diagram_svg(diagram, layout),
        (layout.width, layout.height),
        {
            key: _area(layout.centres[key], layout.size_of(box))
            for key, box in diagram.boxes.items()
        },
        {key: _area(at, label_size(diagram.links[key])) for key, at in layout.labels.items()},
        diagram.focus,
        {link.id: link.folded for link in diagram.links.values() if link.folded},
    )


def to_json(data: object) -> str:
    return msgspec.json.encode(data).decode()


def _panel(subject: Subject, verdict: Verdict | None, view: View) -> Panel:
    finding, names = subject.finding, _names(subject)
    badge, title = heading_of(subject, verdict)
    if finding is None:
        call = subject.graph.backwards[-1].site if subject.graph.backwards else None
        code = words.clipped(words.code_at(subject.diagnosis, call), 36)
        tab = f"{code}, {words.place(call)}" if code else "graph"
        labels = (Label("needed", call, "backward starts here"),) if call else ()
        return Panel(
            False, badge, title, tab, subject.iteration, labels, subject.notes, "", names, view
        )
    tab = f"{'warning: ' * subject.is_warning}{finding.kind}, {words.place(finding.blame)}"
    often = [f"It happened {times(finding.count)}."] if finding.count > 1 else []
    notes = (*finding.notes, *often, *subject.notes)
    return Panel(
        True,
        badge,
        title,
        tab,
        subject.iteration,
        finding.labels,
        notes,
        finding.error,
        names,
        view,
    )


def _area(centre: Point, size: Point) -> tuple[int, int, int, int]:
    (x, y), (width, height) = centre, size
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def _names(subject: Subject) -> list[tuple[str, int]]:
    names: dict[str, int] = {}
    for node in subject.graph.nodes:
        if len(names) >= _MOST_NAMES:
            break
        name = words.node_title(node)
        if not node.is_leaf:
            where = f" in {node.module}" if node.module not in name else ""
            name += f"{where} · {node.op_name}"
        names.setdefault(name, node.id)
        for saved in node.saved:
            if saved.source is None and saved.tensor and saved.tensor.name:
                names.setdefault(saved.tensor.name, node.id)
    return list(names.items())


def _spans(diagram: Diagram) -> list[tuple[int, str]]:
    spans: list[tuple[int, str]] = []
    for node, box in sorted(diagram.box_of.items()):
        if not spans or spans[-1][1] != box:
            spans.append((node, box))
    return spans
