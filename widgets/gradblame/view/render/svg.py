"""Writes a laid-out diagram as SVG elements, which static/graph.css styles."""

from __future__ import annotations

import math
from html import escape
from itertools import accumulate, count

from gradblame.text import one_line
from gradblame.view.graph.diagram import (
    Box,
    Diagram,
    GradientLabel,
    GradientLook,
    Link,
    Row,
    slot_id,
)
from gradblame.view.render import metrics
from gradblame.view.render.metrics import Layout, Point

_ARROW = 7
_GRADIENT_SIGNS: dict[GradientLook, str] = {
    "finite": "M8 11.5v-8m-3 3l3 -3l3 3",
    "zero": "M4.5 7.5a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0",
    "none": "M4.5 7.5h7",
    "nan": "M8 3l4.5 8.5h-9z",
}
"""An arrow, a ring, a dash and a triangle."""


def diagram_svg(diagram: Diagram, layout: Layout) -> str:
    """Return the links and then the boxes, in the order in which a screen reader reads them."""
    faults_last = sorted(diagram.links.values(), key=lambda link: link.kind != "flow")
    in_reading_order = sorted(diagram.boxes.values(), key=lambda box: layout.centres[box.id][::-1])
    links = [_link(diagram, link, layout) for link in faults_last]
    return "".join([*links, *(_box(box, layout) for box in in_reading_order)])


def text(content: str, x: float, y: float, style: str, attributes: str = "") -> str:
    content = escape(one_line(content))
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}"{attributes}>{content}</text>'


def cross(x: float, y: float) -> str:
    """Return a ✕ as a path, since not every font has that character."""
    return f'<path class="gb-cross" d="M{x:.1f} {y - 4:.1f}l8 8m0 -8l-8 8"/>'


def outline(kind: str, width: float, height: float) -> str:
    """Return a box's shape. Each kind has its own, so that colour is never the only sign."""
    size = f'width="{width:g}" height="{height:g}"'
    if kind == "culprit":
        point, middle = min(10, height / 3), height / 2
        path = f"M0 {middle:g}L{point:g} 0H{width - point:g}L{width:g} {middle:g}"
        return f'<path class="gb-shape" d="{path}L{width - point:g} {height:g}H{point:g}z"/>'
    radius = min(13, height / 2) if kind in ("leaf", "value") else 3
    behind = f'<rect class="gb-stack" x="4" y="4" {size} rx="3"/>' if kind == "fold" else ""
    return f'{behind}<rect class="gb-shape" {size} rx="{radius:g}"/>'


def pill(look: GradientLook, width: float) -> str:
    """Return the shape of a gradient's label. Each look has its own sign and outline."""
    radius = 0 if look == "nan" else 7
    return (
        f'<rect width="{width:g}" height="{metrics.PILL_HEIGHT - 1}" rx="{radius}"/>'
        f'<path d="{_GRADIENT_SIGNS[look]}"/>'
    )


def _box(box: Box, layout: Layout) -> str:
    centre, (width, height) = layout.centres[box.id], layout.size_of(box)
    rows = [_row(box, row, index, width) for index, row in enumerate(box.rows)]
    spoken = "; ".join(f"{row.name} {row.remark}".strip() for row in box.rows)
    state = [("broken", box.broken), ("folded", box.kind == "fold"), (box.tag, box.tag)]
    spoken = ", ".join([spoken, *(word for word, holds in state if holds)])
    return (
        f'<g class="gb-box gb-{box.kind}{_broken(box.broken)}" data-id="{box.id}" role="button" '
        f'aria-label="{escape(one_line(spoken))}" '
        f'transform="translate({centre[0] - width / 2:.1f} {centre[1] - height / 2:.1f})">'
        f"{outline(box.kind, width, height)}{''.join(rows)}{_tag(box.tag)}</g>"
    )


def _row(box: Box, row: Row, index: int, width: float) -> str:
    left = metrics.PADDING + (10 if box.kind == "culprit" else 0)
    y = 5 + metrics.ROW_HEIGHT * index + 12.5
    glyph = ""
    if row.broken:
        glyph = cross(left, y - 4)
    elif row.style == "saves":
        glyph = f'<circle cx="{left + 4}" cy="{y - 4}" r="4"/>'
    elif row.style == "stop":
        glyph = f'<path class="gb-halt" d="M{left + 4} {y - 9}l5 5l-5 5l-5 -5z"/>'
    elif metrics.indent(box, row):
        glyph = f'<path class="gb-plus" d="M{left} {y - 4}h9m-4.5 -4.5v9"/>'
    font = "gb-code" if metrics.is_code(row) else "gb-prose"
    name = text(metrics.name_of(row), left + metrics.indent(box, row), y, f"gb-name {font}")
    remark = text(metrics.remark_of(row), width - left, y, "gb-remark") if row.remark else ""
    slot = f' data-slot="{slot_id(row.slot)}"' if row.slot else ""
    return f'<g class="gb-row gb-{row.style}{_broken(row.broken)}"{slot}>{glyph}{name}{remark}</g>'


