"""Hide an initialisation or an update by hand from autograd, or make the target a plain tensor."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import calls, dotted, keyword, receiver, torch_name
from gradblame.repair.cst.value_types import reads_a_gradient
from gradblame.repair.fault import Fault
from gradblame.repair.patterns.writes import aliases, as_write, write_at
from gradblame.repair.proposal import Proposal

_ALTERS_THE_INPUT = (
    "This write is a part of the forward pass. Under `no_grad` it alters the caller's tensor, "
    "and is left out of its gradient."
)


def propose(fault: Fault) -> Iterator[Proposal]:
    code, node = fault.code, fault.blame.node
    if node is None or fault.finding.cause == "interior":
        return
    yield from _plain_target(fault)
    statement = code.statement(node)
    header = f"with {torch_name(code, node)}.no_grad():"
    siblings = code.siblings(statement)
    later = siblings[siblings.index(statement) + 1 :]
    run = [statement, *takewhile(lambda one: _only_writes(code, one), later)]
    loop = code.statements(node)[1:2]
    if loop and isinstance(loop[0], cst.For) and len(run) == len(siblings) and fault.is_update:
        run = loop
    drawback = _ALTERS_THE_INPUT if _is_in_forward_pass(fault) else ""
    for statements in (run, [statement]):
        what = code.quote(statement)
        if statements is loop:
            what = f"the loop around {what}"
        elif len(statements) > 1:
            what += " and the writes after it"
        title = f"Put {what} under `torch.no_grad()`"
        changes = patches.wrap(code, statements, header)
        yield Proposal(title, changes, int(statements is not run), True, drawback=drawback)


def _is_in_forward_pass(fault: Fault) -> bool:
    """Whether a function computes on from its own argument, after changing it in place."""
    code = fault.code
    write = write_at(code, fault.blame.node)
    function = code.around(write.node, cst.FunctionDef) if write else None
    if write is None or function is None:
        return False
    name = dotted(write.tensor)
    is_argument = isinstance(def_use.definition(code, name, write.node), cst.Param)
    caller = fault.blame.frames[1:2]
    result_is_used = not caller or not isinstance(code.parent(caller[0]), cst.Expr)
    updates = reads_a_gradient(code, function)
    later = [
        code.small(use)
        for use in def_use.uses(code, function)
        if dotted(use) == name and code.place(use).start >= code.place(write.node).end
    ]
    computes_on = any(one and _computes(code, one) for one in later)
    return is_argument and result_is_used and not updates and computes_on


def _computes(code: Code, statement: Node) -> bool:
    """Whether a statement makes a new value, unlike a further write or `return tensor`."""
    if isinstance(statement, cst.Return):
        return not dotted(statement.value)
    return isinstance(statement, cst.Assign) and not as_write(code, statement)


def _only_writes(code: Code, statement: Node) -> bool:
    if not isinstance(statement, cst.SimpleStatementLine):
        return False
    nodes = [one.value if isinstance(one, cst.Expr) else one for one in statement.body]
    return all(as_write(code, one) for one in nodes)


def _plain_target(fault: Fault) -> Iterator[Proposal]:
    """Create a buffer without `requires_grad`: what is written into it brings its own graph."""
    code = fault.code
    write = write_at(code, fault.blame.node)
    if write is None or fault.is_update:
        return
    name = dotted(write.tensor)
    for alias in aliases(code, name, write.node, fault.blame):
        title = f"Create `{alias.name}` without `requires_grad`"
        for call in code.find(alias.value, cst.Call):
            if flag := keyword(call, "requires_grad"):
                yield Proposal(title, patches.drop_argument(code, call, flag))
        for call in calls(code, alias.value, "requires_grad_"):
            if subject := receiver(code, call):
                yield Proposal(title, patches.keep_only(code, call, subject))
