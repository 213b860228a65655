"""Holds the boxes and links of one picture, before they are laid out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from gradblame.model.site import Site
from gradblame.view.graph.subject import SavedKey


@dataclass(frozen=True)
class Row:
    """A line of a box: a name on the left, a remark on the right."""

    name: str
    remark: str = ""
    style: Literal["title", "saved", "note", "saves", "stop", "number"] = "note"
    broken: bool = False
    slot: SavedKey | None = None
    is_code: bool = False
    """Whether `name` is the user's code. A title always is."""


@dataclass(frozen=True)
class TableEntry:
    """One entry in the table of a broken edge."""

    text: str
    style: Literal["heading", "right", "wrong"] = "heading"
    when: str = ""
    """From when the slider shows it: "born:ID", "broken:ID" or "passed:ID". Empty for always."""


GradientLook = Literal["finite", "zero", "none", "nan"]


@dataclass(frozen=True)
class GradientLabel:
    """The gradient on a link. The look `nan` is for an infinity too."""

    text: str
    look: GradientLook
    when: str


@dataclass
class Box:
    """One shape in the picture: an op, a fold, leaves, a tensor, or a line of the finding."""

    id: str
    kind: Literal["call", "fold", "leaf", "value", "culprit", "outcome"]
    rows: list[Row]
    nodes: list[int] = field(default_factory=list)
    site: Site | None = None
    broken: bool = False
    tag: str = ""
    slot: SavedKey | None = None
    """For a value or a culprit: the saved value that it is about."""


@dataclass
class Link:
    """An arrow between two boxes, which are given by their ids."""

    tail: str
    head: str
    kind: Literal["flow", "broken", "write", "carrier", "constant", "folded"] = "flow"
    label: str = ""
    slot: SavedKey | None = None
    upward: bool = False
    """Laid out from head to tail, so that the guilty line sits among the boxes it affects."""
    table: list[list[TableEntry]] = field(default_factory=list)
    """Under the label of a broken edge: its values, and the gradients that they give.
    The first row and the first column are headings."""
    has_values: bool = False
    """Whether the table holds a tensor's own values from before and after a write."""
    gradients: list[GradientLabel] = field(default_factory=list)
    folded: list[str] = field(default_factory=list)
    """In a story: the boxes that the link stands for."""

    @property
    def lines(self) -> list[str]:
        """All that is written beside the link, as plain lines."""
        rows = [
            f"{row[0].text}: "
            + ", ".join(
                f"{top.text} {one.text}"
                for top, one in zip(self.table[0], row, strict=True)
                if top.text
            )
            for row in self.table[1:]
        ]
        return [*filter(None, [self.label]), *rows, *(one.text for one in self.gradients)]

    @property
    def id(self) -> str:
        return f"{self.tail}>{self.head}"


@dataclass
class Diagram:
    """The boxes and links of one picture, by id."""

    boxes: dict[str, Box] = field(default_factory=dict)
    links: dict[str, Link] = field(default_factory=dict)
    box_of: dict[int, str] = field(default_factory=dict)
    """Where each node is drawn. For a leaf that is drawn many times, one of the places."""
    focus: list[list[str]] = field(default_factory=list)
    """Groups of boxes and labelled links to open on, the most important first."""

    def add(self, box: Box) -> Box:
        """Add a box, and return it or the one that already has its id."""
        return self.boxes.setdefault(box.id, box)

    def join(self, link: Link) -> None:
        """Add a link. Two boxes have at most one, and a fault's link replaces an ordinary one."""
        if link.tail != link.head and (link.kind != "flow" or link.id not in self.links):
            self.links[link.id] = link


def slot_id(slot: SavedKey) -> str:
    """Return the id by which the SVG and the timeline refer to a saved value."""
    return f"saved-{slot[0]}-{slot[1]}"
