"""Send the term of a loss that needs the old values backward before they are overwritten."""

from __future__ import annotations

from collections.abc import Iterator

from gradblame.repair import training
from gradblame.repair.fault import Fault
from gradblame.repair.proposal import NOT_MEANT_TO_CHANGE, Proposal
from gradblame.repair.source import flow, patches
from gradblame.repair.source.syntax import calls
from gradblame.repair.writes import write_at


def propose(fault: Fault) -> Iterator[Proposal]:
    code = fault.code
    first, second = fault.saved.before(fault.blame), fault.blame.before(fault.needed)
    # Where the write is the user's own, a copy is simpler.
    if not first or not second or first[1] is not second[0] or write_at(code, fault.blame.node):
        return
    saved, (write, backward) = first[0], second
    block = code.siblings(saved)
    pending = flow.fed_by(code, block[: block.index(write)], [saved])
    rest = block[block.index(write) : block.index(backward) + 1]
    terms = flow.binds(code, pending[-1]) & flow.reads(code, *rest)
    if fault.is_update or len(terms) != 1 or not training.backward_call(fault.needed):
        return
    (term,) = terms
    clears = [one for one in rest[1:-1] if calls(code, one, "zero_grad")]
    lines = [*map(code.text, clears), f"{term}.backward()", f"{term} = {term}.detach()"]
    changes = patches.insert_after(code, pending[-1], *lines) + patches.delete(code, clears)
    title = f"Send `{term}` backward before line {code.line(write)}"
    yield Proposal(title, changes, doubt=1, if_changed=NOT_MEANT_TO_CHANGE)
