"""Rewrites an in-place write so that it produces a new tensor."""

from __future__ import annotations

import re

import libcst as cst

from gradblame.repair.cst import patches
from gradblame.repair.cst.code import Code
from gradblame.repair.cst.nodes import (
    Expr,
    called,
    is_atom,
    keyword,
    positional,
    receiver,
    torch_name,
    unindexed,
)
from gradblame.repair.cst.patches import Patch
from gradblame.repair.cst.value_types import behind_data
from gradblame.repair.patterns.writes import WriteInText, is_in_place_call

# These have no out-of-place form of the same name.
_ONLY_IN_PLACE = re.compile(
    r"(copy|zero|fill|normal|uniform|random|exponential|fill_diagonal|set)_"
)
_BINDING = {cst.Add: 1, cst.Subtract: 1, cst.Power: 3}
_BINDING_IN_PLACE = {cst.AddAssign: 1, cst.SubtractAssign: 1, cst.PowerAssign: 3}


def rewritten(code: Code, write: WriteInText) -> list[Patch]:
    node, whole = write.node, unindexed(write.target)
    if whole is not write.target and (tensor := behind_data(code, whole)):
        name = code.text(tensor)
        copy = patches.insert_before(code, node, f"{name} = {name}.clone()")
        return copy + patches.keep_only(code, whole, tensor)
    if isinstance(node, cst.AugAssign):
        return _augmented(code, node)
    if isinstance(node, cst.Assign):
        if isinstance(write.target, cst.Attribute):
            return patches.keep_only(code, write.target, write.target.value)
        return []
    if out := keyword(node, "out"):
        return _bound(code, node, out.value, patches.drop_argument(code, node, out))
    if flag := keyword(node, "inplace"):
        return _bound(code, node, write.target, patches.drop_argument(code, node, flag))
    return _method(code, node)


def _without_data(code: Code, target: Expr) -> str:
    return code.text(behind_data(code, target) or target)


def _augmented(code: Code, node: cst.AugAssign) -> list[Patch]:
    target = _without_data(code, node.target)
    operator = code.text(node.operator).strip().removesuffix("=")
    place = code.place(node)
    head = Patch(
        place.file.name,
        place.start,
        code.outer_span(node.value)[0],
        f"{target} = {target} {operator} ",
    )
    if _needs_parentheses(node):
        return [head, *patches.surround(code, node.value, "(", ")")]
    return [head]


def _needs_parentheses(node: cst.AugAssign) -> bool:
    value = node.value
    if is_atom(value) or value.lpar or isinstance(value, cst.BaseNumber | cst.UnaryOperation):
        return False
    if not isinstance(value, cst.BinaryOperation):
        return True
    bitwise = isinstance(value.operator, cst.BitAnd | cst.BitOr | cst.BitXor)
    inner = 0 if bitwise else _BINDING.get(type(value.operator), 2)
    return inner <= _BINDING_IN_PLACE.get(type(node.operator), 2)


def _method(code: Code, call: cst.Call) -> list[Patch]:
    """`x.sub_(m).div_(s)` becomes `x = x.sub(m).div(s)`."""
    while isinstance(parent := code.parent(call), cst.Attribute):
        outer = code.parent(parent)
        if not (isinstance(outer, cst.Call) and is_in_place_call(outer)):
            break
        call = outer
    chain = [call]
    while isinstance(inner := receiver(code, chain[-1]), cst.Call) and is_in_place_call(inner):
        chain.append(inner)
    target = receiver(code, chain[-1]) or positional(chain[-1])[0]
    if any(_ONLY_IN_PLACE.fullmatch(called(one)) for one in chain):
        return _fresh_value(code, call, target) if len(chain) == 1 else []
    changes = []
    for one in chain:
        word = one.func.attr if isinstance(one.func, cst.Attribute) else one.func
        changes += patches.replace(code, word, called(one).removesuffix("_"))
    if tensor := behind_data(code, target):
        changes += patches.keep_only(code, target, tensor)
    return _bound(code, call, target, changes)


def _fresh_value(code: Code, call: cst.Call, target: Expr) -> list[Patch]:
    name, torch = _without_data(code, target), torch_name(code, call)
    given = [code.text(one) for one in positional(call)]
    value = {
        ("copy_", 1): "".join(given),
        ("zero_", 0): f"{torch}.zeros_like({name})",
        ("fill_", 1): f"{torch}.full_like({name}, {''.join(given)})",
        ("normal_", 0): f"{torch}.randn_like({name})",
        ("uniform_", 0): f"{torch}.rand_like({name})",
    }.get((called(call), len(call.args)))
    return _bound(code, call, target, patches.replace(code, call, value)) if value else []


def _bound(code: Code, call: cst.Call, target: Expr, changes: list[Patch]) -> list[Patch]:
    """Add an assignment to the target, if the call was a statement of its own."""
    if not isinstance(code.parent(call), cst.Expr):
        return changes
    if not isinstance(target, cst.Name | cst.Attribute | cst.Subscript):
        return []
    return [*patches.surround(code, call, f"{_without_data(code, target)} = ", ""), *changes]
