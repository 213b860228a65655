"""Pairs a run's graph with the graph of the edited run, and tags what differs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace

from gradblame.model.diagnosis import Diagnosis
from gradblame.model.graph import Node
from gradblame.text import count, listed
from gradblame.view.graph import words
from gradblame.view.graph.subject import Subject, subjects_of


def compare(
    before: Subject, edited: Diagnosis, recommended: bool = False
) -> tuple[Subject, list[Subject]]:
    """Return `before` with its lost nodes tagged, and the edited run's subjects.

    The counterpart of `before` comes first among them, with its changes tagged. Only a
    `recommended` edit mends a node: a wrong one can also leave a run without a finding.
    """
    candidates = subjects_of(edited)
    after = max(candidates, key=lambda candidate: _likeness(before, candidate))
    others = [candidate for candidate in candidates if candidate is not after]
    if _iteration(before) > 1 or (before.finding and before.finding.count > 1):
        before, after = (replace(one, iteration=_iteration(one)) for one in (before, after))
    if not after.graph.nodes or (after.finding and _likeness(before, after)[0] < 0.5):
        return before, [after, *others]  # another graph altogether: nothing to compare
    pairs, edited_ops = _match(before, after)
    gone = {node.id: "gone" for node in before.graph.nodes if node.id not in pairs}
    matched = set(pairs.values())
    tags = {node.id: "new" for node in after.graph.nodes if node.id not in matched}
    tags |= dict.fromkeys(edited_ops, "edited")
    if recommended and not edited.findings:
        for old in (node for node, _ in before.broken if node in pairs):
            tags[pairs[old]] = "mended"
    after = replace(after, tags=tags, notes=_note_on_lost(before, gone))
    if after.finding is None:
        faulty = [node for node, _ in before.shown] + [mark.node for mark in before.marks[:1]]
        after.counterparts = tuple(pairs[node] for node in faulty if node in pairs)
        lost = (before.graph.nodes[node] for node in faulty if node not in pairs)
        after.lost = tuple(
            dict.fromkeys(
                "the earlier iteration" if before.carried else words.node_title(node)
                for node in lost
            )
        )
        after.once_broken = frozenset(
            (pairs[slot[0]], before.saved(slot).slot) for slot in before.shown if slot[0] in pairs
        )
    return replace(before, tags=gone), [after, *others]


def _iteration(subject: Subject) -> int:
    return subject.graph.backwards[-1].iteration if subject.graph.backwards else 0


def _note_on_lost(before: Subject, gone: Collection[int]) -> tuple[str, ...]:
    """Return a note on the nodes that left the graph, which is all that a `detach` changes."""
    if not gone:
        return ()
    nodes = [before.graph.nodes[node] for node in gone]
    leaves = [f"`{words.node_title(node)}`" for node in nodes if node.is_leaf]
    among = f", among them {listed(leaves[:2])}" if leaves and len(gone) > 1 else ""
    lost = count(len(gone), "node")
    return (f"The edit took {lost} out of this graph{among}. Before shows what is gone.",)


def _likeness(before: Subject, after: Subject) -> tuple[float, float]:
    """Return how alike two graphs are. Those of a loss with the same name count as equal."""
    old, new = (Counter(map(_role, subject.graph.nodes)) for subject in (before, after))
    overlap = (old & new).total() / max((old | new).total(), 1)
    same_loss = _losses(before) and _losses(before) == _losses(after)
    return 1.0 if same_loss else overlap, overlap


def _losses(subject: Subject) -> set[str]:
    graph = subject.graph
    return {words.tensor_name(graph.nodes[root].output) for root in graph.roots} - {""}


def _role(node: Node) -> Hashable:
    return node.op, node.module, words.tensor_name(node.output) if node.is_leaf else ""


def _bare_role(node: Node) -> Hashable:
    """Return what is known of a node that was not watched: it has no module and no line."""
    return node.op, words.tensor_name(node.output) if node.is_leaf else ""


def _role_and_line(subject: Subject) -> Callable[[Node], Hashable]:
    lines = {source.file: source.text.split("\n") for source in subject.diagnosis.sources}

    def key(node: Node) -> Hashable:
        site = None if node.is_leaf else node.site
        text = lines.get(site.file, [])[site.line - 1 : site.line] if site else []
        return _role(node), "".join(text).strip()

    return key


def _match(before: Subject, after: Subject) -> tuple[dict[int, int], set[int]]:
    """Return pairs of node ids, and the ops of edited lines. Unchanged lines pair up first."""
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    rounds = [(_role_and_line(before), _role_and_line(after)), (_role, _role)]
    for old_key, new_key in rounds if before.watched else [(_bare_role, _bare_role)]:
        taken = set(pairs.values())
        free: dict[Hashable, list[int]] = {}
        for node in after.graph.nodes:
            if node.id not in taken:
                free.setdefault(new_key(node), []).append(node.id)
        for node in reversed(before.graph.nodes):
            if node.id not in pairs and (equal := free.get(old_key(node))):
                pairs[node.id] = equal.pop()
    return pairs, set(pairs.values()) - taken if before.watched else set()
