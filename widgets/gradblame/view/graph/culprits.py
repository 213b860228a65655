"""Draws a finding onto a diagram: a box for the guilty line, linked to what it affects."""

from __future__ import annotations

import textwrap

from gradblame.kinds.naming import span_of
from gradblame.model.finding import Finding
from gradblame.model.site import Site
from gradblame.text import times
from gradblame.view.graph import words
from gradblame.view.graph.diagram import Box, Diagram, Link, Row, slot_id
from gradblame.view.graph.subject import FAULTS_OPENED, SavedKey, Subject

CULPRIT = "culprit"
OUTSIDER = "outsider"
OUTCOME = "outcome"
MOST_EDGES = 12
"""Each is a line from the guilty box. Any others are crossed rows in their ops' boxes."""
_MOST_OUTSIDERS = 4
_ROW_WIDTH = 30


def add_culprits(subject: Subject, diagram: Diagram) -> None:
    """Add the guilty line's box and the links of the subject's finding, if it has one."""
    if subject.finding is None:
        return
    diagram.add(_culprit_box(subject, subject.finding.blame))
    for slot in edges_in_sight(subject, diagram):
        _add_broken_edge(subject, diagram, slot)
    del diagram.focus[FAULTS_OPENED:]
    _add_marks(subject, diagram)
    if not diagram.focus:
        _add_outsider(subject.finding, diagram)
    if not subject.graph.backwards and any(write.refused for write in subject.graph.writes):
        _add_written_values(subject, diagram)
    outgoing = [link for link in diagram.links.values() if link.tail == CULPRIT]
    for link in outgoing[1:]:  # so the first fault and its guilty line fit a small pane together
        link.upward = True
    _add_carrier(subject, subject.finding, diagram)
    if subject.drawing.phase == "cut":
        _add_constant(subject, subject.finding, diagram)
    if subject.drawing.quotes_labels:
        _add_related_rows(subject, subject.finding, diagram)
    if subject.drawing.has_outcome_box:
        _add_outcome(subject, diagram)


def edges_in_sight(subject: Subject, diagram: Diagram) -> list[SavedKey]:
    """Return the broken values that get an edge: the first few, then all that are unfolded.

    A freed graph is one event, and has one edge.
    """
    if subject.finding is None or subject.drawing.broken_state == "freed":
        return subject.shown
    unfolded = [
        slot for slot in subject.broken if diagram.boxes[diagram.box_of[slot[0]]].kind == "call"
    ]
    return list(dict.fromkeys([*subject.shown, *unfolded]))[:MOST_EDGES]


def _add_carrier(subject: Subject, finding: Finding, diagram: Diagram) -> None:
    """Label the edge by which an earlier iteration's graph enters this one."""
    if finding.carrier and subject.carried:
        tail, head = (diagram.box_of[node] for node in subject.carried)
        link = Link(tail, head, "carrier", f"{finding.carrier.name}, from an earlier iteration")
        if link.id in diagram.links and diagram.links[link.id].kind == "flow":
            diagram.join(link)
            diagram.focus.append([link.id, tail, head])


def _add_constant(subject: Subject, finding: Finding, diagram: Diagram) -> None:
    """Link a cut to the op that uses its value, which goes on without a graph."""
    uses = {span_of(label.site) for label in finding.labels if label.role == "related"}
    users = [node for node in subject.graph.nodes if span_of(node.site) in uses]
    if users and any(link.head == CULPRIT for link in diagram.links.values()):
        cut_at = min(subject.graph.nodes[mark.node].time or 0 for mark in subject.marks)
        if (users[-1].time or 0) > cut_at and users[-1].id not in {m.node for m in subject.marks}:
            diagram.join(Link(CULPRIT, diagram.box_of[users[-1].id], "constant", "value only"))


def _add_related_rows(subject: Subject, finding: Finding, diagram: Diagram) -> None:
    """Write each related label in the box of the op that it points at."""
    texts = {span_of(label.site): label.text for label in finding.labels if label.role == "related"}
    for box in diagram.boxes.values():
        if box.kind == "call" and (text := texts.get(span_of(box.site))):
            box.rows += _wrapped(text)


def _add_outcome(subject: Subject, diagram: Diagram) -> None:
    """Add a box for the line that met the fault, with links from the tensors that it was given."""
    label = subject.label("needed")
    if label is None:
        return
    code = words.code_at(subject.diagnosis, label.site) or "unknown code"
    title = Row(code, style="title")
    where = subject.file_prefix(label.site) + words.place(label.site)
    diagram.add(Box(OUTCOME, "outcome", [title, *_wrapped(label.text, where)], site=label.site))
    faulty = [link.head for link in diagram.links.values() if link.tail == CULPRIT]
    for box in faulty:
        diagram.join(Link(box, OUTCOME, "constant"))
    for root in subject.graph.roots[:FAULTS_OPENED]:
        diagram.join(Link(diagram.box_of[root], OUTCOME))
    diagram.focus.append([OUTCOME])


def _wrapped(text: str, remark: str = "") -> list[Row]:
    """Return rows that hold all of the text. The last one has the remark."""
    *first, last = textwrap.wrap(text.replace("`", ""), _ROW_WIDTH) or [""]
    return [*map(Row, first), Row(last, remark)]


