"""Keeps an op's input away from the values at which its result or its derivative is not finite."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code
from gradblame.repair.cst.nodes import (
    Expr,
    atom_text,
    calls,
    subject_of,
    torch_name,
)
from gradblame.repair.cst.patches import Patch
from gradblame.repair.cst.value_types import is_a, may_be, types_of
from gradblame.repair.fault import Fault
from gradblame.repair.patterns.formulas import Formula, definition_of, formula, number
from gradblame.repair.proposal import PROGRAMS_OWN, USUAL, Proposal
from gradblame.text import listed

_POSITIVE = ("sqrt", "rsqrt", "log", "log2", "log10", "pow", "lgamma", "xlogy")
_WITHIN_ONE = ("acos", "asin", "atanh", "erfinv")
_NOT_ZERO = ("div", "reciprocal", "atan2")
_SECOND_OPERAND = ("div", "atan2", "xlogy")
# A clamp's arguments for each op. `tiny` stands beside 0, and `gap` beside 1.
_RANGES = {
    **dict.fromkeys(_POSITIVE, "min={tiny}"),
    **dict.fromkeys(_WITHIN_ONE, "-1 + {gap}, 1 - {gap}"),
    "logit": "{gap}, 1 - {gap}",
    "log1p": "min=-1 + {gap}",
    "acosh": "min=1 + {gap}",
    **dict.fromkeys(("exp", "expm1", "cosh", "sinh"), "max={most}"),
}
_HARMLESS = {**dict.fromkeys((*_WITHIN_ONE, "logit"), "0.5"), "acosh": "2.0"}
_SINGLE = {"tiny": "1e-12", "gap": "1e-6", "added": "1e-8", "most": "20"}
_HALF = {"tiny": "1e-4", "gap": "1e-2", "added": "1e-4", "most": "10"}


def propose(fault: Fault) -> Iterator[Proposal]:
    code, node = fault.code, fault.blame.node
    if node is None:
        return
    op = formula(code, node)
    if op.name == "norm" and op.operands:
        yield _norm_with_a_floor(code, op)
    operand = _operand(op)
    if op.name not in (*_RANGES, *_NOT_ZERO) or operand is None:
        return
    if may_be(code, operand, "tensor"):
        yield from _in_the_other_branch(code, op, operand)
    elif op.name not in _NOT_ZERO:
        return
    operands = [operand, *_like_operands(fault, op)]
    names = listed(map(code.quote, operands), 3)
    # The constants of single precision round to 0, or to 1, in half precision.
    is_half = any("16" in one.dtype for one in types_of(code, operand))
    for doubt, sizes in enumerate([_HALF] if is_half else [_SINGLE, _HALF]):
        if op.name in _NOT_ZERO:
            added = f" + {sizes['added']})"
            changes = [p for one in operands for p in patches.surround(code, one, "(", added)]
            yield Proposal(f"Add {sizes['added']} to {names}", changes, doubt)
        else:
            bounds = _RANGES[op.name].format(**sizes)
            changes = [p for one in operands for p in _clamped(code, op, one, bounds)]
            yield Proposal(
                f"Apply `.clamp({bounds})` to {names} before `{op.name}`", changes, doubt
            )


def _operand(op: Formula) -> Expr | None:
    return next(iter(op.operands[op.name in _SECOND_OPERAND :]), None)


def _like_operands(fault: Fault, op: Formula) -> list[Expr]:
    """Return the unguarded inputs of the same op in that statement. Other data would reach them."""
    code, statement, found = fault.code, fault.code.small(op.node), []
    made = fault.nodes_made_in(statement) if statement else []
    for node in dict.fromkeys(filter(None, (code.node_at(one.site) for one in made))):
        other = formula(code, node)
        operand = _operand(other)
        if other.name != op.name or not operand or code.small(node) is not statement:
            continue
        overlaps = code.holds(node, op.node) or code.holds(op.node, node)
        is_alike = op.name != "pow" or number(other.operands[-1]) == number(op.operands[-1])
        has_graph = any(one.requires_grad for one in types_of(code, operand))
        has_graph |= op.name not in _SECOND_OPERAND  # the op itself is in the graph
        is_computed = has_graph or bool(fault.nodes_made_in(operand, whole=True))
        if is_alike and is_computed and not overlaps and not _is_guarded(code, operand):
            found.append(operand)
    return found


def _is_guarded(code: Code, operand: Expr) -> bool:
    inner = formula(code, operand)
    is_offset = inner.name == "add" and not all(is_a(code, one, "tensor") for one in inner.operands)
    return is_offset or inner.name in ("clamp", "clamp_min", "exp", "softplus")


def _clamped(code: Code, op: Formula, operand: Expr, bounds: str) -> list[Patch]:
    """Clamp an operand. A clamp that is there already, to the very edge, is moved inside."""
    old = formula(code, operand)
    edges = {number(one) for one in code.find(old.node, cst.Integer, cst.Float)}
    if old.name == "clamp" and old.node is operand and op.name in _WITHIN_ONE and edges == {1}:
        return patches.replace(code, operand, f"{atom_text(code, old.operands[0])}.clamp({bounds})")
    return patches.suffix(code, operand, f".clamp({bounds})")


def _in_the_other_branch(code: Code, op: Formula, operand: Expr) -> Iterator[Proposal]:
    """Give the op a harmless input wherever `where` or `masked_fill` drops its result."""
    small, users = code.small(op.node), def_use.users(code, op.node)
    names = def_use.binds(code, *users)
    for call in (one for user in users for one in calls(code, user, "nan_to_num")):
        yield from _masked_first(code, op, operand, call)
    for call in (one for user in users for one in calls(code, user, "where", "masked_fill")):
        condition, branches = _branches(code, call)
        for is_chosen, branch in zip((True, False), branches, strict=False):
            later = code.small(call) is not small and def_use.reads(code, *branch) & names
            if condition is None or not (later or any(code.holds(b, op.node) for b in branch)):
                continue
            made = definition_of(code, condition)
            is_ready = code.place(made).end <= code.place(op.node).start
            test = code.text(condition if is_ready else made)
            safe = _HARMLESS.get(op.name, "1.0")
            start = f"{torch_name(code, call)}.where({test}, "
            before, after = (start, f", {safe})") if is_chosen else (f"{start}{safe}, ", ")")
            title = f"Give `{op.name}` a harmless input under the mask in line {code.line(call)}"
            yield Proposal(title, patches.surround(code, operand, before, after), PROGRAMS_OWN)
            return


def _masked_first(code: Code, op: Formula, operand: Expr, scrub: cst.Call) -> Iterator[Proposal]:
    """Choose by the op's input, where `nan_to_num` cleans its result too late for backward."""
    cleaned, torch = subject_of(code, scrub), torch_name(code, scrub)
    domain = "!= 0" if op.name in _NOT_ZERO else "> 0" if op.name in _POSITIVE else ""
    if not (cleaned and domain):
        return
    start = f"{torch}.where({atom_text(code, operand)} {domain}, "
    file, (first, last) = code.place(scrub).file.name, code.outer_span(cleaned)
    fill = formula(code, scrub).option(code, "nan", 1) or "0.0"
    changes = [
        Patch(file, code.place(scrub).start, first, start),
        *patches.surround(code, operand, start, ", 1.0)"),
        Patch(file, last, code.place(scrub).end, f", {fill})"),
    ]
    title = f"Mask the elements by {code.quote(operand)} before `{op.name}`, not after it"
    yield Proposal(title, changes, PROGRAMS_OWN)


def _branches(code: Code, call: cst.Call) -> tuple[Expr | None, list[list[Expr]]]:
    """Return a choice's condition, with what is chosen where it holds and where it does not."""
    choice = formula(code, call)
    if len(choice.operands) != 3:
        return None, []
    first, second, third = choice.operands
    if choice.name == "masked_fill":
        return second, [[], [first]]
    is_method = isinstance(call.func, cst.Attribute) and call.func.value is first
    return (second, [[first], [third]]) if is_method else (first, [[second], [third]])


def _norm_with_a_floor(code: Code, op: Formula) -> Proposal:
    """A norm's second derivative at 0 is not finite."""
    options = {"dim": op.option(code, "dim", 2), "keepdim": op.option(code, "keepdim", 3)}
    given = ", ".join(f"{name}={text}" for name, text in options.items() if text)
    text = f"({atom_text(code, op.operands[0])}.square().sum({given}) + 1e-12).sqrt()"
    is_euclidean = op.option(code, "p", 1) in ("", "2") and op.option(code, "ord", 1) in ("", "2")
    changes = patches.replace(code, op.node, text) if is_euclidean else []
    return Proposal(f"Add 1e-12 under the root of {code.quote(op.node)}", changes, USUAL)
