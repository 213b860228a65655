"""The places of the calls that make an update, and of what they are given."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import libcst as cst

from gradblame.repair.cst import def_use
from gradblame.repair.cst.code import Node
from gradblame.repair.cst.nodes import called, calls, dotted, is_set, keyword, receiver
from gradblame.repair.cst.value_types import is_a, types_of
from gradblame.repair.edit_operations import Spot
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.proposal import SECOND_CHOICE, USUAL

_KEEPS_OLD_GRAPH = (
    "Each iteration goes backward through the graph of an earlier one, which is never freed."
)


def freeing_call(fault: Fault) -> Iterator[Spot]:
    if call := training.backward_call(fault.blame):
        doubt = SECOND_CHOICE if called(call) == "backward" else USUAL
        yield Spot([call], doubt, drawback=_KEEPS_OLD_GRAPH * fault.crosses_iterations)


def inner_gradient(fault: Fault) -> Iterator[Spot]:
    """The guilty call, if a loss may be computed from the gradient that it makes."""
    call = training.backward_call(fault.blame)
    if call and (called(call) == "grad" or not fault.blames("freeing")):
        yield Spot([call])


def backward_before_step(fault: Fault) -> Iterator[Spot]:
    code, step = fault.code, fault.blame.node
    found = calls(code, code.scope(step), "backward") if step and fault.is_update else []
    earlier = [one for one in found if step and code.place(one).end <= code.place(step).start]
    if earlier and not is_set(earlier[-1], "retain_graph"):
        yield Spot([earlier[-1]])


def leaking_call(fault: Fault) -> Iterator[Spot]:
    """A backward call that reaches more than the parameters of the optimizer that follows it."""
    code, is_guilty = fault.code, fault.blames("freeing", "accumulation")
    if fault.finding.cause == "twice" or not (is_guilty or fault.breaks_weights):
        return
    found = training.restricted(code, fault.blame if is_guilty else fault.needed)
    if found and not keyword(found[0], "inputs"):
        parameters = training.parameters_of(code, found[1])
        drawback = training.drawback_of_cutting(fault.saved)
        yield Spot([found[0]], USUAL, found[1], parameters, drawback)


def inputs_of_inner_loss(fault: Fault) -> Iterator[Spot]:
    """A function's arguments, where it computes a loss of its own from them and goes backward."""
    code, call = fault.code, training.backward_call(fault.blame)
    function = code.around(call, cst.FunctionDef) if call else None
    if not (call and function) or code.scope(fault.needed.node or call) is function:
        return
    body, statement = def_use.small_statements(code, function), code.small(call)
    if statement not in body or fault.finding.carrier:
        return
    earlier = body[: body.index(statement)]
    own = [*def_use.feeding(code, earlier, def_use.reads(code, statement)), statement]
    shared = def_use.feeding(code, earlier, def_use.reads(code, *body[len(earlier) + 1 :]))
    given = {one.name.value for one in code.find(function.params, cst.Param)} - {"self"}
    made = fault.nodes_made_in
    names = given | def_use.binds(code, *(one for one in shared if made(one)))
    uses: list[Node] = [
        use
        for one in own
        for use in def_use.uses(code, one)
        if one not in shared and dotted(use) in names and _has_graph(fault, use)
    ]
    from_outside = [use for use in uses if dotted(use) in given]
    yield Spot(from_outside)
    for name in dict.fromkeys(map(dotted, uses)):
        yield Spot([use for use in uses if dotted(use) == name], SECOND_CHOICE)


def _has_graph(fault: Fault, use: Node) -> bool:
    """Whether a variable held a tensor that requires grad, and this use takes its graph along."""
    return bool(types_of(fault.code, use)) and training.takes_graph(fault.code, use)


def kept_values(fault: Fault) -> Iterator[Spot]:
    """The tensors with a graph that a statement stores or adds up, from the guilty line on."""
    code = fault.code
    for small in filter(None, map(code.small, fault.blame.frames)):
        for one in def_use.users(code, small):
            bound, sides = def_use.binds(code, one), code.find(one, cst.AssignTarget)
            is_plain = any(dotted(side.target).isidentifier() for side in sides)
            if bound and (bound & def_use.reads(code, one) or not is_plain):
                uses = (use for use in def_use.uses(code, one) if dotted(use) not in bound)
                yield Spot([use for use in uses if _has_graph(fault, use)])
        if isinstance(small, cst.Assign):
            yield Spot([small.value], SECOND_CHOICE)


