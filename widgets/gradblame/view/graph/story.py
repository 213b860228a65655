"""Reduces a diagram to its story: what saved a tensor, what wrote to it, and where it was needed.

The boxes keep their ids. A link that says "+ 3 operations" stands for the boxes between two others.
"""

from __future__ import annotations

from dataclasses import replace

from gradblame.text import count
from gradblame.view.graph import words
from gradblame.view.graph.culprits import CULPRIT, OUTCOME
from gradblame.view.graph.diagram import Box, Diagram, Link, Row
from gradblame.view.graph.subject import FAULTS_OPENED, Subject

LOST = "lost"
_MOST_EDITED = 2
_LONGEST_PATH = 22


def story_of(subject: Subject, whole: Diagram) -> Diagram | None:
    """Return the story, or None for a graph with neither a finding nor an edit to show."""
    if not (subject.finding or subject.counterparts or subject.lost or subject.tags):
        return None
    story = Diagram(box_of=whole.box_of)
    if subject.lost:
        rows = [Row(title, style="title") for title in subject.lost]
        story.add(Box(LOST, "value", [*rows, Row("no longer in this graph")], tag="gone"))
    links = _fault_links(subject, whole)
    kept = {end for link in links for end in (link.tail, link.head)} | _main_boxes(subject, whole)
    for box in whole.boxes.values():
        if box.id in kept:
            story.add(_brief(subject, box))
    for link in whole.links.values():
        if link.kind != "write" and link.tail in kept and link.head in kept:
            odd = [one for one in link.gradients if one.look != "finite"]
            story.join(Link(link.tail, link.head, gradients=odd[:1]))
    for link in links:
        story.join(link)
    _add_folded_paths(subject, whole, story)
    if others := _left_out(subject, story):
        story.boxes[CULPRIT].rows.append(Row(others))
    faults = [[link.id, link.tail, link.head] for link in links if link.kind == "broken"]
    story.focus = [*faults, *([box] for box in story.boxes)]
    return story


def _fault_links(subject: Subject, whole: Diagram) -> list[Link]:
    """Return the finding's links. A broken edge goes from the guilty line to the op that saved."""
    links = []
    for link in whole.links.values():
        if link.kind == "broken" and link.slot:
            if link.slot in subject.shown:
                table = link.table if link.has_values and len(subject.shown) == 1 else []
                links.append(Link(CULPRIT, link.head, "broken", link.label, link.slot, table=table))
        elif link.kind not in ("flow", "write"):
            links.append(replace(link, upward=False, gradients=[]))
    return links


def _main_boxes(subject: Subject, whole: Diagram) -> set[str]:
    nodes = [*subject.graph.roots[:1], *subject.counterparts, *filter(None, [subject.stopped_at])]
    kept = {whole.box_of[node] for node in nodes} | ({CULPRIT, OUTCOME} & set(whole.boxes))
    marked = list(dict.fromkeys(whole.box_of[mark.node] for mark in subject.marks))
    for link in whole.links.values():
        is_nan = any(one.look == "nan" for one in link.gradients)
        if link.head in (CULPRIT, OUTCOME) or (link.head in marked[:1] and is_nan):
            kept.add(link.tail)
    faults = (link for link in whole.links.values() if link.kind == "broken" and not link.slot)
    for box in [link.head for link in faults][:1]:  # a leaf alone shows no graph
        users = [link.head for link in whole.links.values() if link.tail == box]
        kept.update(users[: whole.boxes[box].kind == "leaf"])
    if subject.finding is None and len(subject.counterparts) < FAULTS_OPENED:
        edited = [box for box in whole.boxes.values() if box.tag in ("new", "edited")]
        kept.update(box.id for box in edited[:_MOST_EDITED])
    if subject.finding is None and len(kept) == 1:  # a loss alone shows no graph
        sources = (box for box in whole.boxes.values() if box.kind == "leaf")
        kept.add(next(sources, whole.boxes[whole.box_of[0]]).id)
    return kept


def _brief(subject: Subject, box: Box) -> Box:
    """Return the box with its line, and without the values and saved tensors that play no part."""
    if box.kind == "leaf":
        return replace(box, rows=[replace(row, remark="") for row in box.rows])
    if box.kind != "call":
        return replace(box, rows=list(box.rows))
    where = subject.file_prefix(box.site) + words.place(box.site) if box.site else ""
    rows = {"": replace(box.rows[0], remark=where)}
    for row in box.rows[1:]:
        if row.slot is None:
            if row.style != "number" and not row.name.startswith("in "):
                rows[row.name] = row
        elif row.broken and subject.finding:  # the edge has the versions on its label
            is_freed = subject.saved(row.slot).state == "freed"
            name = "values for backward" if is_freed else words.path_tail(row.name, _LONGEST_PATH)
            rows[name] = Row(f"saves {name}", style="saves", slot=row.slot)
        elif (row.slot[0], subject.saved(row.slot).slot) in subject.once_broken:
            rows[row.name] = row
    return replace(box, rows=list(rows.values()))


def _left_out(subject: Subject, story: Diagram) -> str:
    """Return a count of the finding's other faults, if the story does not draw them all."""
    rows = [row for box in story.boxes.values() for row in box.rows]
    edges = len(set(subject.broken) - {row.slot for row in rows})
    if edges and subject.drawing.broken_state != "freed":
        return f"and {count(edges, 'more broken edge')}"
    marked = {mark.node for mark in subject.marks if story.box_of[mark.node] not in story.boxes}
    return f"and affects {count(len(marked), 'more tensor')}" if marked else ""


def _add_folded_paths(subject: Subject, whole: Diagram, story: Diagram) -> None:
    """Link the boxes that a path joins, unless the story already shows a way between them."""
    after: dict[str, list[str]] = {}
    before: dict[str, list[str]] = {}
    for link in whole.links.values():
        if link.kind != "write" and CULPRIT not in (link.tail, link.head):
            after.setdefault(link.tail, []).append(link.head)
            before.setdefault(link.head, []).append(link.tail)
    hidden = set(whole.boxes) - set(story.boxes)
    for tail in story.boxes:
        below = _reached(tail, after, hidden)
        further = {far for box in below - hidden for far in _reached(box, after, set(whole.boxes))}
        for head in (box for box in story.boxes if box in below - further):
            between = below & _reached(head, before, hidden) & hidden
            if between and Link(tail, head).id not in story.links:
                nodes = (node for box in between for node in whole.boxes[box].nodes)
                calls = {subject.calls.index_of.get(node) for node in nodes} - {None}
                folded = [box for box in whole.boxes if box in between]
                label = f"+ {count(len(calls), 'operation')}"
                story.join(Link(tail, head, "folded", label, folded=folded))


def _reached(start: str, steps: dict[str, list[str]], through: set[str]) -> set[str]:
    """Return the boxes to which a path leads that passes only boxes in `through`."""
    reached, waiting = set[str](), [start]
    while waiting:
        for box in set(steps.get(waiting.pop(), ())) - reached:
            reached.add(box)
            waiting += [box] * (box in through)
    return reached