def _tag(tag: str) -> str:
    if not tag:
        return ""
    width = metrics.prose_width(tag) + 14
    return (
        f'<g class="gb-tag gb-tag-{tag}" transform="translate(-6 -10)">'
        f'<rect width="{width:.1f}" height="15" rx="7"/>{text(tag, width / 2, 11.5, "")}</g>'
    )


def _link(diagram: Diagram, link: Link, layout: Layout) -> str:
    start, *rest = layout.curves[link.id]
    tip = rest[-1]
    before = next((point for point in reversed([start, *rest]) if point != tip), start)
    angle = math.atan2(tip[1] - before[1], tip[0] - before[0])
    rest[-1] = (tip[0] - _ARROW * 0.8 * math.cos(angle), tip[1] - _ARROW * 0.8 * math.sin(angle))
    path = f"M{start[0]:.1f} {start[1]:.1f}C" + " ".join(f"{x:.1f} {y:.1f}" for x, y in rest)
    turn = f"translate({tip[0]:.1f} {tip[1]:.1f}) rotate({math.degrees(angle):.0f})"
    attributes = f' data-slot="{slot_id(link.slot)}"' if link.slot else ""
    if link.label:
        ends = [diagram.boxes[end].rows[0].name for end in (link.tail, link.head)]
        what = "broken edge" if link.kind == "broken" else "edge"
        spoken = f"{what} from {ends[0]} to {ends[1]}: {'; '.join(link.lines)}"
        attributes += f' role="button" aria-label="{escape(one_line(spoken))}"'
    return (
        f'<g class="gb-link gb-{link.kind}{_broken(link.kind == "broken")}" '
        f'data-id="{escape(link.id)}"{attributes}>'
        f'<path class="gb-hit" d="{path}"/><path class="gb-line" d="{path}"/>'
        f'<path class="gb-arrow" transform="{turn}" d="M0 0l-{_ARROW} 3.5v-7z"/>'
        f"{_beside(link, layout.labels[link.id]) if link.lines else ''}</g>"
    )


def _beside(link: Link, centre: Point) -> str:
    """Return a link's label and its gradients, one under the other."""
    width, height = metrics.label_size(link)
    left, top = centre[0] - width / 2 + 2, centre[1] - height / 2
    parts = [_label(link, left, top)] if link.label else []
    top += metrics.table_size(link)[1]
    for index, gradient in enumerate(link.gradients):
        parts.append(_gradient(gradient, left, top + index * metrics.PILL_HEIGHT))
    return "".join(parts)


def _label(link: Link, left: float, top: float) -> str:
    width, height = metrics.table_size(link)
    lefts = list(accumulate(metrics.column_widths(link), initial=7.0))
    entries = [
        text(entry.text, x, y, f"gb-entry gb-entry-{entry.style}", _when(entry.when))
        for y, row in zip(count(metrics.LABEL_HEIGHT + 10, metrics.TABLE_ROW_HEIGHT), link.table)
        for x, entry in zip(lefts, row, strict=False)
        if entry.text
    ]
    title = text(metrics.label_of(link.label), metrics.label_indent(link), 14.5, "gb-remark")
    return (
        f'<g class="gb-label" transform="translate({left:.1f} {top:.1f})">'
        f'<rect width="{width - 4}" height="{height}" rx="4"/>'
        f"{cross(7, 10)}{title}{''.join(entries)}</g>"
    )


def _gradient(gradient: GradientLabel, left: float, top: float) -> str:
    shape = pill(gradient.look, metrics.pill_width(gradient) - 4)
    return (
        f'<g class="gb-gradient gb-grad-{gradient.look}"{_when(gradient.when)} '
        f'transform="translate({left:.1f} {top + 0.5:.1f})">'
        f"{shape}{text(gradient.text, metrics.GLYPH + 2, 12, '')}</g>"
    )


def _when(when: str) -> str:
    return f' data-when="{escape(when)}"' if when else ""


def _broken(broken: bool) -> str:
    return " is-broken" if broken else ""
