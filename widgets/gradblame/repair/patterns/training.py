"""Recognise the parts of a training step in the text: zero_grad, backward and step."""

from __future__ import annotations

import libcst as cst

from gradblame.repair.cst import def_use
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import (
    Expr,
    called,
    calls,
    dotted,
    is_set,
    positional,
    qualified,
    receiver,
)
from gradblame.repair.cst.value_types import may_have_graph, reads_a_gradient, types_of
from gradblame.repair.cst.value_types import steps as steps
from gradblame.repair.fault import Trail

_WITHOUT_GRAPH = ("append", "detach", "item", "data", "shape", "size", "backward")
"""What a use of a tensor can go on with, and not take its graph along."""


def takes_graph(code: Code, use: Node) -> bool:
    """Whether a variable may hold a tensor that requires grad, and this use takes it along."""
    holder = code.parent(use)
    if isinstance(holder, cst.AugAssign) and holder.target is use:
        return False
    is_cut = isinstance(holder, cst.Attribute) and holder.attr.value in _WITHOUT_GRAPH
    return not is_cut and may_have_graph(types_of(code, use))


def backward_call(trail: Trail) -> cst.Call | None:
    """The `backward` or `autograd.grad` call at a site."""
    if trail.node is None:
        return None
    found = calls(trail.code, trail.node, "backward", "grad")
    return found[0] if found else None


def loss_of(code: Code, call: cst.Call) -> Expr | None:
    """`loss`, in `loss.backward()`, `torch.autograd.grad(loss, x)` and `fabric.backward(loss)`."""
    if called(call) == "backward" and not positional(call):
        return receiver(code, call)
    return next(iter(positional(call)), None)


def new_leaf(code: Code, node: Node) -> cst.Call | None:
    """A call in a node that creates a tensor to train."""
    for call in code.find(node, cst.Call):
        switched_on = called(call) == "requires_grad_" and "False" not in map(
            dotted, positional(call)
        )
        if (
            (called(call) == "Parameter" and call.args)
            or is_set(call, "requires_grad")
            or switched_on
        ):
            return call
    return None


def drawback_of_cutting(saver: Trail) -> str:
    """Return why gradient must go on reaching an op, if its own line makes a weight."""
    statement = saver.code.small(saver.node) if saver.node else None
    if statement is None or new_leaf(saver.code, statement) is None:
        return ""
    return (
        f"The tensor that line {saver.code.line(statement)} makes to be trained could never learn."
    )


def is_meant_as_a_leaf(code: Code, statement: Node) -> bool:
    """Whether a statement makes a leaf and goes on to compute with it, or updates it by hand."""
    inputs = def_use.sources(code, statement)
    return bool(new_leaf(code, statement)) or reads_a_gradient(code, statement, *inputs)


def loss_arguments(code: Code, call: cst.Call) -> list[Expr]:
    """Return the prediction and the target, if a call is of one of PyTorch's losses."""
    classes = [one.name for one in types_of(code, call.func) if one.sort == "module"]
    if isinstance(call.func, cst.Call):
        classes.append(qualified(code, call.func.func))
    is_function = qualified(code, call.func).endswith(("_loss", "entropy", "_logits", "kl_div"))
    is_loss = is_function or any(name.endswith("Loss") for name in classes)
    return positional(call)[:2] if is_loss and len(positional(call)) > 1 else []


def trains(code: Code, node: Node) -> bool:
    return bool(calls(code, node, "backward") or steps(code, node))


def step_after(code: Code, statement: Node) -> Node | None:
    """The first statement from this one on that steps, unless another backward comes first."""
    siblings = code.siblings(statement)
    for one in siblings[siblings.index(statement) :]:
        if one is not statement and calls(code, one, "backward"):
            break
        if steps(code, one):
            return one
    return None


def steps_too_soon(code: Code, step: Node) -> bool:
    """Whether a step stands above its block's only backward, so that it has none of its own."""
    block = code.siblings(step)
    backwards = [one for one in block if calls(code, one, "backward")]
    alone = sum(bool(steps(code, one)) for one in block) == len(backwards) == 1
    return alone and bool(steps(code, step)) and block.index(step) < block.index(backwards[0])


def start_of_update(code: Code, backward: Node) -> Node:
    """The first of the `zero_grad` statements just above a backward, or the backward itself."""
    siblings = code.siblings(backward)
    index = siblings.index(backward)
    while index and _only_clears(code, siblings[index - 1]):
        index -= 1
    return siblings[index]


def _only_clears(code: Code, statement: Node) -> bool:
    does_more = trains(code, statement) or def_use.binds(code, statement)
    return bool(calls(code, statement, "zero_grad")) and not does_more


def parameters_of(code: Code, optimizer: Expr) -> str:
    """An expression for the list of an optimizer's parameters, good where `optimizer` is."""
    name = dotted(optimizer)
    source = def_use.definition(code, name, optimizer) if name else None
    built = def_use.value_of(source, name) if isinstance(source, cst.Assign) else None
    given = positional(built)[:1] if isinstance(built, cst.Call) else []
    if given and called(given[0]) == "parameters" and built:
        network = dotted(receiver(code, given[0]))
        in_reach = code.scope(built) is code.scope(optimizer) or not code.around(
            built, cst.FunctionDef
        )
        if network.startswith("self.") or (network and in_reach):
            return f"list({network}.parameters())"
    group, one = (def_use.fresh_name(code, word) for word in ("group", "weight"))
    groups = f"{code.text(optimizer)}.param_groups"
    return f'[{one} for {group} in {groups} for {one} in {group}["params"]]'


def restricted(code: Code, backward: Trail) -> tuple[cst.Call, Expr] | None:
    """A `backward()` call, and the one optimizer that is stepped after it."""
    call = backward_call(backward)
    if call is None or called(call) != "backward":
        return None
    for statement in code.statements(call):
        siblings = code.siblings(statement)
        step = step_after(code, statement)
        later = [one for s in siblings[siblings.index(statement) :] for one in steps(code, s)]
        if step or later:
            return call, (steps(code, step) if step else later)[0]
    return None
