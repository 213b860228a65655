"""Says what type an expression had when the program ran. An unknown type rules no edit out."""

from __future__ import annotations

from collections.abc import Collection

import libcst as cst

from gradblame.model.variables import Sort, ValueType
from gradblame.repair.cst import patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import Expr, calls, dotted, is_literal, positional, receiver
from gradblame.repair.cst.patches import Patch

_DISPLAYS: tuple[tuple[tuple[type[Node], ...], Sort], ...] = (
    ((cst.Dict, cst.DictComp), "dict"),
    ((cst.List, cst.ListComp), "list"),
    ((cst.Tuple,), "tuple"),
    ((cst.Lambda, cst.GeneratorExp, cst.Set, cst.SetComp, cst.Ellipsis), "other"),
)


def types_of(code: Code, node: Node) -> set[ValueType]:
    """Return the types that an expression had, other than None. The set is empty if unknown."""
    if name := dotted(node):
        return code.types_of_name(name, node)
    if is_literal(node):
        return {ValueType("number")}
    if isinstance(node, cst.Subscript):
        whole = types_of(code, node.value)
        if isinstance(node.slice[0].slice, cst.Slice):
            return whole
        items = {item for one in whole for item in one.items if item.sort != "none"}
        return items | {one for one in whole if one.sort in ("tensor", "array")}
    shown = {ValueType(sort) for kinds, sort in _DISPLAYS if isinstance(node, kinds)}
    assign = code.parent(node)
    if isinstance(assign, cst.Assign) and assign.value is node:
        assigned = types_of(code, assign.targets[0].target)
        return {one for one in assigned if not shown or ValueType(one.sort) in shown} or shown
    return shown


def is_a(code: Code, node: Node, *sorts: Sort) -> bool:
    """Whether an expression was seen to be of one of these sorts."""
    return any(one.sort in sorts for one in types_of(code, node))


def may_be(code: Code, node: Node, *sorts: Sort) -> bool:
    """Whether an expression was seen to be of one of these sorts, or was not seen."""
    return is_a(code, node, *sorts) or not types_of(code, node)


def may_have_graph(types: Collection[ValueType]) -> bool:
    return not types or any(one.requires_grad and one.sort != "module" for one in types)


def is_member(code: Code, node: Node, *names: str) -> bool:
    """Whether a node is a tensor's `.data` or `.grad`, and not another object's attribute."""
    if not (isinstance(node, cst.Attribute) and node.attr.value in names):
        return False
    return dotted(node.value) != "self" and may_be(code, node.value, "tensor")


def behind_data(code: Code, node: Node) -> Expr | None:
    """Return `x` for `x.data`."""
    return node.value if isinstance(node, cst.Attribute) and is_member(code, node, "data") else None


def reads_a_gradient(code: Code, *nodes: Node) -> bool:
    return any(is_member(code, one, "grad") for n in nodes for one in code.find(n, cst.Attribute))


def steps(code: Code, node: Node) -> list[Expr]:
    """Return the optimizers that are stepped in a node, by a gradient scaler too."""
    found = []
    for call in calls(code, node, "step"):
        stepper, given = receiver(code, call), positional(call)
        if given and is_a(code, given[0], "optimizer"):
            found.append(given[0])
        elif stepper and may_be(code, stepper, "optimizer"):
            found.append(stepper)
    return found


def detached(text: str, types: Collection[ValueType], depth: int = 0) -> str | None:
    """Return an expression for a value without its graphs, or None if it holds no tensor."""
    holders = [one for one in types if _holds_tensor(one)]
    if not holders:
        return None if types else f"{text}.detach()"
    if any(one.sort == "tensor" for one in holders):
        return f"{text}.detach()"
    sort = min(one.sort for one in holders)
    items = {item for one in holders for item in one.items}
    part = ("part", "item", "entry")[depth]
    inner = detached(part, items, depth + 1)
    if any(item.sort in ("number", "other", "array") for item in items):
        inner = f'{inner} if hasattr({part}, "detach") else {part}'
    if sort == "dict":
        return f"{{key: {inner} for key, {part} in {text}.items()}}"
    each = f"{inner} for {part} in {text}"
    return f"tuple({each})" if sort == "tuple" else f"[{each}]"


def detach(code: Code, value: Expr) -> list[Patch]:
    """Return the patches that detach a value in the way that its type needs."""
    marker = "\0"
    text = detached(marker, types_of(code, value))
    if text is None:
        return []
    before, after = text.split(marker)
    return (
        patches.surround(code, value, before, after)
        if before
        else patches.suffix(code, value, after)
    )


def _holds_tensor(value: ValueType) -> bool:
    if value.sort == "tensor":
        return "float" in value.dtype or "complex" in value.dtype
    return any(map(_holds_tensor, value.items))
