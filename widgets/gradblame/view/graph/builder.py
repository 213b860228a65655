"""Turns a graph into a diagram: a box for each call, fold and group of leaves."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from gradblame.model.graph import NO_GRAD_FN, Node, is_view_op
from gradblame.text import count
from gradblame.view.graph import words
from gradblame.view.graph.culprits import add_culprits, edges_in_sight
from gradblame.view.graph.diagram import Box, Diagram, Link, Row
from gradblame.view.graph.edge_gradients import add_gradients
from gradblame.view.graph.fold_boxes import flag_false_paths, fold_box
from gradblame.view.graph.folding import CallRange, Folding
from gradblame.view.graph.subject import SavedKey, Subject
from gradblame.view.graph.value_rows import add_values

MOST_LEAVES = 4
MOST_SAVED = 24
"""One call of a whole LSTM saves thousands. Such a box has a summary, and the inspector a list."""
_SUMMARY_ROWS = 8
MOST_BRANCHES = 6
_BRANCH = "+"
_AUGMENTED = re.compile(r"[\w.]+\s*[-+*/]=")
MOST_LINKS_FROM_A_LEAF = 3
"""A weight that is used more often is drawn once for each use: Graphviz is slow on such a fan."""


def build_diagram(
    subject: Subject, opened: Collection[str] = (), reveal: Collection[int] = ()
) -> Diagram:
    """Return the diagram of a subject, with the folds `opened` and the nodes `reveal` drawn."""
    calls = subject.calls
    revealed = {call for node in reveal if (call := calls.index_near(node)) is not None}
    folding = Folding(calls, subject.pins | revealed) if revealed else subject.folding
    diagram = Diagram()
    for span in folding.fold({box.partition(_BRANCH)[0] for box in opened}):
        for box in _boxes_of(subject, span):
            diagram.add(box)
            diagram.box_of.update(dict.fromkeys(box.nodes, box.id))
    _add_leaves(subject, diagram)
    edges = (
        (diagram.box_of[source], diagram.box_of[node.id])
        for node in subject.graph.nodes
        for source in node.inputs
        if source in calls.index_of
    )
    for tail, head in dict.fromkeys(edges):
        diagram.join(Link(tail, head))
    flag_false_paths(subject, diagram)
    _flag(subject, diagram)
    add_culprits(subject, diagram)
    if subject.graph.has_values:
        add_values(subject, diagram)
        add_gradients(subject, diagram)
    _choose_focus(subject, diagram)
    return diagram


def _choose_focus(subject: Subject, diagram: Diagram) -> None:
    """List what to show first: the fault, what was mended or the loss, then its neighbours."""
    if not diagram.focus:
        diagram.focus = [
            [diagram.box_of[node]] for node in subject.counterparts or subject.graph.roots[:1]
        ]
    for _ in range(2):
        near = {box for group in diagram.focus for box in group}
        links = [
            link for link in diagram.links.values() if (link.tail in near) != (link.head in near)
        ]
        neighbours = (link.head if link.tail in near else link.tail for link in links)
        diagram.focus += [[box] for box in dict.fromkeys(neighbours)]


def _boxes_of(subject: Subject, span: CallRange) -> Iterator[Box]:
    """Yield a box for each branch of the range.

    A loop can interleave separate branches. In one box, each would seem to feed the other.
    """
    whole = [list(range(span.start, span.stop))]
    branches = whole if span.kind == "call" else subject.calls.branches(span.start, span.stop)
    for number, branch in enumerate(branches if len(branches) <= MOST_BRANCHES else whole):
        if len(branch) == 1:
            yield _call_box(subject, branch[0])
        else:
            yield fold_box(subject, span, branch, f"{span.id}{_BRANCH}{number}")


def _call_box(subject: Subject, call: int) -> Box:
    graph, head, nodes = subject.graph, subject.calls.head(call), list(subject.calls.members[call])
    if head.op == NO_GRAD_FN:
        name = Row(words.value_name(head), words.shape_text(head.output), "title")
        return Box(f"call-{call}", "value", [name, Row("no grad_fn")], nodes, head.site)
    slots = [(node, index) for node in nodes for index in range(len(graph.nodes[node].saved))]
    saved = [_saved_row(subject, slot) for slot in slots]
    if len(saved) > MOST_SAVED:
        saved = _summarised(subject, saved)
    last_first = [graph.nodes[node] for node in reversed(nodes)]
    main = max(last_first, key=lambda node: (bool(node.saved), not is_view_op(node.op)))
    module = "" if head.module in subject.containers else words.path_tail(head.module, 14)
    title = words.node_title(head, module)
    if augmented := _AUGMENTED.match(words.code_at(subject.diagnosis, head.site)):
        title = f"{augmented[0]} …" if head.call.endswith("_") else title
    rows = [Row(title, main.op_name, "title"), *saved]
    if head.module not in rows[0].name and any(node in nodes for node, _ in subject.shown):
        rows.append(Row(f"in {head.module}"))
    if subject.stopped_at in nodes:
        site = graph.backwards[-1].site
        where = subject.file_prefix(site) + words.place(site) if site else ""
        rows.append(Row("backward stopped here", where, "stop"))
    return Box(f"call-{call}", "call", rows, nodes, head.site)


def _saved_row(subject: Subject, slot: SavedKey) -> Row:
    saved = subject.saved(slot)
    name, broken = words.name_of_saved(subject.graph, saved), saved.state in subject.broken_states
    return Row(name.plain, words.saved_status(saved), "saved", broken, slot, name.is_code)


def _summarised(subject: Subject, saved: list[Row]) -> list[Row]:
    """Return a few different rows, broken ones first, and a count of the rest."""
    distinct: dict[tuple[str, str], Row] = {}
    for row in sorted(saved, key=lambda row: (row.slot not in subject.shown, not row.broken)):
        distinct.setdefault((row.name, row.remark), row)
    kept = list(distinct.values())[:_SUMMARY_ROWS]
    broken = sum(row.broken for row in saved) - sum(row.broken for row in kept)
    more = f"and {len(saved) - len(kept):,} more: click to list"
    return [*kept, Row(more, f"{broken:,} broken" if broken else "none broken")]


def _add_leaves(subject: Subject, diagram: Diagram) -> None:
    """Add the leaves. A weight and its bias share a box, and a fold holds its own leaves."""
    graph, calls = subject.graph, subject.calls
    overwritten = {
        calls.origin(source, node)
        for node, index in edges_in_sight(subject, diagram)
        if (source := graph.nodes[node].saved[index].source) is not None
    }
    marked = {mark.node: mark.label for mark in graph.marks}
    groups: dict[tuple[tuple[str, ...], object], list[Node]] = {}
    for leaf in (node for node in graph.nodes if node.is_leaf):
        users = list(dict.fromkeys(diagram.box_of[user] for user in calls.consumers[leaf.id]))
        folds = [user for user in users if diagram.boxes[user].kind == "fold"]
        if folds and len(folds) == len(users):
            diagram.boxes[folds[0]].nodes.append(leaf.id)
            diagram.box_of[leaf.id] = folds[0]
            continue
        drawn = [user for user in users if user not in folds]
        shared = len(drawn) <= MOST_LINKS_FROM_A_LEAF
        has_many_inputs = any(
            len(graph.nodes[n].inputs) > MOST_LEAVES for n in calls.consumers[leaf.id]
        )
        owner = None if has_many_inputs and leaf.id not in overwritten else leaf.module or leaf.id
        apart = (owner, marked.get(leaf.id))
        for users_drawn in [tuple(drawn)] if shared else [(user,) for user in drawn]:
            groups.setdefault((users_drawn, apart), []).append(leaf)
    for (users_drawn, _), leaves in groups.items():
        box = diagram.add(_leaf_box(leaves, users_drawn, overwritten))
        diagram.box_of.update(dict.fromkeys(box.nodes, box.id))
        for user in users_drawn:
            diagram.join(Link(box.id, user))


def _leaf_box(leaves: list[Node], users_drawn: tuple[str, ...], overwritten: set[int]) -> Box:
    leaves = sorted(leaves, key=lambda leaf: leaf.id not in overwritten)
    stressed = overwritten if leaves[0].id in overwritten else {leaf.id for leaf in leaves}
    rows = [
        Row(
            words.node_title(leaf),
            words.shape_text(leaf.output),
            "title" if leaf.id in stressed else "saved",
            is_code=True,
        )
        for leaf in leaves
    ]
    if len(rows) > MOST_LEAVES:
        rows[MOST_LEAVES - 1 :] = [Row(f"and {len(rows) - MOST_LEAVES + 1:,} more leaves")]
    box_id = "-".join([f"leaf-{leaves[0].id}-{len(leaves)}", *users_drawn])
    return Box(box_id, "leaf", rows, [leaf.id for leaf in leaves], leaves[0].site)


def _flag(subject: Subject, diagram: Diagram) -> None:
    """Mark each box that holds a fault or an edit's change, so that no fold hides one."""
    nodes = subject.graph.nodes
    marked = {mark.node for mark in subject.graph.marks}
    for box in diagram.boxes.values():
        states = [saved.state for node in box.nodes for saved in nodes[node].saved]
        faults = sum(state in subject.broken_states for state in states)
        marks = len(marked.intersection(box.nodes))
        box.broken = bool(faults or marks)
        if box.kind == "fold" and box.broken:
            inside = count(faults, "broken edge") if faults else f"{marks:,} affected"
            box.rows.append(Row(f"{inside} inside", broken=True))
        tags = {subject.tags.get(node, "") for node in box.nodes}
        box.tag = next((tag for tag in ("mended", "new", "gone", "edited") if tag in tags), "")
        if box.kind == "fold" and box.tag in ("new", "gone") and "" in tags:
            box.tag = "edited"
