"""Names tensors, nodes and lines in the words of a finding."""

from __future__ import annotations

from collections.abc import Container

from gradblame.model.graph import Graph, Node, Saved
from gradblame.model.site import Site

RERUN_WATCHED = (
    "Run the code again under `gradblame.watch()`, `%%gradblame` or `gradblame run` to find it."
)
WATCH_DEEPLY = (
    "`gradblame.watch(deep=True)`, `%%gradblame` and `gradblame run` without `--light` trace that."
)
UPDATE_IN_PLACE = (
    "An expression such as `p - lr * p.grad` makes a new tensor, even if it gets the old name. "
    "Change the leaf itself, with `p -= lr * p.grad` under `torch.no_grad()`."
)


def line_of(site: Site | None) -> tuple[str, int] | None:
    return None if site is None else (site.file, site.line)


def span_of(site: Site | None) -> tuple[str, int, int, int]:
    return (site.file, site.line, site.column or 0, site.end_column or 0) if site else ("", 0, 0, 0)


def first_use(graph: Graph, leaves: Container[int]) -> Site | None:
    """Return the line at which one of these nodes enters the graph."""
    return next((n.site for n in graph.nodes if any(i in leaves for i in n.inputs)), None)


def node_name(node: Node) -> str:
    if node.output is not None and node.output.name:
        return node.output.name
    if node.is_leaf:
        return f"a {list(node.output.shape) if node.output else ''} leaf"
    return f"the output of `{node.function}`" + _at(node.site)


def saved_value_name(graph: Graph, node: Node, saved: Saved) -> str:
    if saved.tensor is not None and saved.tensor.name:
        return saved.tensor.name
    if saved.source is not None:
        return node_name(graph.nodes[saved.source])
    shape = f"{list(saved.tensor.shape)} " if saved.tensor else ""
    return f"a {shape}tensor saved by `{node.function}`" + _at(node.site)


def _at(site: Site | None) -> str:
    return "" if site is None else f" at line {site.line}"
