"""Take out what cut the graph, and keep the value a tensor from there on."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import dotted, receiver
from gradblame.repair.fault import Fault
from gradblame.repair.patterns.cuts import CutInText, cuts_in
from gradblame.repair.patterns.tensor_path import stay_in_torch
from gradblame.repair.proposal import USUAL, Proposal


def propose(fault: Fault) -> Iterator[Proposal]:
    code, node = fault.code, fault.blame.node
    small = code.small(node) if node else None
    if node is None or small is None:
        return
    cuts = cuts_in(code, small)
    blamed = [cut for cut in cuts if cut.node is node or node in cut.parts]
    likely = blamed or [cut for cut in cuts if code.holds(node, cut.node)] or cuts
    for cut in likely[:3]:
        yield from _before_the_estimator(code, cut)
        # As in `a.item() + b.item()`: with one restored, the other would be a silent fault.
        alike = [one for one in cuts if one.what == cut.what and one.option == cut.option]
        # A second `detach()` may be meant, unless it cuts the same tensor.
        is_repeated = len({code.text(one.node) for one in alike}) == 1
        is_one_fault = len(alike) > 1 and (cut.leaves_torch or is_repeated)
        yield from _undo(code, [cut], doubt=int(is_one_fault))
        if len(alike) > 1:
            yield from _undo(code, alike, doubt=int(not is_one_fault))


def _undo(code: Code, cuts: list[CutInText], doubt: int = USUAL) -> Iterator[Proposal]:
    first = cuts[0]
    title = (
        first.title
        if len(cuts) == 1
        else f"Remove every `{first.what}` at line {code.line(first.node)}"
    )
    changes = [patch for cut in cuts for patch in cut.patches]
    doubt += first.doubt
    if first.leaves_torch:
        for wrap_arrays in (False, True):
            further = stay_in_torch(code, [cut.node for cut in cuts], wrap_arrays)
            how = " with `torch.as_tensor`" * wrap_arrays
            suffix = f", and go on in torch{how}" if further else ""
            yield Proposal(title + suffix, changes + further, doubt)
    yield Proposal(title, changes, doubt)


def _before_the_estimator(code: Code, cut: CutInText) -> Iterator[Proposal]:
    """Give a loss the value from before a straight-through estimator, which equals its result."""
    name = dotted(receiver(code, cut.node))
    earlier = [one for one in def_use.above(code, cut.node) if name in def_use.binds(code, one)]
    pairs = ((one, _estimated(code, x.node)) for one in earlier for x in cuts_in(code, one))
    for source, value in [(one, value) for one, value in pairs if value][-1:]:
        text, changes = code.text(value), []
        if name in def_use.reads(code, value) or not dotted(value):
            text = def_use.fresh_name(code, "unestimated")
            changes = patches.insert_before(code, source, f"{text} = {code.text(value)}")
        title = f"Give the loss {code.quote(value)} as it is before line {code.line(source)}"
        yield Proposal(title, changes + patches.replace(code, cut.node, text))


def _estimated(code: Code, cut: Node) -> Node | None:
    """Return `b` for the cut in the straight-through estimator `a + (b - a).detach()`."""
    total = code.parent(cut)
    if not isinstance(total, cst.BinaryOperation) or not isinstance(total.operator, cst.Add):
        return None
    other = code.text(total.left if total.right is cut else total.right)
    differences = (x for x in code.find(cut, cst.BinaryOperation) if code.text(x.right) == other)
    return next((one.left for one in differences if isinstance(one.operator, cst.Subtract)), None)
