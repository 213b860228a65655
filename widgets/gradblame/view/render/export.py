"""Writes a diagnosis as a file to pass on: an HTML page, a picture or a Graphviz graph."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import TypeVar

import graphviz
import msgspec
from msgspec import Struct

from gradblame.model.diagnosis import Diagnosis
from gradblame.text import one_line
from gradblame.view.graph.builder import build_diagram
from gradblame.view.graph.subject import Subject, subjects_of
from gradblame.view.render import assets
from gradblame.view.render.page import Request, pages_of, to_json
from gradblame.view.render.picture import picture_svg
from gradblame.view.render.saved_page import SavedEdit, SavedPage, unfold_ahead
from gradblame.view.render.shown_edit import ShownEdit

Data = TypeVar("Data", bound=Struct)

UNFOLDED_BYTES = 500_000
"""Room in a page for views with a fold opened, which are drawn beforehand."""

_NODE_STYLES = {
    "call": {"shape": "box"},
    "fold": {"shape": "box3d"},
    "leaf": {"shape": "box", "style": "rounded"},
    "value": {"shape": "box", "style": "rounded,dashed"},
    "outcome": {"shape": "box", "penwidth": "2.5"},
    "culprit": {"shape": "hexagon", "color": "#b3261e"},
}
_EDGE_STYLES = {
    "flow": {},
    "carrier": {"penwidth": "2.5"},
    "constant": {"style": "dotted"},
    "write": {"color": "#b3261e"},
    "broken": {"color": "#b3261e", "fontcolor": "#b3261e", "style": "dashed", "penwidth": "2.5"},
}


def to_html(diagnosis: Diagnosis) -> str:
    """Return one page that needs no network and no kernel."""
    return html_of(subjects_of(diagnosis))


def to_svg(diagnosis: Diagnosis) -> str:
    """Return the picture of the first finding."""
    return svg_of((subjects_of(diagnosis)[0], (), ()))


def html_of(subjects: list[Subject], panel: int = 0, edit: ShownEdit | None = None) -> str:
    """Return the page of one run's subjects. It opens on `panel`, with the edit and its verdict."""
    subjects, edit = _all_without_home(subjects), edit and without_home(edit)
    [page] = pages_of((subjects, edit.verdict_of_graph if edit else None))
    unfold_ahead(zip(subjects, page.panels, strict=True), UNFOLDED_BYTES)
    saved = SavedPage([page], {}, [], panel)
    if edit:
        graphs = [(0, 0)] * len(subjects) * (edit.side != "original")
        edits = [SavedEdit("", edit.texts, edit.card, graphs)]
        saved = SavedPage([page], edit.originals, edits, panel, edit.side)
    title = f"{edit.card.verdict} edit" if edit and edit.card else page.panels[panel].title
    parts = {
        "title": escape(one_line(f"gradblame: {title}")),
        "style": assets.stylesheet(),
        "page": assets.script_safe(to_json(saved)),
        "script": assets.script(),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], assets.read("export.html"))


def svg_of(request: Request, edit: ShownEdit | None = None) -> str:
    """Return the picture of one graph, under the edit and its verdict."""
    subject, opened, revealed = request
    [subject] = _all_without_home([subject])
    return picture_svg((subject, opened, revealed), edit and without_home(edit))


def to_digraph(diagnosis: Diagnosis) -> graphviz.Digraph:
    """Return the same boxes and links as the picture, to restyle or render with Graphviz."""
    diagram = build_diagram(subjects_of(without_home(diagnosis))[0])
    font = {"fontname": "Helvetica", "fontsize": "11"}
    digraph = graphviz.Digraph(node_attr=font, edge_attr=font)
    for box in diagram.boxes.values():
        rows = [f"{'✕ ' * row.broken}{row.name}   {row.remark}".strip() for row in box.rows]
        digraph.node(box.id, _label(rows), **_NODE_STYLES[box.kind])
    for link in diagram.links.values():
        lines = [f" {line}" for line in link.lines]
        if lines and link.kind == "broken":
            lines[0] = f" ✕{lines[0]}"
        label = _label(lines) if lines else None
        digraph.edge(link.tail, link.head, label, **_EDGE_STYLES[link.kind])
    return digraph


def without_home(data: Data) -> Data:
    """Return the data with "~" for the home folder, whose path names its owner."""
    home = Path.home()
    if home == home.parent:
        return data
    spellings = {str(home), home.as_posix(), str(home).replace("\\", "\\\\")}
    in_json = "|".join(re.escape(json.dumps(one, ensure_ascii=False)[1:-1]) for one in spellings)
    text, found = re.subn(rf"(?:{in_json})(?![\w-])", "~", to_json(data))
    return msgspec.json.decode(text, type=type(data)) if found else data


def _all_without_home(subjects: list[Subject]) -> list[Subject]:
    diagnosis = without_home(subjects[0].diagnosis)
    if diagnosis is subjects[0].diagnosis:
        return subjects
    return [
        replace(
            one,
            diagnosis=diagnosis,
            graph=without_home(one.graph),
            finding=one.finding and without_home(one.finding),
        )
        for one in subjects
    ]


def _label(lines: list[str]) -> str:
    """Return an escaped label. Graphviz reads backslashes and entities even in a plain one."""
    escaped = (one_line(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines)
    return str(graphviz.nohtml("".join(f"{line}\\l" for line in escaped)))
