"""Draws a finding onto a scene. Every kind reads alike: the guilty line points at its victims."""

from __future__ import annotations

from gradblame.model.site import Site
from gradblame.view import words
from gradblame.view.scene import Box, Link, Row, Scene, slot_id
from gradblame.view.subject import FAULTS_OPENED, Slot, Subject

CULPRIT = "culprit"

_DEEDS = {
    "overwritten": "overwrites",
    "silent-overwrite": "overwrites silently",
    "leaf-write": "writes to a leaf",
    "view-write": "writes to a view",
    "freed-graph": "frees the graph",
    "cut-graph": "cuts the graph",
    "stray-gradient": "leaves a stray gradient",
}


def add_culprits(subject: Subject, scene: Scene) -> None:
    if subject.finding is None or not (subject.shown or subject.marks):
        return
    scene.add(_culprit_box(subject, subject.finding.kind, subject.finding.blame))
    for slot in subject.shown:
        _add_broken_edge(subject, scene, slot)
    victims = {scene.box_of[mark.node]: mark for mark in subject.marks}
    unfolded_first = sorted(victims, key=lambda box: scene.boxes[box].kind == "fold")
    for victim in unfolded_first[:FAULTS_OPENED]:
        scene.join(Link(CULPRIT, victim, "broken", victims[victim].label))
        scene.focus.append([CULPRIT, victim])
    writes = [link for link in scene.links.values() if link.kind == "write"]
    for link in writes[len(writes) // 2 + 1 :]:
        link.upward = True


def _culprit_box(subject: Subject, kind: str, blame: Site | None) -> Box:
    graph, slot = subject.graph, next(iter(subject.shown), None)
    index = graph.nodes[slot[0]].saved[slot[1]].write if slot else None
    write = None if index is None else graph.writes[index]
    deed = _DEEDS[kind] + (f", {write.count:,} times" if write and write.count > 1 else "")
    code = words.code_at(subject.diagnosis, blame) or (write.op if write else "")
    rows = [
        Row(code or "unknown line", style="title"),
        Row(deed, words.place(blame) if blame else ""),
    ]
    if write and write.unseen:
        rows.append(Row(f"no new version: {write.unseen}"))
    return Box(CULPRIT, "culprit", rows, site=blame, slot=slot)


def _add_broken_edge(subject: Subject, scene: Scene, slot: Slot) -> None:
    saved = subject.graph.nodes[slot[0]].saved[slot[1]]
    saver = scene.box_of[slot[0]]
    if saved.state == "freed":
        scene.join(Link(CULPRIT, saver, "broken", "saved tensors freed", slot))
        scene.focus.append([CULPRIT, saver])
        return
    value = _value_box(subject, scene, slot)
    scene.join(Link(value, saver, "broken", words.saved_status(saved), slot))
    scene.join(Link(CULPRIT, value, "write", slot=slot))
    scene.focus.append([CULPRIT, value, saver])


def _value_box(subject: Subject, scene: Scene, slot: Slot) -> str:
    """The box that feeds the value in. A constant, or an op's own result, needs a new one."""
    node = subject.graph.nodes[slot[0]]
    saved, saver = node.saved[slot[1]], scene.box_of[node.id]
    if saved.source is not None:
        origin = subject.calls.origin(saved.source, node.id)
        for link in scene.links.values():
            if link.head == saver and origin in scene.boxes[link.tail].nodes:
                return link.tail
    name = words.saved_name(subject.graph, saved)
    if name.startswith("its "):
        name = f"{name.removeprefix('its ')} of {words.call_name(node)}"
    rows = [Row(name, words.shape_text(saved.tensor), "title")]
    return scene.add(Box(f"value-{slot_id(slot)}", "value", rows, site=node.site, slot=slot)).id
