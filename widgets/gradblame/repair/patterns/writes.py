"""Recognise an in-place write in the text, and follow its target back through its aliases."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from gradblame.model.graph import MAY_SHARE_MEMORY
from gradblame.repair.cst import def_use
from gradblame.repair.cst.code import Code, Node, targets
from gradblame.repair.cst.nodes import (
    Expr,
    called,
    dotted,
    is_set,
    keyword,
    positional,
    subject_of,
    unindexed,
)
from gradblame.repair.cst.value_types import is_member
from gradblame.repair.fault import Trail

_TAKES_FLAG = re.compile(
    r"(leaky_?|p|r)?relu6?|[cs]?elu|silu|mish|hard(swish|sigmoid|tanh)|threshold|\w*dropout(\dd)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class WriteInText:
    """A statement or a call that writes to a tensor in place."""

    node: cst.AugAssign | cst.Assign | cst.Call
    target: Expr
    """As written: `x[0]` in `x[0] += 1`, `x.data` in `x.data.mul_(2)`."""
    tensor: Expr
    """The target without indices, `.data` and other views."""


def is_in_place_call(node: Node | None) -> bool:
    name = called(node)
    return name.endswith("_") and not name.endswith("__") and name != "requires_grad_"


def inplace_flag(call: cst.Call) -> Node | None:
    """Return the argument, or its value for the user's own class, whose default may be True."""
    is_torchs = _TAKES_FLAG.fullmatch(called(call))
    if is_set(call, "inplace") and (flag := keyword(call, "inplace")):
        return flag if is_torchs else flag.value
    last = call.args[-1] if call.args and is_torchs else None
    is_training_flag = called(call).startswith("dropout") and len(call.args) < 4
    is_flag = last and not last.keyword and dotted(last.value) == "True" and not is_training_flag
    return last if is_flag else None


def unviewed(code: Code, node: Expr) -> Expr:
    while True:
        node = unindexed(node)
        if isinstance(node, cst.Attribute) and is_member(code, node, "data", "T", "mT"):
            node = node.value
        elif (
            isinstance(node, cst.Call)
            and (called(node) in MAY_SHARE_MEMORY or is_in_place_call(node))
            and (inner := subject_of(code, node))
        ):
            node = inner
        else:
            return node


def write_at(code: Code, node: Node | None) -> WriteInText | None:
    """The write that a site points at, or else the first one in its statement."""
    if node is None:
        return None
    small = code.small(node)
    if small is None:
        return None
    nearby = [node, small, *code.find(small, cst.Call)]
    return next((write for one in nearby if (write := as_write(code, one))), None)


def as_write(code: Code, node: Node) -> WriteInText | None:
    target: Expr | None = None
    if isinstance(node, cst.AugAssign):
        target = node.target
    elif isinstance(node, cst.Assign):
        sides = [one for side in node.targets for one in targets(side.target)]
        target = next(
            (t for t in sides if isinstance(t, cst.Subscript) or is_member(code, t, "data")), None
        )
    elif not isinstance(node, cst.Call):
        return None
    elif out := keyword(node, "out"):
        target = out.value
    elif is_in_place_call(node) or is_set(node, "inplace"):
        target = subject_of(code, node)
    return WriteInText(node, target, unviewed(code, target)) if target else None


@dataclass(frozen=True)
class AliasInText:
    """A place where the written tensor is handed on, and could be copied instead."""

    name: str
    value: Expr
    is_shared: bool
    """Whether code that holds the tensor under another name may need to see the write."""


def aliases(code: Code, name: str, at: Node, trail: Trail) -> Iterator[AliasInText]:
    """Where a name got its tensor, where that came from, and so on up through the callers."""
    for _ in range(6):
        source = def_use.definition(code, name, at)
        if isinstance(source, cst.Param):
            value = argument_for(code, source, trail)
        else:
            value = def_use.value_of(source, name) if isinstance(source, cst.Assign) else None
        if value is None:
            return
        yield AliasInText(name, value, is_shared(code, name, at, trail))
        name, at = dotted(unviewed(code, value)), value
        if not name:
            return


def is_shared(code: Code, name: str, at: Node, trail: Trail) -> bool:
    """Whether rebinding a name at `at` may hide a write from another name of its tensor."""
    for _ in range(6):
        source = def_use.definition(code, name, at)
        if source is None or "." in name:
            return False
        if isinstance(source, cst.For):
            return True
        if isinstance(source, cst.Param):
            argument = argument_for(code, source, trail)
            call = code.around(argument, cst.Call) if argument else None
            return call is None or isinstance(code.parent(call), cst.Expr)
        value = def_use.value_of(source, name) or source.value
        name = dotted(unviewed(code, value))
        if not name:
            return False
        if "." in name or def_use.read_later(code, name, at):
            return True
    return False


def argument_for(code: Code, parameter: cst.Param, trail: Trail) -> Expr | None:
    """Return what the caller on the trail passed for a parameter."""
    function = code.around(parameter, cst.FunctionDef)
    call = trail.caller_of(parameter)
    if function is None or call is None:
        return None
    if given := keyword(call, parameter.name.value):
        return given.value
    named = [one for one in function.params.params if one.name.value not in ("self", "ctx", "cls")]
    return dict(zip(named, positional(call), strict=False)).get(parameter)
