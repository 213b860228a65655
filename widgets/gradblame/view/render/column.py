"""Lays a diagram out in one narrow column, without Graphviz: a story, or any graph if that fails.

Each box has a row. The labels of the links that enter it stand side by side above it. A link from
any box but the one before runs along a rail: the guilty line's on the right, others on the left.
"""

from __future__ import annotations

from itertools import pairwise

from gradblame.view.graph.culprits import CULPRIT
from gradblame.view.graph.diagram import Diagram, Link
from gradblame.view.render import metrics
from gradblame.view.render.metrics import MARGIN, Layout, Point

_RAIL = 12
_ABOVE_LABEL, _BELOW_LABEL = 9, 15
_NARROWEST_PORT = 24


def in_column(diagram: Diagram, note: str = "") -> Layout:
    """Return a layout in which all boxes have the same width."""
    order = _in_order(diagram)
    row_of = {box: row for row, box in enumerate(order)}

    def side(link: Link) -> int:
        return (
            0 if row_of[link.head] == row_of[link.tail] + 1 else 1 if link.tail == CULPRIT else -1
        )

    entering: dict[str, list[Link]] = {box: [] for box in order}
    for link in sorted(diagram.links.values(), key=side):
        entering[link.head].append(link)
    rails = _rails([link for link in diagram.links.values() if side(link) < 0], row_of)
    sizes = {box: metrics.box_size(diagram.boxes[box]) for box in order}
    ports = [sum(map(_port_width, links)) for links in entering.values()]
    width = max([*ports, *(size[0] for size in sizes.values())])
    left = MARGIN + _RAIL * max(rails.values(), default=0)
    centres: dict[str, Point] = {}
    labels, tops, y = {}, {}, float(MARGIN)
    for box, links in entering.items():
        height = max((metrics.label_size(link)[1] for link in links), default=0)
        x = left + (width - sum(map(_port_width, links))) / 2
        y += _ABOVE_LABEL * bool(links or centres)
        for link in links:
            labels[link.id] = x + _port_width(link) / 2, y + height / 2
            x += _port_width(link)
        tops[box] = y = y + (height + _BELOW_LABEL) * bool(links or centres)
        centres[box] = left + width / 2, y + sizes[box][1] / 2
        y += sizes[box][1]
    curves = {}
    for link in diagram.links.values():
        (x, level), start = labels[link.id], centres[link.tail][1]
        corners = [(x, start + sizes[link.tail][1] / 2)]
        if way := side(link):
            edge = left + width * (way > 0)
            rail = edge + way * _RAIL * rails.get(link.tail, 1)
            corners = [(edge, start), (rail, start), (rail, level), (x, level)]
        curves[link.id] = _straight([*corners, (x, tops[link.head])])
    right = _RAIL * any(side(link) > 0 for link in diagram.links.values())
    labels = {key: at for key, at in labels.items() if diagram.links[key].lines}
    return Layout(left + width + right + MARGIN, y + MARGIN, centres, curves, labels, note, width)


def _in_order(diagram: Diagram) -> list[str]:
    """Return the ops as they ran, each after the boxes that feed it."""
    feeders: dict[str, list[str]] = {}
    for link in sorted(diagram.links.values(), key=lambda link: link.tail != CULPRIT):
        feeders.setdefault(link.head, []).append(link.tail)
    seen, order = set(), []

    def place(box: str) -> None:
        if box not in seen:
            seen.add(box)
            for feeder in feeders.get(box, ()):
                place(feeder)
            order.append(box)

    for box in diagram.boxes:
        place(box)
    return order


def _rails(links: list[Link], row_of: dict[str, int]) -> dict[str, int]:
    """Return a rail for each tail, from 1. Two tails share one if their links never run abreast."""
    rows: dict[str, set[int]] = {}
    for link in links:
        first, last = sorted((row_of[link.tail], row_of[link.head]))
        rows.setdefault(link.tail, set()).update(range(first, last + 1))
    rails: dict[str, int] = {}
    for tail in sorted(rows, key=lambda tail: len(rows[tail])):
        taken = {rail for other, rail in rails.items() if rows[other] & rows[tail]}
        rails[tail] = min(set(range(1, len(taken) + 2)) - taken)
    return rails


def _port_width(link: Link) -> int:
    return max(metrics.label_size(link)[0], _NARROWEST_PORT)


def _straight(corners: list[Point]) -> list[Point]:
    """Return the control points of straight lines from corner to corner."""
    return [corners[0], *(point for a, b in pairwise(corners) for point in (a, a, b))]