def loss(fault: Fault) -> Iterator[Spot]:
    """What the backward call that raised was called on."""
    call = training.backward_call(fault.needed) if fault.finding.error else None
    if call and called(call) == "backward" and (found := training.loss_of(fault.code, call)):
        yield Spot([found])


def named_loss(fault: Fault) -> Iterator[Spot]:
    return (one for one in loss(fault) if dotted(one.nodes[0]))


def early_clearing(fault: Fault) -> Iterator[Spot]:
    """The statement that clears a gradient too soon, with the step that needs the gradient."""
    code, clear, step = fault.code, fault.blame.node, fault.needed.node
    if clear is None or step is None:
        return
    statement, later = fault.blame.meet(fault.needed) or (code.statement(clear), step)
    if training.trains(code, statement):
        statement = code.small(clear) or statement
        if code.text(code.statement(statement)) == code.text(statement):
            statement = code.statement(statement)
    # A step under an `if` is the end of an accumulation, and the clearing belongs beside it.
    inner = (one for one in fault.needed.frames if code.scope(one) is code.scope(statement))
    anchor = later if isinstance(later, cst.For) else next(inner, later)
    yield Spot([statement], anchor=anchor)


def optimizer_of_step(fault: Fault) -> Iterator[Spot]:
    code, step = fault.code, fault.needed.node
    for optimizer in training.steps(code, step)[:1] if step else ():
        yield Spot([optimizer], USUAL, step, training.parameters_of(code, optimizer))


def idle_networks(fault: Fault) -> Iterator[Spot]:
    """Where the networks are made in which a gradient piles up."""
    code = fault.code
    frames = [frame for trail in fault.network_calls for frame in reversed(trail.frames)]
    for call in (one for one in frames if isinstance(one, cst.Call)):
        name = dotted(call.func)
        source = def_use.definition(code, name, call) if is_a(code, call.func, "module") else None
        if isinstance(source, cst.Assign) and (value := def_use.value_of(source, name)):
            yield Spot([value], value=name)


def tensor_whose_grad_is_read(fault: Fault) -> Iterator[Spot]:
    """That tensor, with the last backward call before the reading."""
    code, read = fault.code, fault.needed.node
    if isinstance(read, cst.Attribute):
        start, scope = code.place(read).start, code.scope(read)
        earlier = [one for one in calls(code, scope, "backward") if code.place(one).end <= start]
        if earlier and code.scope(earlier[-1]) is scope:
            yield Spot([read.value], _doubt_of_keeping(fault), earlier[-1])


def new_variables(fault: Fault) -> Iterator[Spot]:
    """The variables to which the guilty line, or a caller, assigns."""
    for assign in map(fault.code.small, fault.blame.frames):
        if isinstance(assign, cst.Assign) and dotted(assign.targets[0].target):
            yield Spot([assign.targets[0].target], _doubt_of_keeping(fault))


def _doubt_of_keeping(fault: Fault) -> int:
    """What was meant to be a leaf should become one."""
    made = fault.code.small(fault.blame.node) if fault.blame.node else None
    return SECOND_CHOICE if made and training.is_meant_as_a_leaf(fault.code, made) else USUAL


def calls_of(*names: str, on: str = "", having: str = "") -> Callable[[Fault], Iterator[Spot]]:
    """The calls of a library's function: those at the guilty line, or else all of them.

    `on` is a part of the name of the class that it is called on. `having` is a keyword that is set.
    """

    def places(fault: Fault) -> Iterator[Spot]:
        code = fault.code
        found: list[Node] = [
            call
            for call in code.everywhere(cst.Call)
            if called(call) in names
            and on in dotted(receiver(code, call))
            and (not having or is_set(call, having))
            and not def_use.functions_called(code, call)
        ]
        guilty = [one for one in found if any(code.holds(f, one) for f in fault.blame.frames)]
        yield Spot(guilty or found, int(not guilty))

    return places
