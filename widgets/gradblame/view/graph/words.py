"""Names the nodes, saved values and lines of a drawing."""

from __future__ import annotations

import re
from typing import NamedTuple

from gradblame.model.diagnosis import Diagnosis
from gradblame.model.graph import NO_GRAD_FN, VALUES_CHANGED, Graph, Node, Saved, Tensor
from gradblame.model.site import Site
from gradblame.text import one_line

_SHORT_CALLS = {
    "rsub": "sub",
    "rdiv": "div",
    "rpow": "pow",
    "scaled_dot_product_attention": "attention",
    "multi_head_attention_forward": "attention",
}
_SLOT_ROLES = {"self": "input", "mat1": "input", "other": "other input", "mat2": "other input"}
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?")
_COMMENT = re.compile(r"\s+#[^\"']*$")


class SavedName(NamedTuple):
    """What a saved value is called: the user's name for it, or else its role in the op."""

    text: str
    is_code: bool
    """True for the user's name, "critic.4.weight". False for a role, "input"."""

    @property
    def plain(self) -> str:
        """The name for a row of its op's box: "critic.4.weight" or "its input"."""
        return self.text if self.is_code else f"its {self.text}"

    @property
    def quoted(self) -> str:
        """The name for a sentence about its op, with code in backticks."""
        return f"`{self.text}`" if self.is_code else self.plain

    def of(self, owner: str) -> str:
        """Return the name for use away from its op: "critic.4.weight" or "input of linear"."""
        return self.text if self.is_code else f"{self.text} of {owner}"


def call_name(node: Node) -> str:
    """Return the function that made a node, shortened to fit a box."""
    return _SHORT_CALLS.get(node.call) or node.function


def tensor_name(tensor: Tensor | None) -> str:
    """Return the tensor's name, that of its base, or an empty string."""
    return (tensor.name or tensor.view_of or "") if tensor else ""


def node_title(node: Node, module: str | None = None) -> str:
    """Return a box's title, such as "h = relu".

    `module` replaces the node's own module path, which may be too long to draw.
    """
    module = node.module if module is None else module
    name = node.output.name if node.output else ""
    if node.is_leaf:
        return name or "unnamed leaf"
    if name:
        call = call_name(node)
        in_place = {"=": f"{name} {call}", "_": f"{name}.{call}"}
        return in_place.get(call[-1:], f"{name} = {call}")
    return f"{module}: {call_name(node)}" if module else call_name(node)


def value_name(node: Node) -> str:
    """Return the name of the node's tensor, or else "result of relu" or "unnamed leaf"."""
    if name := tensor_name(node.output):
        return name
    if node.is_leaf:
        return node_title(node)
    return (
        "unnamed tensor"
        if node.op == NO_GRAD_FN and not node.call
        else f"result of {call_name(node)}"
    )


def name_of_saved(graph: Graph, saved: Saved) -> SavedName:
    """Return the tensor's own name, that of the node that made it, or else its role."""
    made = graph.nodes[saved.source].output if saved.source is not None else None
    name = tensor_name(saved.tensor) or tensor_name(made)
    return SavedName(name or _SLOT_ROLES.get(saved.slot, saved.slot), bool(name))


def versions(saved_version: int | None, version: int | None) -> str:
    """Return "saved v1 · now v2", without the parts that are unknown."""
    if saved_version is None:
        return "saved" if version is None else f"saved · now v{version}"
    return f"saved v{saved_version}" + ("" if version is None else f" · now v{version}")


def saved_status(saved: Saved) -> str:
    """Return a few words on the state in which backward found a saved value."""
    if saved.state == "freed":
        return "freed"
    if saved.state == "hidden":
        return "held by a hook"
    if saved.slot.startswith("ctx."):  # PyTorch notes no version for these
        now = "" if saved.version is None else f" · now v{saved.version}"
        return f"kept on ctx{now}" + ("" if saved.state == "ok" else ", changed")
    if saved.state == VALUES_CHANGED and saved.version is not None:
        return f"still v{saved.version}, but changed"
    return versions(saved.saved_version, saved.version)


def shape_text(tensor: Tensor | None) -> str:
    return str(list(tensor.shape)) if tensor else ""


def place(site: Site | None) -> str:
    return f"line {site.line}" if site else "an unknown line"


def code_at(diagnosis: Diagnosis, site: Site | None) -> str:
    """Return the site's own expression if it fits on one line, or else its first line."""
    line = diagnosis.line_at(site) if site else None
    if site is None or line is None:
        return ""
    if site.column is not None and site.end_line in (None, site.line):
        expression = line[site.column : site.end_column]
        assigned_to = re.match(r"\s*[-+*/]?=[^=]", line[site.end_column or len(line) :])
        if expression.strip() and not assigned_to:
            return expression.strip()
    return _COMMENT.sub("", line).strip()


def path_tail(path: str, limit: int) -> str:
    """Return the end of a long dotted name: `…3.conv2.weight` for `net.layer3.3.conv2.weight`."""
    if len(path) <= limit or not re.fullmatch(r"[\w.]+", path):
        return path
    _, dot, tail = path[-limit:].partition(".")
    return f"…{tail}" if dot else path


def clipped(text: str, limit: int) -> str:
    """Return one printable line. It drops the middle, since both ends of a dotted name matter.

    A number is kept whole or dropped whole.
    """
    text = one_line(text)
    if len(text) <= limit:
        return text
    start = limit // 2
    stop = len(text) + start + 1 - limit
    for number in _NUMBER.finditer(text):
        start = number.start() if number.start() < start < number.end() else start
        stop = number.end() if number.start() < stop < number.end() else stop
    return f"{text[:start]}…{text[stop:]}"
