"""Sum the losses that share a graph, and go backward once."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code
from gradblame.repair.cst.nodes import called, dotted, positional, receiver
from gradblame.repair.cst.value_types import may_be
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.proposal import Proposal


def propose(fault: Fault) -> Iterator[Proposal]:
    code = fault.code
    first, second = training.backward_call(fault.blame), training.backward_call(fault.needed)
    if first is None or second is None or not (_is_plain(code, first) and _is_plain(code, second)):
        return
    if first is second:
        if not fault.crosses_iterations:
            yield from _over_loop(code, first)
    elif fault.blame.before(fault.needed) and code.scope(first) is code.scope(second):
        yield from _of_two(code, first, second)


def _is_plain(code: Code, call: cst.Call) -> bool:
    """Whether it is a statement of its own that sends one loss backward, with no gradient given."""
    alone = code.text(code.statement(call)) == code.text(call)
    given = [*filter(None, [receiver(code, call)]), *positional(call)]
    is_one_loss = len(given) == 1 and may_be(code, given[0], "tensor", "number")
    return alone and called(call) == "backward" and is_one_loss


def _of_two(code: Code, first: cst.Call, second: cst.Call) -> Iterator[Proposal]:
    early, late = training.loss_of(code, first), training.loss_of(code, second)
    assert early is not None
    assert late is not None
    changes = patches.delete(code, [code.statement(first)])
    changes += patches.replace(code, late, f"({code.text(early)} + {code.text(late)})")
    title = "Go backward once, on the sum of the losses"
    yield Proposal(title, changes, keeps=True)


def _over_loop(code: Code, call: cst.Call) -> Iterator[Proposal]:
    statement, loss = code.statement(call), training.loss_of(code, call)
    loop = code.around(call, cst.For)
    if loop is None or loss is None:
        return
    title = "Go backward once, on the sum of the loop's losses"
    if code.siblings(statement) == [statement] and code.parent(statement) is loop.body:
        terms = code.text(loop.iter)
        if dotted(loss) != code.text(loop.target):
            terms = f"{code.text(loss)} for {code.text(loop.target)} in {terms}"
        changes = patches.replace(code, loop, f"sum({terms}).backward()")
    else:
        terms = def_use.fresh_name(code, "loop_losses")
        changes = patches.insert_before(code, loop, f"{terms} = []")
        changes += patches.replace(code, call, f"{terms}.append({code.text(loss)})")
        changes += patches.insert_after(code, loop, f"sum({terms}).backward()")
    yield Proposal(title, changes, keeps=True)
