"""The operations of which the rows of `rows.py` are made.

Each function returns an operation, which gives the patches for one node. An operation returns
nothing where it does not fit. In a template, `{}` is the node's text, and `{torch}` is what the
file calls PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import libcst as cst

from gradblame.repair.cst import def_use, patches, value_types
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import dotted, keyword, torch_name
from gradblame.repair.cst.patches import Patch
from gradblame.repair.fault import Fault
from gradblame.repair.patterns.out_of_place import rewritten
from gradblame.repair.patterns.writes import argument_for, inplace_flag, write_at
from gradblame.repair.proposal import USUAL


class Spot(NamedTuple):
    """A place in the code: the nodes that one edit changes, each as a part of its own."""

    nodes: Sequence[Node]
    doubt: int = USUAL
    anchor: Node | None = None
    """Where a statement goes. By default that is beside the node itself."""
    value: str = ""
    """Text that only the place knows, which a template calls `{value}`."""
    drawback: str = ""
    difference: str = ""
    is_shared: bool = False
    """Code that holds the written tensor under another name may need to see the write."""


Operation = Callable[[Fault, Node, Spot], list[Patch]]


def _filled(template: str, fault: Fault, node: Node, place: Spot, text: str = "") -> str:
    words = {"{torch}": torch_name(fault.code, node), "{value}": place.value}
    parts = template.split("{}")
    for mark, word in words.items():
        parts = [part.replace(mark, word) for part in parts]
    return (text or fault.code.text(node)).join(parts)


def wrap(template: str) -> Operation:
    """Wrap an expression. A template without `{}` replaces it."""

    def operation(fault: Fault, node: Node, place: Spot) -> list[Patch]:
        before, found, after = _filled(template, fault, node, place, "\0").partition("\0")
        if not found:
            return patches.replace(fault.code, node, before)
        if before or not isinstance(node, cst.BaseExpression):
            return patches.surround(fault.code, node, before, after)
        return patches.suffix(fault.code, node, after)

    return operation


def detach(fault: Fault, node: Node, place: Spot) -> list[Patch]:
    """Wrap an expression in the `detach()` that its type needs."""
    return value_types.detach(fault.code, node) if isinstance(node, cst.BaseExpression) else []


def out_of_place(fault: Fault, node: Node, place: Spot) -> list[Patch]:
    """Make a write produce a new tensor."""
    write = write_at(fault.code, node)
    return rewritten(fault.code, write) if write else []


def move_below(fault: Fault, node: Node, place: Spot) -> list[Patch]:
    """Move a statement below the place's anchor."""
    code = fault.code
    assert place.anchor is not None
    if isinstance(node, cst.BaseSmallStatement):  # it shares its line
        added = patches.insert_after(code, place.anchor, code.text(node))
        return patches.delete(code, [node]) + added
    return patches.move(code, [node], code.statement(place.anchor), below=True)


def set_argument(name: str, value: str, instead_of: str = "") -> Operation:
    """Pass a keyword, and drop the keyword `instead_of`, which would contradict it."""

    def operation(fault: Fault, call: Node, place: Spot) -> list[Patch]:
        code, text = fault.code, _filled(value, fault, call, place)
        if not isinstance(call, cst.Call):
            return []
        given, rival = keyword(call, name), keyword(call, instead_of) if instead_of else None
        if rival and dotted(rival.value) == "False":
            if not given:
                return patches.replace(code, rival, f"{name}={text}")
            return patches.replace(code, rival.value, "True") + patches.replace(
                code, given.value, text
            )
        if given and text.startswith("{") and _has_other_entries(code, given.value, text):
            return patches.surround(code, given.value, "{**", f", {text[1:]}")
        # Where a helper takes the option as an argument, its caller sets it.
        source = def_use.definition(code, dotted(given.value), call) if given else None
        if isinstance(source, cst.Param) and (caller := fault.blame.caller_of(source)):
            if passed := argument_for(code, source, fault.blame):
                return patches.replace(code, passed, text)
            return patches.set_argument(code, caller, source.name.value, text)
        return patches.set_argument(code, call, name, text)

    return operation


def _has_other_entries(code: Code, old: Node, new: str) -> bool:
    if not isinstance(old, cst.Dict):
        return dotted(old) != "None"
    keys = (code.text(one.key) if isinstance(one, cst.DictElement) else "*" for one in old.elements)
    return any(key.strip("\"'") not in new.split('"') for key in keys)


def drop_inplace(fault: Fault, call: Node, place: Spot) -> list[Patch]:
    """Drop `inplace=True`. For the user's own class, whose default may be True, pass False."""
    assert isinstance(call, cst.Call)
    flag = inplace_flag(call)
    if isinstance(flag, cst.Arg):
        return patches.drop_argument(fault.code, call, flag)
    return patches.replace(fault.code, flag, "False") if flag else []


def insert(*templates: str, below: bool = False) -> Operation:
    """Add statements beside the anchor. A tab in a template is one level of indentation."""

    def operation(fault: Fault, node: Node, place: Spot) -> list[Patch]:
        code, anchor = fault.code, place.anchor or node
        indent = patches.one_indent(code, node)
        lines = [_filled(one.replace("\t", indent), fault, node, place) for one in templates]
        anchor = code.statement(anchor) if len(lines) > 1 else anchor
        return (patches.insert_after if below else patches.insert_before)(code, anchor, *lines)

    return operation


def enclose(header: str) -> Operation:
    """Put the statement around an expression under a header, such as an `if`."""

    def operation(fault: Fault, node: Node, place: Spot) -> list[Patch]:
        statement = fault.code.statement(node)
        return patches.wrap(fault.code, [statement], _filled(header, fault, node, place))

    return operation


def delete(fault: Fault, statement: Node, place: Spot) -> list[Patch]:
    return patches.delete(fault.code, [statement])
