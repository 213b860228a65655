"""Record the graph again where grad mode, or a network's `requires_grad`, was turned off."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import (
    is_no_grad_block,
    keyword,
    receiver,
    switches_grad_off,
    torch_name,
)
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.proposal import SECOND_CHOICE, UNLIKELY, USUAL, Proposal


def propose(fault: Fault) -> Iterator[Proposal]:
    if (node := fault.blame.node) is None:
        return
    if fault.finding.cause == "frozen":
        yield from _unfreeze(fault, node)
    if not fault.finding.has_cause("no_grad", ""):
        return
    narrow = list(_only_where_needed(fault))
    yield from narrow
    for proposal in _without_the_switch(fault):
        yield replace(proposal, doubt=proposal.doubt + bool(narrow))


def _without_the_switch(fault: Fault) -> Iterator[Proposal]:
    code = fault.code
    for one in (holder for frame in fault.blame.frames for holder in code.ancestors(frame)):
        if isinstance(one, cst.With) and is_no_grad_block(one):
            yield from _leave_block(code, one)
        elif isinstance(one, cst.FunctionDef):
            yield from _undecorate(code, one)
        elif isinstance(one, cst.Expr) and switches_grad_off(one.value):
            yield from _switch_back(code, one)


def _only_where_needed(fault: Fault) -> Iterator[Proposal]:
    """Turn grad mode on in a function that takes a derivative in the middle of an evaluation."""
    code = fault.code
    functions: list[cst.FunctionDef] = []
    for frame in fault.needed.frames:
        function = code.around(frame, cst.FunctionDef)
        decorators = function.decorators if function else ()
        in_block = any(map(is_no_grad_block, code.statements(frame)))
        if in_block or any(switches_grad_off(one.decorator) for one in decorators):
            break
        functions += [function] if function else []
    else:
        return
    for function in functions:
        line = f"@{torch_name(code, function)}.enable_grad()"
        title = f"Turn grad mode on in `{function.name.value}`"
        yield Proposal(title, patches.insert_before(code, function, line))


def _undecorate(code: Code, function: cst.FunctionDef) -> Iterator[Proposal]:
    for decorator in function.decorators:
        if switches_grad_off(decorator.decorator):
            title = f"Remove {code.quote(decorator)} from `{function.name.value}`"
            yield Proposal(title, patches.delete(code, [decorator]))


def _leave_block(code: Code, block: cst.With) -> Iterator[Proposal]:
    body: list[Node] = list(block.body.body) if isinstance(block.body, cst.IndentedBlock) else []
    losses = (training.loss_arguments(code, one) for one in code.find(code.scope(block), cst.Call))
    constants = def_use.reads(code, *(target for given in losses for target in given[1:]))
    later = _after(code, block)
    constants |= def_use.reads(code, *def_use.feeding(code, later, constants))
    # A target must stay in the block: with a graph, it would be trained towards the prediction.
    stay = def_use.feeding(code, body, constants)
    leave = [one for one in body if one not in stay]
    if stay and leave:
        yield _lift(code, block, leave, doubt=USUAL)
    if len(block.items) == 1:
        title = f"Remove {code.quote(block.items[0])} at line {code.line(block)}"
        yield Proposal(
            title,
            patches.unwrap(code, block, block.body),
            doubt=UNLIKELY if stay and leave else USUAL,
        )
    else:
        off = next(one.item for one in block.items if switches_grad_off(one.item))
        changes = patches.replace(code, off, f"{torch_name(code, block)}.enable_grad()")
        yield Proposal(f"Turn grad mode on at line {code.line(block)}", changes)
    for start in range(1, min(len(body), 4)):
        yield _lift(code, block, body[start:], doubt=SECOND_CHOICE)


def _lift(code: Code, block: cst.With, statements: list[Node], doubt: int) -> Proposal:
    title = f"Move {code.quote(statements[0])} out of the `no_grad` block"
    return Proposal(title, patches.move(code, statements, block, below=True), doubt)


def _switch_back(code: Code, switch: cst.Expr) -> Iterator[Proposal]:
    statement = code.statement(switch)
    last = code.siblings(statement)[-1]
    line = f"{torch_name(code, switch)}.set_grad_enabled(True)"
    if isinstance(code.scope(switch), cst.FunctionDef):
        insert = patches.insert_before if code.find(last, cst.Return) else patches.insert_after
        yield Proposal("Turn grad mode back on before returning", insert(code, last, line))
    yield Proposal(
        f"Remove {code.quote(switch)}", patches.delete(code, [statement]), doubt=SECOND_CHOICE
    )


def _unfreeze(fault: Fault, node: Node) -> Iterator[Proposal]:
    code = fault.code
    flags = [flag for call in code.find(node, cst.Call) if (flag := keyword(call, "requires_grad"))]
    freeze, *outer = code.statements(node)
    if isinstance(code.small(node), cst.Assign) and flags:
        changes = patches.replace(code, flags[0].value, "True")
        yield Proposal(f"Let {code.quote(node)} require grad", changes)
        return
    if outer and isinstance(outer[0], cst.For) and code.siblings(freeze) == [freeze]:
        freeze = outer[0]
    if step := next((one for one in _after(code, freeze) if training.steps(code, one)), None):
        indent = patches.indent_of(code, freeze)
        lines = [line.removeprefix(indent) for line in code.text(freeze).split("\n")]
        thaw = [line.replace("False", "True") for line in lines]
        title = f"Undo {code.quote(node)} after {code.quote(step)}"
        yield Proposal(title, patches.insert_after(code, step, *thaw))
    subject = receiver(code, node)
    if subject and not isinstance(code.parent(node), cst.Expr):
        changes = patches.keep_only(code, node, subject)
    else:
        changes = patches.delete(code, [freeze])
    yield Proposal(f"Do without {code.quote(node)}", changes, doubt=SECOND_CHOICE)


def _after(code: Code, statement: Node) -> list[Node]:
    """The simple statements that follow in the same block."""
    block = code.siblings(statement)
    later = block[block.index(statement) + 1 :]
    return [one for one in later if isinstance(one, cst.SimpleStatementLine)]
