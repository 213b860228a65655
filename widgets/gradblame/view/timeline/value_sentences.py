"""Says in a moment's caption which value an op gave, and which gradient it passed on."""

from __future__ import annotations

from gradblame.model.graph import Graph
from gradblame.text import listed
from gradblame.view.graph.diagram import Box, Diagram
from gradblame.view.graph.number_text import fits_graph, gradient_texts, short_text
from gradblame.view.graph.subject import Subject
from gradblame.view.graph.value_rows import worst_pair

_MOST_GRADIENTS = 3


def value_sentence(graph: Graph, box: Box) -> str:
    """Return a sentence on the result of a call, with a space before it, or nothing."""
    numbers = graph.nodes[box.nodes[-1]].numbers if box.kind == "call" else None
    if numbers is None or numbers.value is None:
        return ""
    return (
        f" The result {'is' if fits_graph(numbers.value) else 'has'} {short_text(numbers.value)}."
    )


def gradient_sentence(subject: Subject, diagram: Diagram, box: Box) -> str:
    """Return a sentence on the gradients that leave a box, with a space before it, or nothing."""
    slot = next((slot for slot in subject.broken if slot[0] in box.nodes), None)
    if slot and (pair := worst_pair(subject.graph.nodes[slot[0]])):
        raises = subject.stopped_at in box.nodes
        if pair.change == 0 and raises:
            return " Here both values give the same gradient, but PyTorch compares only versions."
        from_saved, from_now = gradient_texts(pair)
        gives = "would give" if raises else "gives"
        from_now = from_now if from_now[-3:] != "off" else f"a gradient that is {from_now}"
        return f" The saved value gives grad {from_saved}. The value now {gives} {from_now}."
    links = (link for link in diagram.links.values() if link.head == box.id)
    sent = [gradient for link in links for gradient in link.gradients]
    if sent and all(gradient.look == "none" for gradient in sent):
        return " No gradient leaves it."
    return f" It sends back {listed((one.text for one in sent), _MOST_GRADIENTS)}." if sent else ""
