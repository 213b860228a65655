"""Labels each link of a diagram with the gradients that backward sent along it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from gradblame.model.graph import Node
from gradblame.model.values import EdgeGradient, Numbers
from gradblame.view.graph import words
from gradblame.view.graph.culprits import OUTCOME
from gradblame.view.graph.diagram import Diagram, GradientLabel, GradientLook, Link
from gradblame.view.graph.number_text import short_text
from gradblame.view.graph.subject import Subject

MOST_LABELS = 4
"""On one link. More gradients than that are counted."""
_LONGEST_NAME = 18

Sent = dict[tuple[int, int], list[Numbers | None]]
"""The gradients on one link, by the node and the output that each is for."""


def add_gradients(subject: Subject, diagram: Diagram) -> None:
    """Label the links all of whose gradients are known. One link can stand for several edges."""
    nodes = subject.graph.nodes
    if not any(node.numbers and node.numbers.gradients for node in nodes):
        return
    sent: dict[str, Sent] = {}
    unknown = set()
    for link, node, source in _edges(subject, diagram):
        gradients = _sent_to(node, source) if node.id in subject.reached else [EdgeGradient(0)]
        for gradient in gradients:
            tensors = sent.setdefault(link.id, {})
            tensors.setdefault((source, gradient.output), []).append(gradient.numbers)
        if not gradients:
            unknown.add(link.id)
    passed = [node for node in subject.reached if not nodes[node].is_leaf] or [nodes[-1].id]
    last = diagram.box_of[min(passed) if subject.stopped_at is None else subject.stopped_at]
    for link in (diagram.links[key] for key in sent if key not in unknown):
        is_passed = not subject.reached.isdisjoint(diagram.boxes[link.head].nodes)
        when = f"passed:{link.head if is_passed else last}"
        when = f"born:{OUTCOME}" if subject.ends_at_outcome else when
        order = diagram.boxes[link.tail].nodes
        tensors = dict(sorted(sent[link.id].items(), key=lambda item: order.index(item[0][0])))
        link.gradients = [GradientLabel(*label, when) for label in _labels(subject, tensors)]


def _edges(subject: Subject, diagram: Diagram) -> Iterator[tuple[Link, Node, int]]:
    """Yield each edge between two boxes, as its link, its node and the id of that node's input."""
    nodes, box_of = subject.graph.nodes, diagram.box_of
    leaf_links = {
        (leaf, link.head): link
        for link in diagram.links.values()
        if diagram.boxes[link.tail].kind == "leaf"
        for leaf in diagram.boxes[link.tail].nodes
    }
    for node in nodes:
        for source in dict.fromkeys(node.inputs):
            if nodes[source].is_leaf:
                link = leaf_links.get((source, box_of[node.id]))
            else:
                link = diagram.links.get(Link(box_of[source], box_of[node.id]).id)
            if link is not None:
                yield link, node, source


def _sent_to(node: Node, source: int) -> list[EdgeGradient]:
    gradients = node.numbers.gradients if node.numbers else ()
    return [gradient for gradient in gradients if node.inputs[gradient.input] == source]


def _labels(subject: Subject, tensors: Sent) -> list[tuple[str, GradientLook]]:
    if len(tensors) > MOST_LABELS:
        return [_label([gradient for sent in tensors.values() for gradient in sent], adds=False)]
    labels = []
    for (source, output), gradients in tensors.items():
        text, look = _label(gradients, adds=True)
        if len(tensors) > 1:
            text += f" ({_short_name(subject.graph.nodes[source], output, tensors)})"
        labels.append((text, look))
    return labels


def _short_name(node: Node, output: int, tensors: Sent) -> str:
    if sum(source == node.id for source, _ in tensors) > 1:
        return f"output {output}"
    name = words.tensor_name(node.output).rpartition(".")[2] or words.call_name(node)
    return words.clipped(name, _LONGEST_NAME)


def _label(gradients: list[Numbers | None], adds: bool) -> tuple[str, GradientLook]:
    """Return the text and look for gradients. With `adds` they are parts of one tensor's."""
    parts = [gradient for gradient in gradients if gradient is not None]
    if not parts:
        return "grad None", "none"
    if adds and len(parts) > 1 and all(part.values for part in parts):
        parts = [_sum(parts)]
    if all(part.norm == 0 for part in parts):
        return "grad 0", "zero"
    is_finite = not any(part.nans or part.infinities for part in parts)
    if len(parts) > 1:
        text = f"{len(parts):,} grads" + ("" if is_finite else ", not all finite")
    else:
        text = f"grad {short_text(parts[0])}"
    return text, "finite" if is_finite else "nan"


def _sum(parts: list[Numbers]) -> Numbers:
    values = tuple(
        sum(map(float, items)) for items in zip(*(p.values for p in parts), strict=False)
    )
    nans, infinities = sum(map(math.isnan, values)), sum(map(math.isinf, values))
    return Numbers(parts[0].shape, math.hypot(*values), values, nans, infinities)
