"""Measures boxes and labels. Graphviz gets these sizes and no text, so no name can break it."""

from __future__ import annotations

from dataclasses import dataclass
from unicodedata import east_asian_width

from gradblame.view.graph.diagram import Box, GradientLabel, Link, Row
from gradblame.view.graph.words import clipped, path_tail

Point = tuple[float, float]

MARGIN = 14
PADDING = 9
ROW_HEIGHT = 17
LABEL_HEIGHT = 20
TABLE_ROW_HEIGHT = 15
PILL_HEIGHT = 17
GLYPH = 14
"""Room for the ✕ before a broken row, or the + before a fold's title."""
_GAP = 12
_COLUMN_GAP = 9
_NAME_LIMIT = 34
_PATH_LIMIT = 22
_LABEL_LIMIT = 44


@dataclass(frozen=True)
class Layout:
    """The size of a diagram and the positions in it, by id."""

    width: float
    height: float
    centres: dict[str, Point]
    curves: dict[str, list[Point]]
    """Cubic Bézier control points, from tail to head."""
    labels: dict[str, Point]
    note: str = ""
    box_width: float = 0
    """A box that needs less is widened to this."""

    def size_of(self, box: Box) -> Point:
        width, height = box_size(box)
        return max(width, self.box_width), height


def code_width(text: str, size: float = 12) -> float:
    return size * sum(1.0 if east_asian_width(char) in "WF" else 0.61 for char in text)


def prose_width(text: str, size: float = 12) -> float:
    """Return a little more than the width in Arial. graph.css scales other fonts to it."""
    wide = sum(east_asian_width(char) in "WF" for char in text)
    narrow = sum(char in " .,:·[]iljtfr1" for char in text)
    capitals = sum(char.isupper() or char in "mw" for char in text)
    return size * (0.57 * len(text) + 0.45 * wide - 0.2 * narrow + 0.2 * capitals)


def name_of(row: Row) -> str:
    limit = _NAME_LIMIT if row.remark or is_code(row) else _LABEL_LIMIT
    return clipped(path_tail(row.name, _PATH_LIMIT), limit)


def remark_of(row: Row) -> str:
    return clipped(row.remark, _NAME_LIMIT)


def label_of(text: str) -> str:
    return clipped(text, _LABEL_LIMIT)


def is_code(row: Row) -> bool:
    return row.is_code or row.style == "title"


def indent(box: Box, row: Row) -> int:
    is_fold = box.kind == "fold" and row.style == "title"
    has_glyph = row.broken or row.style in ("saves", "stop") or is_fold
    return GLYPH if has_glyph else 0


def box_size(box: Box) -> tuple[float, float]:
    widths = [
        indent(box, row)
        + (code_width if is_code(row) else prose_width)(name_of(row))
        + (_GAP + prose_width(remark_of(row), 12) if row.remark else 0)
        for row in box.rows
    ]
    point = 10 if box.kind == "culprit" else 0
    return round(max(widths) + 2 * (PADDING + point)), len(box.rows) * ROW_HEIGHT + 10


def label_indent(link: Link) -> int:
    return 7 + GLYPH * (link.kind == "broken")


def column_widths(link: Link) -> list[float]:
    """Return the width of each column of a link's table, with the gap after it."""
    return [
        max(prose_width(entry.text) for entry in column) + _COLUMN_GAP
        for column in zip(*link.table, strict=True)
    ]


def table_size(link: Link) -> tuple[int, int]:
    """Return the size of a link's label together with the rows under it."""
    if not link.label:
        return 0, 0
    height = LABEL_HEIGHT + TABLE_ROW_HEIGHT * len(link.table) + (3 if link.table else 0)
    title = prose_width(label_of(link.label), 12.5) + label_indent(link) + 10
    return round(max(title, sum(column_widths(link)) + 8)), height


def pill_width(gradient: GradientLabel) -> int:
    return round(prose_width(gradient.text) + GLYPH + 14)


def label_size(link: Link) -> tuple[int, int]:
    """Return the size of all that is written beside a link."""
    width, height = table_size(link)
    width = max([width, *map(pill_width, link.gradients)])
    return width, height + PILL_HEIGHT * len(link.gradients)
