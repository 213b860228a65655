"""Computes the positions of a diagram's boxes and links."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from gradblame.view.graph.diagram import Diagram, Link
from gradblame.view.render import graphviz_runner, metrics
from gradblame.view.render.column import in_column
from gradblame.view.render.metrics import MARGIN, Layout, Point

_EMPTY = Layout(0, 0, {}, {}, {})
_FIRST_FAULT_WEIGHT = 2000
"""It makes the first broken edge vertical, so that both of its ends fit a narrow pane. Graphviz
multiplies the weights within a `group` by 100, and this must be larger."""


def lay_out(diagrams: Sequence[Diagram]) -> list[Layout]:
    """Return a layout for each diagram.

    One process lays out all of them, since starting it takes longer than a layout.
    """
    if not any(diagram.boxes for diagram in diagrams):
        return [_EMPTY for _ in diagrams]
    try:
        sources = tuple(map(_outline, diagrams))
        output = graphviz_runner.run_graphviz(sources, "json0", graphviz_runner.TIME_LIMIT)
    except graphviz_runner.LayoutError as error:
        return [
            in_column(diagram, f"{error}, so this is a simpler view.") if diagram.boxes else _EMPTY
            for diagram in diagrams
        ]
    layouts = []
    for diagram in diagrams:
        placed, end = json.JSONDecoder(strict=False).raw_decode(output)
        output = output[end:].lstrip()
        layouts.append(_read(diagram, placed))
    return layouts


def _outline(diagram: Diagram) -> str:
    """Return DOT source that holds the sizes of the boxes and labels, and no text."""
    number = {box: index for index, box in enumerate(diagram.boxes)}
    links = diagram.links.values()
    gap = 0.28 if any(link.label for link in links) else 0.3
    gap = 0.2 if any(link.gradients for link in links) else gap  # their labels add to each gap
    lines = [
        f"digraph {{ nodesep=0.22 ranksep={gap}",
        'node [shape=box fixedsize=true label=""] edge [dir=none]',
    ]
    for box in diagram.boxes.values():
        width, height = metrics.box_size(box)
        spine = " group=spine" if box.kind in ("call", "fold") else ""
        lines.append(f"{number[box.id]} [width={width / 72:.3f} height={height / 72:.3f}{spine}]")
    for index, link in enumerate(diagram.links.values()):
        tail, head = (link.head, link.tail) if link.upward else (link.tail, link.head)
        size = 'width="{}" height="{}"'.format(*metrics.label_size(link))
        room = f' label=<<table {size} fixedsize="true"><tr><td></td></tr></table>>'
        attributes = f"id={index} weight={_weight(diagram, link)}{room if link.lines else ''}"
        lines.append(f"{number[tail]} -> {number[head]} [{attributes}]")
    return "\n".join([*lines, "}"])


def _weight(diagram: Diagram, link: Link) -> int:
    """Return a weight that keeps the ops in a straight line, and each leaf next to its op."""
    if diagram.focus and link.id == diagram.focus[0][0]:
        return _FIRST_FAULT_WEIGHT
    if link.kind == "write":
        return 1 if link.upward else 4
    return 8 if diagram.boxes[link.tail].kind in ("call", "fold") else 2


def _read(diagram: Diagram, placed: dict[str, Any]) -> Layout:
    left, bottom, right, top = map(float, placed.get("bb", "0,0,0,0").split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return x - left + MARGIN, top - y + MARGIN

    boxes, links = list(diagram.boxes), list(diagram.links.values())
    centres = {boxes[int(node["name"])]: point(node["pos"]) for node in placed.get("objects", ())}
    curves, labels = {}, {}
    for edge in placed.get("edges", ()):
        link = links[int(edge["id"])]
        points = [point(text) for text in edge.get("pos", "").split()]
        points = points[::-1] if link.upward else points
        curves[link.id] = points or _direct(centres[link.tail], centres[link.head])
        if link.lines:
            labels[link.id] = point(edge["lp"]) if "lp" in edge else curves[link.id][1]
    return Layout(right - left + 2 * MARGIN, top - bottom + 2 * MARGIN, centres, curves, labels)


def _direct(start: Point, end: Point) -> list[Point]:
    return [start, start, end, end]
