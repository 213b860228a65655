"""Lists the facts that the inspector shows for each box and link of a diagram."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from msgspec import Struct

from gradblame.model.graph import NO_GRAD_FN, Node, Tensor, Write
from gradblame.model.site import Site
from gradblame.text import count, listed, percent, times
from gradblame.view.graph import words
from gradblame.view.graph.culprits import CULPRIT, OUTCOME, OUTSIDER
from gradblame.view.graph.diagram import Box, Diagram
from gradblame.view.graph.number_text import gradient_texts, long_text
from gradblame.view.graph.story import LOST
from gradblame.view.graph.subject import SavedKey, Subject
from gradblame.view.graph.value_rows import saved_numbers, worst_pair
from gradblame.view.graph.why_saved import why_saved

_MOST = 7
"""Items in any one list: a fold may hold thousands."""
_MOST_DESCRIBED = 12
MOST_LISTED = 500
"""Saved values past those that are described in full get one line each, with their versions."""

Facts = list[tuple[str, str]]


class Section(Struct, omit_defaults=True):
    """A titled list of facts. Code in it stands in backticks."""

    title: str
    facts: Facts
    why: str = ""
    broken: bool = False


class Details(Struct, omit_defaults=True):
    """All that the inspector shows for one box or link."""

    sections: list[Section]
    site: Site | None = None
    lines: list[tuple[str, int]] = []
    """A click on one of these lines of the source marks the box."""


class Inspector:
    """Describes the boxes and links of one subject."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._graph = subject, subject.graph

    def details_of(self, diagram: Diagram) -> dict[str, Details]:
        """Return the details by id. For an ordinary link the page shows those of its tail."""
        return {box.id: self._box(box) for box in diagram.boxes.values()} | self._edges(diagram)

    def of_story(self, story: Diagram) -> dict[str, Details]:
        """Return the details that a story needs beside those of its whole graph."""
        lost = Details([Section("No longer in this graph", [], " ".join(self._subject.notes))])
        return self._edges(story) | ({LOST: lost} if LOST in story.boxes else {})

    def _edges(self, diagram: Diagram) -> dict[str, Details]:
        return {
            link.id: Details([self._saved(link.slot)], self._graph.nodes[link.slot[0]].site)
            for link in diagram.links.values()
            if link.slot and link.kind == "broken"
        }

    def _box(self, box: Box) -> Details:
        nodes = [self._graph.nodes[node] for node in box.nodes]
        if box.id in (CULPRIT, OUTSIDER):
            sections = [self._culprit(box), *self._list_of("broken edge", self._subject.broken)]
        elif box.id == OUTCOME:
            sections = [self._outcome(box)]
        elif box.kind == "fold":
            broken = [slot for slot in _slots(nodes) if self._is_broken(slot)]
            sections = [self._fold(box, nodes), *self._list_of("broken edge", broken)]
        elif box.slot:
            sections = [self._saved(box.slot)]
        elif box.kind == "leaf":
            sections = [self._node(leaf, []) for leaf in nodes[:_MOST]]
        else:
            slots = sorted(_slots(nodes), key=lambda slot: not self._is_broken(slot))
            sections = [self._node(nodes[-1], nodes), *map(self._saved, slots[:_MOST_DESCRIBED])]
            sections += self._list_of("more saved tensor", slots[_MOST_DESCRIBED:])
        sites = [box.site, *(node.site for node in nodes if box.kind == "leaf" or not node.is_leaf)]
        lines = {(site.file, site.line) for site in sites if site}
        if self._subject.stopped_at in box.nodes and (needed := self._graph.backwards[-1].site):
            lines.add((needed.file, needed.line))
        return Details(sections, box.site, sorted(lines))

    def _node(self, node: Node, call: list[Node]) -> Section:
        grad_fns = " → ".join(f"`{n.op_name}`" for n in call[-_MOST:])
        facts = [("grad_fn", "None" if node.op == NO_GRAD_FN else grad_fns)]
        facts += [("module", f"`{node.module}`" if node.module else ""), *_where(node.site)]
        marks = [("fault", mark.label) for mark in self._graph.marks if mark.node == node.id]
        facts = [*marks, *facts, *self._numbers(node, call), *self._tensor(node.output)]
        return Section(f"`{words.node_title(node)}`", _known(facts), broken=bool(marks))

    def _saved(self, slot: SavedKey) -> Section:
        node = self._graph.nodes[slot[0]]
        saved = node.saved[slot[1]]
        status = words.saved_status(saved)
        if saved.state == "freed" and node.freed_by is not None:
            status += (
                f" by the backward at {words.place(self._graph.backwards[node.freed_by].site)}"
            )
        facts = [("state", status), *self._saved_numbers(slot), *self._tensor(saved.tensor)]
        title = f"Saved as `{saved.slot}`: {words.name_of_saved(self._graph, saved).plain}"
        return Section(title, _known(facts), why_saved(node), self._is_broken(slot))

    def _numbers(self, node: Node, call: list[Node]) -> Facts:
        """Return the node's value, and the gradients that its call sent to its inputs."""
        value = node.numbers.value if node.numbers else None
        facts = (
            [("value when used" if node.is_leaf else "value", long_text(value))] if value else []
        )
        own = {member.id for member in call}
        for member in call:
            for sent in member.numbers.gradients if member.numbers else ():
                if member.inputs[sent.input] not in own:
                    text = long_text(sent.numbers) if sent.numbers else "None"
                    facts.append(
                        ("gradient", f"for {self._input_name(member, sent.input)}: {text}")
                    )
        return facts[:_MOST_DESCRIBED]

    def _saved_numbers(self, slot: SavedKey) -> Facts:
        node, numbers = self._graph.nodes[slot[0]], saved_numbers(self._subject, slot)
        if numbers is None or numbers.then is None:
            return []
        facts = [("when saved", long_text(numbers.then))]
        if numbers.now is None:
            return facts
        change = f" (differs by {percent(numbers.change)})" if numbers.change else ""
        facts.append(("now", long_text(numbers.now) + change))
        if pair := worst_pair(node):
            from_saved, from_now = gradient_texts(pair, in_full=True)
            facts += [
                ("gradient for", self._input_name(node, pair.input)),
                ("from the saved value", from_saved),
                ("from the value now", from_now),
            ]
        return facts

    def _input_name(self, node: Node, index: int) -> str:
        source = self._graph.nodes[node.inputs[index]]
        if name := words.tensor_name(source.output):
            return f"`{name}`"
        return (
            "a leaf"
            if source.is_leaf
            else f"the result of `{source.module or words.call_name(source)}`"
        )

    def _list_of(self, noun: str, slots: list[SavedKey]) -> list[Section]:
        """Return a section with one line for each saved value. Equal lines are counted."""
        lines: Counter[tuple[str, str]] = Counter()
        for node_id, index in slots:
            node = self._graph.nodes[node_id]
            saved = node.saved[index]
            saver = f"`{node.module or words.call_name(node)}`"
            where = f"{saver}, {words.place(node.site)}" if node.site else saver
            name = f"`{words.name_of_saved(self._graph, saved).plain}`"
            lines[words.saved_status(saved), f"{name} in {where}"] += 1
        kept = list(lines.items())[:MOST_LISTED]
        facts = [(state, what + f" × {n:,}" * (n > 1)) for (state, what), n in kept]
        if left_out := len(slots) - sum(n for _, n in kept):
            facts.append(("not listed", f"{left_out:,} more; the saved JSON report has them all"))
        broken = any(map(self._is_broken, slots))
        return [Section(count(len(slots), noun), facts, broken=broken)] if slots else []

    def _is_broken(self, slot: SavedKey) -> bool:
        return self._subject.saved(slot).state in self._subject.broken_states

    def _tensor(self, tensor: Tensor | None) -> Facts:
        if tensor is None:
            return []
        known = tensor.storage is not None
        sharers = [f"`{n}`" for n in self._names.get(tensor.storage, ()) if n != tensor.name]
        writes = [_write(write) for write in self._writes.get(tensor.storage, ())]
        base = f"`{tensor.view_of}`" if tensor.view_of else "a tensor with no name"
        return [
            ("shape", f"{words.shape_text(tensor)}, {tensor.dtype}, {tensor.device}"),
            ("leaf", _yes(tensor.leaf) + (", requires grad" if tensor.requires_grad else "")),
            ("view of", "" if tensor.view_of is None else base),
            ("shares storage with", listed(sharers, _MOST) if known else ""),
            ("writes", (listed(writes, _MOST) or self._no_writes(tensor)) if known else ""),
        ]

    def _no_writes(self, tensor: Tensor) -> str:
        """Return the words for a tensor without a listed write, or "" if one may be missing.

        A graph lists only the writes of its own time. Older reports list them only for the
        storages that it saved.
        """
        if not self._subject.watched or tensor.storage not in self._saved_storages:
            return ""
        if self._graph.backwards:
            return "none seen between forward and backward"
        return "none seen since the forward pass"

    def _fold(self, box: Box, nodes: list[Node]) -> Section:
        calls = list(dict.fromkeys(f"`{words.call_name(n)}`" for n in nodes if not n.is_leaf))
        leaves = [f"`{words.node_title(node)}`" for node in nodes if node.is_leaf]
        facts = [
            ("holds", box.rows[1].name),
            ("calls", listed(calls, _MOST)),
            ("leaves", listed(leaves, _MOST)),
        ]
        return Section(f"`{box.rows[0].name}` {box.rows[0].remark}", _known(facts), "", box.broken)

    def _outcome(self, box: Box) -> Section:
        label, finding = self._subject.label("needed"), self._subject.finding
        facts = [("here", label.text if label else ""), *_where(box.site)]
        facts.append(("PyTorch says", finding.error if finding else ""))
        return Section(f"`{box.rows[0].name}`", _known(facts))

    def _culprit(self, box: Box) -> Section:
        finding = self._subject.finding
        tensors = [f"`{name}`" for name in finding.tensors] if finding else []
        facts = [("fault", finding.title if finding else ""), *_where(box.site)]
        facts.append(("affects", listed(tensors, _MOST)))
        return Section(f"`{box.rows[0].name}`", _known(facts), broken=True)

    @cached_property
    def _names(self) -> dict[int | None, dict[str, None]]:
        names: dict[int | None, dict[str, None]] = {}
        for node in self._graph.nodes:
            for tensor in (node.output, *(saved.tensor for saved in node.saved)):
                if tensor and tensor.name:
                    names.setdefault(tensor.storage, {})[tensor.name] = None
        return names

    @cached_property
    def _saved_storages(self) -> set[int | None]:
        return {
            one.tensor.storage for node in self._graph.nodes for one in node.saved if one.tensor
        }

    @cached_property
    def _writes(self) -> dict[int | None, list[Write]]:
        writes: dict[int | None, list[Write]] = {}
        for write in self._graph.writes:
            writes.setdefault(write.storage, []).append(write)
        return writes


def _slots(nodes: list[Node]) -> list[SavedKey]:
    return [(node.id, index) for node in nodes for index in range(len(node.saved))]


def _write(write: Write) -> str:
    text = f"`{write.op}` at {words.place(write.site)}"
    if write.count > 1:
        text += f", {times(write.count)}"
    if write.refused:
        return f"{text} (refused)"
    if write.unseen:
        return f"{text} (no new version: {write.unseen})"
    known = write.version_before is not None and write.version_after is not None
    return f"{text} (v{write.version_before} → v{write.version_after})" if known else text


def _where(site: Site | None) -> Facts:
    if site is None:
        return []
    callers = ", ".join(f"{caller.file}, line {caller.line}" for caller in site.callers[:2])
    return [("at", f"{site.file}, line {site.line}"), ("in", site.inside), ("called from", callers)]


def _yes(holds: bool) -> str:
    return "yes" if holds else "no"


def _known(facts: Facts) -> Facts:
    return [(name, value) for name, value in facts if value]
