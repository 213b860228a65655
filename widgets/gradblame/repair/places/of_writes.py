"""The places of an in-place write, and of the values that it breaks."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.model.graph import VALUES_CHANGED
from gradblame.repair.cst import def_use
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import (
    called,
    dotted,
    has_result,
    is_library,
    positional,
    qualified,
    subject_of,
)
from gradblame.repair.cst.value_types import is_a, is_member, may_be
from gradblame.repair.edit_operations import Spot
from gradblame.repair.fault import Fault
from gradblame.repair.patterns.formulas import operands_of
from gradblame.repair.patterns.writes import (
    WriteInText,
    aliases,
    inplace_flag,
    is_shared,
    unviewed,
    write_at,
)
from gradblame.repair.proposal import SECOND_CHOICE, UNLIKELY, USUAL

_TRIES = 4


def _own_write(fault: Fault) -> WriteInText | None:
    """Return the guilty write, unless it is an update of weights, which must stay in place."""
    return None if fault.is_update else write_at(fault.code, fault.blame.node)


def _copier(fault: Fault) -> str:
    return "copy" if fault.finding.cause == "numpy" else "clone"


def _is_shared(fault: Fault, write: WriteInText) -> bool:
    name = dotted(write.tensor)
    return bool(name) and is_shared(fault.code, name, write.node, fault.blame)


def write(fault: Fault) -> Iterator[Spot]:
    """The guilty write, where neither of the next two functions has it."""
    found = _own_write(fault)
    if found and not any(hidden_write(fault)) and not any(write_to_own_variable(fault)):
        shared = _is_shared(fault, found)
        yield Spot([found.node], int(shared), is_shared=shared)


def hidden_write(fault: Fault) -> Iterator[Spot]:
    """A write through `.data` to a computed tensor, which has a derivative."""
    nodes = fault.graph.nodes if fault.graph and fault.finding.cause == "data" else ()
    broken = (one.tensor for node in nodes for one in node.saved if one.state == VALUES_CHANGED)
    found = _own_write(fault)
    if found and any(one and one.requires_grad and not one.leaf for one in broken):
        shared = _is_shared(fault, found)
        yield Spot([found.node], int(shared), is_shared=shared)


def write_to_own_variable(fault: Fault) -> Iterator[Spot]:
    """A write to a name that got its tensor whole from another, and that the code computes on from.

    The write is then evidently meant for this name alone, as in `out = x; out += y`.
    """
    code, found = fault.code, _own_write(fault)
    name = dotted(found.target) if found and fault.blames("overwrite") else ""
    if not (found and name.isidentifier() and def_use.read_later(code, name, found.node)):
        return
    source = def_use.definition(code, name, found.node)
    if isinstance(source, cst.Param):
        call = fault.blame.caller_of(source)
        is_own = call is None or not isinstance(code.parent(call), cst.Expr)
    else:
        value = def_use.value_of(source, name) if isinstance(source, cst.Assign) else None
        is_own = dotted(value).isidentifier()
    if is_own:
        difference = f"the write no longer changes the tensor that `{name}` came from."
        yield Spot([found.node], int(_is_shared(fault, found)), difference=difference)


def plain_target(fault: Fault) -> Iterator[Spot]:
    """The tensor of a write that autograd sees."""
    found = write_at(fault.code, fault.blame.node)
    if found and not fault.finding.has_cause("numpy", "inplace-flag"):
        parts = fault.code.find(found.target, cst.Attribute)
        if not any(is_member(fault.code, one, "data") for one in parts):
            yield Spot([found.tensor])


def handovers(fault: Fault) -> Iterator[Spot]:
    """Each expression by which the written tensor came to its name."""
    code, found = fault.code, _own_write(fault)
    name = dotted(found.tensor) if found and not _container_item(code, found) else ""
    for alias in aliases(code, name, found.node, fault.blame) if found and name else ():
        if may_be(code, alias.value, "tensor", "array"):
            shared = alias.is_shared
            yield Spot([alias.value], int(shared), value=_copier(fault), is_shared=shared)


def written_variable(fault: Fault) -> Iterator[Spot]:
    if found := _own_write(fault):
        if item := _container_item(fault.code, found):
            yield Spot([item], USUAL, found.node, _copier(fault))
        elif dotted(found.tensor):
            shared = _is_shared(fault, found)
            yield Spot([found.tensor], int(shared), found.node, _copier(fault), is_shared=shared)


def _container_item(code: Code, found: WriteInText) -> cst.Subscript | None:
    """Return `outputs["score"]` for `outputs["score"][:, 0]`, if `outputs` is a list or a dict."""
    items = code.find(found.target, cst.Subscript)
    starts = (one for one in items if code.place(one).start == code.place(found.target).start)
    return next((one for one in starts if is_a(code, one.value, "list", "dict")), None)


def arguments_of_writer(fault: Fault) -> Iterator[Spot]:
    """What a call is given that writes out of sight, perhaps in an installed package."""
    code, call = fault.code, fault.blame.node
    if isinstance(call, cst.Call) and not (fault.is_update or write_at(code, call)):
        given = [*positional(call), *(arg.value for arg in call.args if arg.keyword)]
        shared = isinstance(code.parent(call), cst.Expr)
        for value in [one for one in given if may_be(code, one, "tensor")][:3]:
            yield Spot([value], int(shared), value=code.quote(call.func), is_shared=shared)


def _saving_ops(fault: Fault) -> Iterator[tuple[Node, int]]:
    """Yield each op that saved a broken value, with the doubt that this value is its result."""
    saves_result = any(edge.slot.startswith("result") for edge in fault.finding.edges)
    for node in filter(None, (saver.node for saver in fault.savers()[:3])):
        value = node.value if isinstance(node, cst.Assign | cst.Return) and node.value else node
        yield value, USUAL if saves_result or called(node) == "apply" else SECOND_CHOICE


def saved_results(fault: Fault) -> Iterator[Spot]:
    for op, doubt in () if fault.is_update else _saving_ops(fault):
        if has_result(fault.code, op) and may_be(fault.code, op, "tensor"):
            yield Spot([op], doubt)


def saved_targets(fault: Fault) -> Iterator[Spot]:
    """The target of an in-place op that saved its own result."""
    for op, doubt in () if fault.is_update else _saving_ops(fault):
        if not has_result(fault.code, op) and (found := write_at(fault.code, op)):
            yield Spot([found.tensor], doubt, op)


def saved_operands(fault: Fault) -> Iterator[Spot]:
    """First the operands that go by the name of an overwritten tensor, then each, then all."""
    code, found = fault.code, write_at(fault.code, fault.blame.node)
    names = (*fault.finding.tensors, dotted(found.tensor) if found else "")
    suspects = {name.rpartition(".")[2] for name in names} - {""}
    for op, _ in _saving_ops(fault):
        given: list[Node] = list(operands_of(code, op))
        named = [
            one
            for one in given
            if isinstance(one, cst.BaseExpression)
            and dotted(unviewed(code, one)).rpartition(".")[2] in suspects
        ]
        yield Spot(named, int(fault.is_update))
        if not fault.is_update:
            yield from (Spot([one], int(len(given) > 1)) for one in given[:_TRIES])
            yield Spot(given if len(given) <= _TRIES else [], UNLIKELY)


def inplace_flags(fault: Fault) -> Iterator[Spot]:
    """The call with `inplace=True` that builds the module which writes, perhaps far away."""
    code, site = fault.code, fault.finding.blame
    flags = [call for call in code.everywhere(cst.Call) if inplace_flag(call)]
    writes = fault.graph.writes if fault.graph else ()
    ops = [_letters(one.op) for one in writes if one.site == site]
    named = [call for call in flags if any(op.startswith(_letters(called(call))) for op in ops)]
    if not (fault.finding.cause == "inplace-flag" or (named and site and site.inside)):
        return
    likely = sorted(named or flags, key=lambda call: not _builds_the_callee(fault, call))
    yield from (Spot([call], min(index, 1)) for index, call in enumerate(likely[:_TRIES]))
    yield from (Spot(named), Spot(flags, SECOND_CHOICE))


def _letters(name: str) -> str:
    """Return the same text for a module and for its function: `LeakyReLU` and `leaky_relu`."""
    return name.lower().replace("_", "")


def _builds_the_callee(fault: Fault, call: cst.Call) -> bool:
    blamed, code = fault.blame.node, fault.code
    if blamed is None:
        return False
    assign = code.around(call, cst.Assign)
    callee = dotted(blamed.func) if isinstance(blamed, cst.Call) else ""
    is_callee = assign is not None and dotted(assign.targets[0].target) == callee != ""
    return is_callee or code.holds(code.statement(blamed), call)


def writing_module(fault: Fault) -> Iterator[Spot]:
    """The module that the guilty line calls, which an installed package may have built."""
    callee = fault.blame.node.func if isinstance(fault.blame.node, cst.Call) else None
    is_flagged = fault.finding.cause == "inplace-flag" or any(inplace_flags(fault))
    if is_flagged and callee and dotted(callee) and not is_library(fault.code, callee):
        yield Spot([callee])


def inference_switches(fault: Fault) -> Iterator[Spot]:
    """Each use of `inference_mode` around the tensor's making, or else any."""
    code = fault.code
    switches = [
        one
        for one in code.everywhere(cst.Attribute, cst.Name)
        if qualified(code, one) == "torch.inference_mode"
        and code.around(one, cst.WithItem, cst.Decorator)
    ]
    frames = (*fault.blame.frames, *fault.saved.frames)
    around = {holder for frame in frames for holder in code.ancestors(frame)}
    guilty = [one for one in switches if code.around(one, cst.With, cst.FunctionDef) in around]
    for switch in guilty or switches[:3]:
        holder = code.parent(switch)
        call = holder if isinstance(holder, cst.Call) else None
        given = [code.text(one.value) for one in call.args] if call else []
        mode = "no_grad()" if given in ([], ["True"]) else f"set_grad_enabled(not ({given[0]}))"
        yield Spot([call or switch], int(not guilty), value=mode)


def refused_operands(fault: Fault) -> Iterator[Spot]:
    for frame in fault.needed.frames[:2]:
        yield from (Spot([one]) for one in operands_of(fault.code, frame)[:3])


def refused_variable(fault: Fault) -> Iterator[Spot]:
    code, node = fault.code, fault.needed.node
    found = write_at(code, node)
    subject = subject_of(code, node) if isinstance(node, cst.Call) else None
    if (tensor := found.tensor if found else subject) and dotted(tensor):
        yield Spot([tensor], anchor=node)
