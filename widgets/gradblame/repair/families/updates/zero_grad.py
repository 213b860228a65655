"""Clear gradients between the backward that leaves them and the step that should not apply them."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.model.finding import Cause
from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import calls, dotted
from gradblame.repair.cst.value_types import is_member
from gradblame.repair.fault import Fault, Trail
from gradblame.repair.patterns import training
from gradblame.repair.proposal import SECOND_CHOICE, USUAL, Proposal


def propose(fault: Fault) -> Iterator[Proposal]:
    if fault.finding.cause == "piles-up":
        return
    code = fault.code
    for step in (fault.needed, *fault.related):
        if step.node is None:
            continue
        optimizers = training.steps(code, step.node)
        if optimizers and _in_closure(fault, step.node) and fault.blame.node:
            clear = f"{code.text(optimizers[0])}.zero_grad()"
            changes = patches.insert_before(code, fault.blame.node, clear)
            yield Proposal(f"Call `{clear}` in the closure", changes)
        elif optimizers:
            yield from _for_optimizer(fault, step, code.text(optimizers[0]))
        else:
            yield from _by_hand(code, step.node)


def _in_closure(fault: Fault, step: Node) -> bool:
    """Whether the step itself calls the function that goes backward."""
    return step in fault.blame.frames[1:]


def _for_optimizer(fault: Fault, step: Trail, optimizer: str) -> Iterator[Proposal]:
    code, node = fault.code, step.node
    assert node is not None
    clear = f"{optimizer}.zero_grad()"
    for uncalled in code.find(code.scope(node), cst.Expr):
        if code.text(uncalled) == f"{optimizer}.zero_grad":
            yield Proposal(f"Call `{clear}`", patches.replace(code, uncalled, clear))
    existing = [
        code.statement(call)
        for call in calls(code, code.scope(node), "zero_grad")
        if code.text(code.statement(call)) == code.text(call)
        and code.text(call.func) == f"{optimizer}.zero_grad"
    ]
    after = patches.insert_after(code, node, clear)
    yield Proposal(f"Clear the gradients after {code.quote(node)}", after, _doubt(fault, "twice"))
    if own := _own_backward(fault, step):
        # Where the step is not in the backward's block, several backward calls may feed it.
        accumulates = code.parent(own) is not code.parent(code.statement(node))
        doubt = _doubt(fault, "foreign") + accumulates
        if len(existing) == 1 and existing[0] is not own:
            changes = patches.move(code, existing, own, below=False)
            yield Proposal(f"Move `{clear}` above {code.quote(own)}", changes, doubt)
        changes = patches.insert_before(code, own, clear)
        yield Proposal(f"Call `{clear}` before {code.quote(own)}", changes, doubt)


def _doubt(fault: Fault, best_for: Cause) -> int:
    return USUAL if fault.finding.has_cause(best_for, "") else SECOND_CHOICE


def _own_backward(fault: Fault, step: Trail) -> Node | None:
    """The first of the backward calls whose gradients the step is meant to apply."""
    code = fault.code
    foreign = fault.blame.statements if fault.finding.cause == "foreign" else []
    for statement in code.statements(step.frames[0]):
        block, first = code.siblings(statement), None
        if calls(code, statement, "backward"):
            first = statement
        for one in reversed(block[: block.index(statement)]):
            if one in foreign or (first and training.steps(code, one)):
                break
            if calls(code, one, "backward") and not isinstance(one, cst.FunctionDef | cst.ClassDef):
                first = one
        if first:
            return first
    return None


def _by_hand(code: Code, update: Node) -> Iterator[Proposal]:
    """Clear each `.grad` that the update's block reads, after its last use there."""
    block = code.siblings(code.statement(update))
    grads = [
        use for one in block for use in def_use.uses(code, one) if is_member(code, use, "grad")
    ]
    readers = {dotted(use): one for use in grads for one in block if code.holds(one, use)}
    if not readers:
        return
    changes = []
    last = max(readers.values(), key=block.index)
    for name in readers:
        use = [one for one in grads if dotted(one) == name][-1]
        in_own_loop = isinstance(readers[name], cst.For)
        changes += patches.insert_after(code, use if in_own_loop else last, f"{name} = None")
    quoted = " and ".join(f"`{name}`" for name in readers)
    yield Proposal(f"Clear {quoted} after the update", changes)
