"""Adds recorded values to a diagram's boxes, and a table of them to each broken edge."""

from __future__ import annotations

from dataclasses import replace

from gradblame.model.graph import Node
from gradblame.model.values import GradientPair, Numbers, SavedNumbers
from gradblame.view.graph import words
from gradblame.view.graph.diagram import Box, Diagram, Row, TableEntry, slot_id
from gradblame.view.graph.number_text import fits_graph, gradient_texts, short_text, text_pair
from gradblame.view.graph.subject import SavedKey, Subject

_LONGEST_NAME = 18


def add_values(subject: Subject, diagram: Diagram) -> None:
    """Add the values of the forward pass, and what each broken edge held then and holds now."""
    for link in diagram.links.values():
        if link.kind == "broken" and link.slot:
            link.table = _table(subject, diagram, link.slot)
            numbers = saved_numbers(subject, link.slot)
            link.has_values = bool(numbers and numbers.now and fits_graph(numbers.now))
    tabled = {link.tail for link in diagram.links.values() if link.table}
    for box in diagram.boxes.values():
        nodes = [subject.graph.nodes[node] for node in box.nodes]
        if box.kind == "call" and (value := _value_of(nodes[-1])):
            box.rows.insert(1, Row(_value_text(value), style="number"))
        elif box.kind in ("leaf", "value"):
            _replace_shapes(box, nodes, box.id in tabled)


def saved_numbers(subject: Subject, slot: SavedKey) -> SavedNumbers | None:
    numbers, name = subject.graph.nodes[slot[0]].numbers, subject.saved(slot).slot
    return next((one for one in numbers.saved if one.slot == name), None) if numbers else None


def worst_pair(node: Node) -> GradientPair | None:
    """Return the node's gradient that its overwritten values change most."""

    def harm(pair: GradientPair) -> float:
        unknown = float("inf") if pair.from_now != pair.from_saved else 0
        return unknown if pair.change is None else pair.change

    return max(node.numbers.pairs if node.numbers else (), key=harm, default=None)


def _value_of(node: Node) -> Numbers | None:
    return node.numbers.value if node.numbers else None


def _value_text(value: Numbers) -> str:
    return f"= {short_text(value)}" if fits_graph(value) else short_text(value)


def _replace_shapes(box: Box, leaves: list[Node], has_table: bool) -> None:
    """Show values in place of shapes, since a shape such as [2] would be read as a value.

    An overwritten tensor gets none: the table under it has both of its values.
    """
    for index, row in enumerate(box.rows):
        value = _value_of(leaves[index]) if index < len(leaves) and row.is_code else None
        shown = value and not (has_table and row.style == "title")
        box.rows[index] = replace(row, remark=_value_text(value) if value and shown else "")


def _table(subject: Subject, diagram: Diagram, slot: SavedKey) -> list[list[TableEntry]]:
    """Return a broken edge's table. Each entry appears when the slider reaches its event."""
    numbers = saved_numbers(subject, slot)
    if numbers is None or numbers.then is None:
        return []
    then, now = short_text(numbers.then), "freed" if subject.saved(slot).state == "freed" else ""
    if numbers.now is not None:
        then, now = text_pair(numbers.then, numbers.now)
    written = f"broken:{slot_id(slot)}"
    columns = [
        [TableEntry(""), TableEntry("saved"), TableEntry("now", when=written)],
        [TableEntry("value"), TableEntry(then, "right"), TableEntry(now, "wrong", written)],
    ]
    if numbers.now is not None and (pair := worst_pair(subject.graph.nodes[slot[0]])):
        columns.append(_gradient_column(subject, diagram, slot[0], pair))
    return [list(row) for row in zip(*columns, strict=True)][: 3 if now else 2]


def _gradient_column(
    subject: Subject, diagram: Diagram, node: int, pair: GradientPair
) -> list[TableEntry]:
    """Return the column that appears when backward reaches the node, or stops before it."""
    nodes = subject.graph.nodes
    last = node if subject.stopped_at is None else max(node, subject.stopped_at)
    when = f"passed:{diagram.box_of[last]}"
    receiver = nodes[subject.calls.origin(nodes[node].inputs[pair.input], node)]
    name = words.path_tail(words.tensor_name(receiver.output), _LONGEST_NAME)
    name = words.clipped(name, _LONGEST_NAME + 1)
    from_saved, from_now = gradient_texts(pair)
    return [
        TableEntry(f"grad of {name or 'its input'}", when=when),
        TableEntry(from_saved, "right", when),
        TableEntry(from_now, "right" if pair.change == 0 else "wrong", when),
    ]
