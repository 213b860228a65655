"""Let the backward that needs the old values run before they are overwritten."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import calls, keyword
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.proposal import SECOND_CHOICE, Proposal


def propose(fault: Fault) -> Iterator[Proposal]:
    if pair := fault.blame.before(fault.needed):
        write, backward = pair
        if fault.is_update and _steps_again(fault.code, write, backward):
            step = fault.code.quote(write)
            title = f"Remove the first {step}, so that one step applies both gradients"
            yield Proposal(title, patches.delete(fault.code, [write]))
            return
        if fault.is_update and not training.steps_too_soon(fault.code, write):
            yield from _swap_updates(fault.code, write, backward)
        yield from _delay_write(fault, write, backward)


def _steps_again(code: Code, write: Node, backward: Node) -> bool:
    """Whether the same step also follows the later backward, with no `zero_grad` in between."""
    block, again = code.siblings(write), training.step_after(code, backward)
    if again is None or code.text(again) != code.text(write) or calls(code, write, "backward"):
        return False
    if not isinstance(write, cst.SimpleStatementLine):
        return False
    between = block[block.index(write) : block.index(again)]
    return not any(calls(code, one, "zero_grad") for one in between)


def _swap_updates(code: Code, write: Node, backward: Node) -> Iterator[Proposal]:
    """Do the whole second update first."""
    block = code.siblings(write)
    first = _start_of_own_update(code, write)
    start = block.index(training.start_of_update(code, backward))
    step = training.step_after(code, backward)
    update = block[start : block.index(step or backward) + 1]
    between = block[block.index(first) : start]
    inputs = def_use.feeding(code, between, def_use.reads(code, *update))
    above = reversed(block[block.index(write) + 1 : start])
    # A `zero_grad` above another backward belongs to that one.
    own = takewhile(lambda one: not calls(code, one, "backward"), above)
    clears = [one for one in own if calls(code, one, "zero_grad") and one not in inputs]
    if write in inputs or write in update:
        return
    moved = sorted([*inputs, *clears, *update], key=block.index)
    if first not in moved:
        is_block = not isinstance(backward, cst.SimpleStatementLine)
        named = next(iter(calls(code, backward, "backward")), backward) if is_block else backward
        title = f"Do the update of {code.quote(named)} before {code.quote(write)}"
        changes = patches.move(code, moved, first, below=False)
        yield Proposal(title, changes, keeps=True)


def _start_of_own_update(code: Code, write: Node) -> Node:
    """Where the update that ends in `write` starts: at its `zero_grad`, if that is near."""
    block = code.siblings(write)
    start = write
    if not calls(code, write, "backward"):
        for one in reversed(block[: block.index(write)]):
            if training.steps(code, one) and start is not write:
                break
            if calls(code, one, "backward"):
                start = one
            elif calls(code, one, "zero_grad") and start is not write:
                return training.start_of_update(code, one)
    return start


def _delay_write(fault: Fault, write: Node, backward: Node) -> Iterator[Proposal]:
    code = fault.code
    block = code.siblings(write)
    passed = block[block.index(write) + 1 : block.index(backward) + 1]
    if calls(code, write, "backward") or def_use.binds(code, write) & def_use.reads(code, *passed):
        return
    clears = [one for one in block[block.index(write) + 1 :][:1] if _clears_same(code, write, one)]
    changes = patches.move(code, [write, *clears], backward, below=True)
    title = f"Move {code.quote(write)} below {code.quote(backward)}"
    doubt = int(not fault.is_update and bool(def_use.binds(code, write)))
    if training.steps_too_soon(code, write):
        yield Proposal(title, changes)
        return
    yield Proposal(title, changes, doubt, keeps=True)
    # Moved alone, a step also applies what the later backward adds to its parameters.
    found = training.restricted(code, fault.needed) if fault.is_update else None
    if found and not keyword(found[0], "inputs"):
        call, optimizer = found
        only = patches.set_argument(code, call, "inputs", training.parameters_of(code, optimizer))
        title += f", and restrict that to the parameters of {code.quote(optimizer)}"
        yield Proposal(title, changes + only, doubt=SECOND_CHOICE, keeps=True)


def _clears_same(code: Code, step: Node, statement: Node) -> bool:
    stepped = {f"{code.text(one)}.zero_grad" for one in training.steps(code, step)}
    return any(code.text(call.func) in stepped for call in calls(code, statement, "zero_grad"))
