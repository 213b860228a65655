"""Edits for a gradient that is asked of `autograd.grad`, and is not there."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node, targets
from gradblame.repair.cst.nodes import (
    Expr,
    called,
    calls,
    dotted,
    keyword,
    positional,
    text_after,
)
from gradblame.repair.cst.patches import Patch
from gradblame.repair.cst.value_types import may_be
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.patterns.cuts import cuts_in
from gradblame.repair.patterns.writes import argument_for, unviewed
from gradblame.repair.proposal import SECOND_CHOICE, Proposal


def propose(fault: Fault) -> Iterator[Proposal]:
    """Give `autograd.grad` inputs from which its output was computed."""
    code, call = fault.code, training.backward_call(fault.needed)
    if call is None or called(call) != "grad":
        return
    named = keyword(call, "inputs")
    inputs = named.value if named else next(iter(positional(call)[1:]), None)
    if inputs is None:
        return
    yield from _of_the_whole(fault, call)
    for one in targets(inputs):
        yield from _flag_first(fault, one)
    weights = _parameter_calls(fault, inputs)
    if fault.finding.cause == "input-without-grad":
        yield from _trainable_only(code, weights)
    elif fault.finding.cause == "unused-input":
        changes = patches.set_argument(code, call, "materialize_grads", "True")
        if refusal := keyword(call, "allow_unused"):
            changes += patches.replace(code, refusal.value, "True")
        title = "Give what the output does not use a gradient of zero"
        yield Proposal(title, changes, SECOND_CHOICE)


def _of_the_whole(fault: Fault, grad: cst.Call) -> Iterator[Proposal]:
    """Differentiate with respect to the tensor that a part was taken from, and take that part."""
    code, part = fault.code, fault.blame.node
    if not isinstance(part, cst.Subscript | cst.Call):
        return
    while (outer := _viewed_again(code, part)) is not None:
        part = outer
    whole, assign = unviewed(code, part), code.small(part)
    if not dotted(whole) or code.place(whole).start != code.place(part).start:
        return
    names = def_use.binds(code, assign) if isinstance(assign, cst.Assign) else set()
    names = {
        n for n in names if isinstance(assign, cst.Assign) and def_use.value_of(assign, n) is part
    }
    uses = [use for use in def_use.uses(code, code.scope(part)) if dotted(use) in names] or [part]
    takers = {code.text(one.func) for one in fault.needed.frames if isinstance(one, cst.Call)}
    changes = []
    for use in uses:
        taker = code.around(code.parent(use) or use, cst.Call)
        if taker and code.text(taker.func) in takers and use in _inputs_given(taker):
            is_tuple = code.text(taker.func) == code.text(grad.func)
            taking = _take_part(code, taker, is_tuple, use, text_after(code, part, whole))
            if not taking:
                return
            changes += patches.replace(code, use, code.text(whole)) + taking
    title = f"Differentiate with respect to {code.quote(whole)}, and then take the part"
    yield Proposal(title, changes)


def _take_part(code: Code, call: cst.Call, is_tuple: bool, given: Expr, view: str) -> list[Patch]:
    """Apply a view to the gradient that a call returns for one of its inputs."""
    holder = code.parent(call)
    if not is_tuple:
        return patches.suffix(code, call, view)
    if isinstance(holder, cst.Subscript):
        return patches.suffix(code, holder, view)
    results = targets(holder.targets[0].target) if isinstance(holder, cst.Assign) else []
    name = dotted(dict(zip(_inputs_given(call), results, strict=False)).get(given))
    is_unpacked = isinstance(holder, cst.Assign) and not dotted(holder.targets[0].target)
    return (
        patches.insert_after(code, call, f"{name} = {name}{view}") if name and is_unpacked else []
    )


def _viewed_again(code: Code, part: Expr) -> Expr | None:
    """Return `x[:, 0].unsqueeze(1)` for its `x[:, 0]`."""
    holder = code.parent(part)
    outer = code.parent(holder) if isinstance(holder, cst.Attribute) else holder
    is_view = isinstance(outer, cst.Call | cst.Subscript) and unviewed(code, outer) is unviewed(
        code, part
    )
    return outer if is_view and isinstance(outer, cst.BaseExpression) else None


def _inputs_given(call: cst.Call) -> list[Expr]:
    return [one for argument in call.args[1:] for one in targets(argument.value)]


def _flag_first(fault: Fault, given: Expr) -> Iterator[Proposal]:
    """Let an input require grad before the forward pass reads it, here or in a caller."""
    code, name = fault.code, dotted(given)
    if not name or not may_be(code, given, "tensor"):
        return
    statement = code.statement(given)
    block = code.siblings(statement)
    earlier = block[: block.index(statement)]
    path = def_use.feeding(code, earlier, def_use.reads(code, statement) - {name})
    readers = [one for one in path if name in def_use.reads(code, one) - def_use.binds(code, one)]
    for cut in (one for reader in readers for one in cuts_in(code, reader)):
        if name in def_use.reads(code, cut.node) and fault.finding.cause == "unused-input":
            yield Proposal(cut.title, cut.patches)
    if readers:
        since = earlier[earlier.index(readers[0]) :]
        if late := [one for one in since if _sets_flag(code, one, name)]:
            title = f"Move {code.quote(late[0])} above the forward pass"
            yield Proposal(title, patches.move(code, late, readers[0], below=False))
            return
    if readers or _is_read_beside(code, given):
        changes = patches.insert_before(code, [*readers, statement][0], f"{name}.requires_grad_()")
        yield Proposal(f"Let `{name}` require grad before the forward pass", changes)
        return
    source = def_use.definition(code, name, given)
    if isinstance(source, cst.Param) and (passed := argument_for(code, source, fault.needed)):
        yield from _flag_first(fault, passed)


def _is_read_beside(code: Code, given: Expr) -> bool:
    """Whether the call that is given an input also runs the forward pass on it."""
    uses = def_use.uses(code, code.small(given) or given)
    return any(dotted(use) == dotted(given) and use is not given for use in uses)


def _sets_flag(code: Code, statement: Node, name: str) -> bool:
    mentions = name in def_use.reads(code, statement) | def_use.binds(code, statement)
    is_assigned = f"{name}.requires_grad" in def_use.binds(code, statement)
    return is_assigned or (mentions and training.new_leaf(code, statement) is not None)


def _parameter_calls(fault: Fault, inputs: Expr) -> list[cst.Call]:
    """Return the calls such as `model.parameters()` from which the inputs come."""
    code = fault.code
    sources = [inputs, *def_use.sources(code, inputs)]
    sources += filter(None, (def_use.definition(code, dotted(inputs), inputs),))
    return [call for one in sources for call in calls(code, one, "parameters", "named_parameters")]


def _trainable_only(code: Code, weights: list[cst.Call]) -> Iterator[Proposal]:
    """Filter every listing of them in the function, so that a `zip` still pairs them rightly."""
    if not weights or not isinstance(listing := weights[0].func, cst.Attribute):
        return
    one, label = def_use.fresh_name(code, "weight"), def_use.fresh_name(code, "label")
    changes = []
    for call in calls(code, code.scope(listing), "parameters", "named_parameters"):
        if code.text(call.func).startswith(f"{code.text(listing.value)}."):
            item = one if called(call) == "parameters" else f"({label}, {one})"
            text = f"[{item} for {item} in {code.text(call)} if {one}.requires_grad]"
            outer = code.around(code.parent(call) or call, cst.Call)
            is_listed = outer and dotted(outer.func) == "list" and positional(outer) == [call]
            changes += patches.replace(code, outer if outer and is_listed else call, text)
    yield Proposal(f"Leave the frozen parameters of {code.quote(listing.value)} out", changes)