def _add_marks(subject: Subject, diagram: Diagram) -> None:
    """Link the guilty line with the marked boxes.

    A cut is where a path ends, so it is drawn below the last node. Other links start at the guilty
    line. A mark that gets no label on a link, such as that of a parameter which another line has
    made, gets a row in its box.
    """
    affected = {diagram.box_of[mark.node]: mark for mark in subject.marks}
    ends = [
        box
        for box, mark in affected.items()
        if subject.drawing.phase == "cut" and not subject.graph.nodes[mark.node].is_leaf
    ]
    blame = span_of(subject.finding.blame if subject.finding else None)
    own = {diagram.box_of[mark.node] for mark in subject.marks if span_of(mark.site) == blame}
    order = 1 if subject.drawing.phase == "forward" else -1  # the title names the first one made
    faulty = [box for box in affected if box in (ends or own or affected)][::order]
    linked = sorted(faulty, key=lambda box: diagram.boxes[box].kind == "fold")[:FAULTS_OPENED]
    for box in linked:
        if ends:
            _break(diagram, Link(box, CULPRIT, "broken", affected[box].label))
        elif box == linked[0]:
            _break(diagram, Link(CULPRIT, box, "broken", affected[box].label))
        else:
            diagram.join(Link(CULPRIT, box, "write"))
    if linked and diagram.boxes[linked[0]].kind == "leaf":  # a leaf alone shows no graph
        users = [link.head for link in diagram.links.values() if link.tail == linked[0]]
        diagram.focus += [[user] for user in users[:1]]
    for box, mark in affected.items():
        if box not in (linked if ends else linked[:1]) and diagram.boxes[box].kind != "fold":
            diagram.boxes[box].rows.append(Row(mark.label, broken=True))
            diagram.focus.append([box])


def _add_written_values(subject: Subject, diagram: Diagram) -> None:
    """Link the values of a refused write to the guilty line.

    That graph has no loss. Its roots are the target and the values that were to be written.
    """
    targets = {diagram.box_of[mark.node] for mark in subject.marks}
    for root in subject.graph.roots:
        if diagram.box_of[root] not in targets:
            diagram.join(Link(diagram.box_of[root], CULPRIT))


def _break(diagram: Diagram, link: Link) -> None:
    diagram.join(link)
    diagram.focus.append([link.id, CULPRIT, link.tail, link.head])


def _add_outsider(finding: Finding, diagram: Diagram) -> None:
    """Add a box for a tensor without a node, such as a view made under `no_grad`."""
    if finding.tensors:
        said = [label.text for label in finding.labels if label.role == "blame"]
        rows = [Row(name, style="title") for name in finding.tensors]
        if len(rows) > _MOST_OUTSIDERS:
            rows[_MOST_OUTSIDERS - 1 :] = [Row(f"and {len(rows) - _MOST_OUTSIDERS + 1:,} more")]
        diagram.add(Box(OUTSIDER, "value", rows))
        label = said[0].replace("`", "") if said else finding.kind
        _break(diagram, Link(CULPRIT, OUTSIDER, "broken", label))
    else:
        diagram.focus.append([CULPRIT])


def _culprit_box(subject: Subject, blame: Site | None) -> Box:
    graph, slot = subject.graph, next(iter(subject.shown), None)
    index = subject.saved(slot).write if slot else None
    write = None if index is None else graph.writes[index]
    verb = subject.drawing.verb + (f", {times(write.count)}" if write and write.count > 1 else "")
    if subject.drawing.quotes_labels and (label := subject.label("blame")):
        verb = label.text
    code = words.code_at(subject.diagnosis, blame) or (write.op if write else "")
    rows = [
        Row(code or "unknown line", style="title"),
        *_wrapped(verb, words.place(blame) if blame else ""),
    ]
    if blame and blame.inside:
        rows.append(Row(f"in {blame.inside.replace('`', '')}"))
    if write and write.unseen:
        rows.append(Row(f"no new version: {write.unseen}"))
    return Box(CULPRIT, "culprit", rows, site=blame, slot=slot)


def _add_broken_edge(subject: Subject, diagram: Diagram, slot: SavedKey) -> None:
    saved = subject.saved(slot)
    saver = diagram.box_of[slot[0]]
    if saved.state == "freed":
        _break(diagram, Link(CULPRIT, saver, "broken", "saved tensors freed", slot))
        return
    value = _value_box(subject, diagram, slot)
    link = Link(value, saver, "broken", words.saved_status(saved), slot)
    if link.id in diagram.links and diagram.links[link.id].kind == "broken":
        return
    _break(diagram, link)
    diagram.join(Link(CULPRIT, value, "write", slot=slot))


def _value_box(subject: Subject, diagram: Diagram, slot: SavedKey) -> str:
    """Return the box that feeds a saved value in. A constant or a result gets a new one."""
    node = subject.graph.nodes[slot[0]]
    saved, saver = node.saved[slot[1]], diagram.box_of[node.id]
    if saved.source is not None:
        origin = subject.calls.origin(saved.source, node.id)
        for link in diagram.links.values():
            feeder = diagram.boxes[link.tail]
            if link.head == saver and feeder.kind != "fold" and origin in feeder.nodes:
                return link.tail
    name = words.name_of_saved(subject.graph, saved).of(words.call_name(node))
    rows = [Row(name, words.shape_text(saved.tensor), "title")]
    return diagram.add(Box(f"value-{slot_id(slot)}", "value", rows, site=node.site, slot=slot)).id
