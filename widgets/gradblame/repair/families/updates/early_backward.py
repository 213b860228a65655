"""Send the term of a loss that needs the old values backward before they are overwritten."""

from __future__ import annotations

from collections.abc import Iterator

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.nodes import calls
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.patterns.writes import write_at
from gradblame.repair.proposal import SECOND_CHOICE, Proposal


def propose(fault: Fault) -> Iterator[Proposal]:
    code = fault.code
    first, second = fault.saved.before(fault.blame), fault.blame.before(fault.needed)
    # Where the write is the user's own, a copy is simpler.
    if not first or not second or first[1] is not second[0] or write_at(code, fault.blame.node):
        return
    saved, (write, backward) = first[0], second
    block = code.siblings(saved)
    pending = def_use.fed_by(code, block[: block.index(write)], [saved])
    rest = block[block.index(write) : block.index(backward) + 1]
    terms = def_use.binds(code, pending[-1]) & def_use.reads(code, *rest)
    if fault.is_update or len(terms) != 1 or not training.backward_call(fault.needed):
        return
    (term,) = terms
    clears = [one for one in rest[1:-1] if calls(code, one, "zero_grad")]
    lines = [*map(code.text, clears), f"{term}.backward()", f"{term} = {term}.detach()"]
    changes = patches.insert_after(code, pending[-1], *lines) + patches.delete(code, clears)
    title = f"Send `{term}` backward before line {code.line(write)}"
    yield Proposal(title, changes, doubt=SECOND_CHOICE, keeps=True)
