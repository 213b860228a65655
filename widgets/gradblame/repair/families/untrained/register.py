"""Makes a module own its parameters, so that `parameters()` lists them."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import (
    Expr,
    called,
    dotted,
    is_library,
    keyword,
    name_of,
)
from gradblame.repair.cst.patches import Patch
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.proposal import Proposal

_LISTS = (cst.List, cst.ListComp, cst.Tuple)
_DICTS = (cst.Dict, cst.DictComp)


def propose(fault: Fault) -> Iterator[Proposal]:
    code = fault.code
    for frame in fault.blame.frames:
        if fault.finding.cause == "made-in-forward":
            yield from _into_constructor(code, frame)
        elif fault.finding.cause == "unregistered":
            yield from _in_a_container(code, frame)
            yield from _as_parameter(code, frame)


def _in_a_container(code: Code, made: Node) -> Iterator[Proposal]:
    """Turn the lists and dicts between the new layer and its module into PyTorch's own."""
    small = code.small(made)
    if small is None:
        return
    users = def_use.users(code, small)
    holders = [
        one
        for user in users
        for one in code.find(user, *_LISTS, *_DICTS)
        if _holds(code, one, made, users)
    ]
    for name in def_use.in_order(code, def_use.binds(code, *users)):
        source = def_use.definition(code, name, small)
        value = def_use.value_of(source, name) if isinstance(source, cst.Assign) else None
        if value is not None and source not in users and _container(value):
            holders.append(value)
    leaf = training.new_leaf(code, made)
    changes: list[Patch] = []
    classes = []
    for holder in holders:
        is_innermost = not any(
            code.holds(holder, other) for other in holders if other is not holder
        )
        item = "Parameter" if leaf and is_innermost else "Module"
        classes.append(f"{name_of(code, made, 'torch.nn')}.{item}{_container(holder)}")
        if code.text(holder) in ("[]", "{}", "list()", "dict()"):
            changes += patches.replace(code, holder, f"{classes[-1]}()")
        else:
            changes += patches.surround(code, holder, f"{classes[-1]}(", ")")
    if holders:
        if leaf and called(leaf) != "Parameter":
            changes += _wrapped(code, leaf, leaf)
        yield Proposal(f"Keep {code.quote(made)} in an `{classes[0]}`", changes)


def _holds(code: Code, display: Node, made: Node, users: list[Node]) -> bool:
    """Whether a list or a dict is stored, with the new layer or a variable that holds it inside."""
    assign = code.parent(display)
    pairs_up = isinstance(assign, cst.Assign) and isinstance(assign.targets[0].target, cst.Tuple)
    if (
        pairs_up
        or isinstance(assign, cst.AssignTarget | cst.AugAssign)
        or code.holds(made, display)
    ):
        return False
    names = def_use.binds(code, *(one for one in users if not code.holds(one, display)))
    return code.holds(display, made) or bool(def_use.reads(code, display) & names)


def _container(node: Node) -> str:
    if isinstance(node, _LISTS) or called(node) == "list":
        return "List"
    return "Dict" if isinstance(node, _DICTS) or called(node) in ("dict", "OrderedDict") else ""


def _as_parameter(code: Code, made: Node) -> Iterator[Proposal]:
    """Wrap a plain tensor that requires grad."""
    assign = code.small(made)
    if isinstance(assign, cst.Assign) and dotted(assign.targets[0].target).startswith("self."):
        leaf = training.new_leaf(code, assign)
        if leaf and called(leaf) != "Parameter":
            title = f"Make {code.quote(assign.targets[0].target)} a `Parameter`"
            yield Proposal(title, _wrapped(code, assign.value, leaf))


def _wrapped(code: Code, value: Expr, leaf: cst.Call) -> list[Patch]:
    before, after = patches.surround(
        code, value, f"{name_of(code, leaf, 'torch.nn')}.Parameter(", ")"
    )
    flag = keyword(leaf, "requires_grad")
    return [before, *(patches.drop_argument(code, leaf, flag) if flag else ()), after]


def _into_constructor(code: Code, made: Node) -> Iterator[Proposal]:
    """Build a layer once, if its arguments are known in `__init__`."""
    owner = code.around(made, cst.ClassDef)
    methods = code.find(owner, cst.FunctionDef) if owner else []
    constructor = next((one for one in methods if one.name.value == "__init__"), None)
    if constructor is None or not isinstance(made, cst.Call):
        return
    if any(_is_local(code, one) for one in def_use.uses(code, made)):
        return
    name = "self." + def_use.fresh_name(code, called(made).lower())
    changes = patches.insert_after(code, constructor.body.body[-1], f"{name} = {code.text(made)}")
    changes += patches.replace(code, made, name)
    yield Proposal(f"Make {code.quote(made)} once, in `__init__`", changes)


def _is_local(code: Code, use: Node) -> bool:
    variables = code.place(use).file.variables
    is_own = dotted(use) != "self" and (code.scope(use), dotted(use)) in variables
    return is_own and not is_library(code, use)
