"""Cut the graph between two iterations, at the state that carries it across."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.model.variables import ValueType
from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node, targets
from gradblame.repair.cst.nodes import (
    called,
    dotted,
    keyword,
    positional,
    receiver,
)
from gradblame.repair.cst.value_types import detached, may_have_graph
from gradblame.repair.fault import Fault
from gradblame.repair.flow import Flow, Handover
from gradblame.repair.patterns import training
from gradblame.repair.proposal import (
    PROGRAMS_OWN,
    SECOND_CHOICE,
    UNLIKELY,
    USUAL,
    Proposal,
    together,
)

_Types = dict[str, set[ValueType]]


def propose(fault: Fault) -> Iterator[Proposal]:
    if fault.blame.before(fault.needed) and not fault.finding.carrier:
        return
    flow = Flow(fault)
    carried = [one for one in flow.links if one.is_carried and flow.is_faulty(one)]
    for loop in list(fault.needed.loops())[:2]:
        if backward := fault.needed.within(loop):
            anchor = _end_of_update(fault, backward)
            yield from _variables(fault, carried, loop, anchor)
            yield from _attributes(fault.code, carried, loop, anchor)


def _end_of_update(fault: Fault, backward: Node) -> Node:
    """Return an update's last statement. An earlier cut would stop gradient within one update."""
    code = fault.code
    innermost = next(one for one in fault.needed.statements if code.holds(backward, one))
    loops = [one for one in code.statements(innermost) if isinstance(one, def_use.Loop)]
    last = innermost if not code.holds(backward, loops[0]) else backward
    return training.step_after(code, last) or last


def _holders(code: Code, maker: Node) -> set[str]:
    return def_use.binds(code, *def_use.users(code, maker))


def _left_over(code: Code, loop: Node, taker: Node) -> Iterator[str]:
    """Yield the variables behind an expression whose values may be from an earlier iteration."""
    earlier = [one for one in def_use.above(code, taker) if code.holds(loop, one)]
    bound: set[str] = set()
    for one in (*def_use.feeding(code, earlier, def_use.reads(code, taker)), taker):
        yield from def_use.reads(code, one) - bound
        block = code.parent(code.statement(one))
        if isinstance(one, cst.Assign) and block and code.holds(block, taker):
            bound |= {dotted(x) for side in one.targets for x in targets(side.target)}


def _variables(
    fault: Fault, carried: list[Handover], loop: Node, anchor: Node
) -> Iterator[Proposal]:
    """Cut the variables that a carried value goes into in one iteration, and out of in the next."""
    code, names = fault.code, set[str]()
    for link in carried:
        held = {name for x in link.makers if code.holds(loop, x) for name in _holders(code, x)}
        names.update(*(held.intersection(_left_over(code, loop, one)) for one in link.takers))
    types = {name: code.types_of_name(name, loop) for name in def_use.in_order(code, names)}
    types = {name: seen for name, seen in types.items() if may_have_graph(seen)}
    call = training.backward_call(fault.needed)
    loss = dotted(training.loss_of(code, call)) if call else ""
    for name in types:
        yield from _restart(code, name, loop, anchor, doubt=USUAL if name == loss else UNLIKELY)
    block = code.siblings(anchor)
    # The state may be handed on below the update. A cut above that line would be replaced.
    later = [one for one in block[block.index(anchor) :] if def_use.binds(code, one) & {*types}]
    yield from _cuts(code, types, [anchor, *later][-1], doubt=int(loss in types))


def _cuts(code: Code, types: _Types, anchor: Node, doubt: int = USUAL) -> Iterator[Proposal]:
    """Detach each name, in the way that its type needs."""
    lines = {name: f"{name} = {text}" for name in types if (text := detached(name, types[name]))}
    if lines:
        title = "Detach `{}` after each update".format
        inserted = ((name, patches.insert_after(code, anchor, lines[name])) for name in lines)
        yield together([Proposal(title(name), changes, doubt) for name, changes in inserted])


def _restart(code: Code, name: str, loop: Node, anchor: Node, doubt: int) -> Iterator[Proposal]:
    """Give a running sum its first value again after each update."""
    source = def_use.definition(code, name, loop)
    value = def_use.value_of(source, name) if isinstance(source, cst.Assign) else None
    if value is not None and code.scope(value) is code.scope(loop):
        block, line = code.siblings(anchor), f"{name} = {code.text(value)}"
        if code.statements(anchor)[1] is loop:
            changes = patches.insert_before(code, block[0], line)
        else:
            changes = patches.insert_after(code, block[-1], line)
        yield Proposal(f"Start `{name}` afresh for each update", changes, doubt)


def _attributes(
    code: Code, carried: list[Handover], loop: Node, anchor: Node
) -> Iterator[Proposal]:
    """Cut the state that an object keeps, such as `self.hidden`."""
    states: dict[tuple[Node, str], _Types] = {}
    for link in carried:
        read = {one for taker in link.takers for one in _left_over(code, code.scope(taker), taker)}
        for index, maker in enumerate(link.makers):
            method, owner = code.scope(maker), _owner(code, link.makers[index + 1 :], loop)
            for name in def_use.in_order(code, _holders(code, maker) & read):
                if name.startswith("self.") and not code.holds(method, loop):
                    states.setdefault((method, owner), {})[name] = code.types_of_name(name, maker)
    for (method, owner), types in states.items():
        if owner and (kind := code.around(method, cst.ClassDef)):
            yield from _from_the_loop(code, kind, owner, types, anchor)
        yield from _in_the_method(code, method, types)


def _in_the_method(code: Code, method: Node, types: _Types) -> Iterator[Proposal]:
    """Detach the state before a method first reads it. An update may be made of several calls."""
    parts = []
    for name, seen in types.items():
        uses = [use for use in def_use.uses(code, method) if dotted(use) == name]
        if uses and (text := detached(name, seen)):
            if any(isinstance(code.parent(use), cst.Comparison) for use in uses):
                text = f"None if {name} is None else {text}"
            changes = patches.insert_before(code, code.statements(uses[0])[-1], f"{name} = {text}")
            title = f"Detach `{name}` at the start of each call"
            parts.append(Proposal(title, changes, SECOND_CHOICE))
    if parts:
        yield together(parts)


def _from_the_loop(
    code: Code, kind: cst.ClassDef, owner: str, types: _Types, anchor: Node
) -> Iterator[Proposal]:
    """Reset or detach an object's state after each update, also inside a container."""
    classes = {one.name for one in code.types_of_name(owner, anchor)}
    is_direct = not classes or kind.name.value in classes
    module, indent = def_use.fresh_name(code, "module"), patches.one_indent(code, anchor)
    search = [
        f"for {module} in {owner}.modules():",
        f"{indent}if isinstance({module}, {kind.name.value}):",
    ]
    for method in _unused_resets(code, kind, set(types)):
        lines = (
            [f"{owner}.{method}()"] if is_direct else [*search, f"{indent * 2}{module}.{method}()"]
        )
        title = f"Call `{kind.name.value}.{method}` after each update"
        yield Proposal(title, patches.insert_after(code, anchor, *lines), doubt=PROGRAMS_OWN)
    paths = {(owner if is_direct else module) + name[len("self") :]: types[name] for name in types}
    if is_direct:
        yield from _cuts(code, paths, anchor)
    elif cuts := [f"{path} = {text}" for path in paths if (text := detached(path, paths[path]))]:
        title = f"Detach the state of each `{kind.name.value}` after each update"
        lines = [*search, *(indent * 2 + cut for cut in cuts)]
        yield Proposal(title, patches.insert_after(code, anchor, *lines))


def _unused_resets(code: Code, kind: cst.ClassDef, state: set[str]) -> list[str]:
    """Return the methods that take nothing and set the state, which no other class calls."""
    outside = {called(call) for call in code.everywhere(cst.Call) if not code.holds(kind, call)}
    return [
        method.name.value
        for method in code.find(kind, cst.FunctionDef)
        if method.name.value not in outside
        and not method.name.value.startswith("__")
        and all(one.default for one in method.params.params[1:])
        and not any(one.value for one in code.find(method, cst.Return))
        and def_use.binds(code, method) & state
    ]


def _owner(code: Code, callers: list[Node], loop: Node) -> str:
    """What the loop calls the object that is `self` at the end of a chain of calls."""
    methods = {one.name.value for one in code.everywhere(cst.FunctionDef)}
    path, callee = "self", None
    for call in callers:
        if not isinstance(call, cst.Call):
            return ""
        root = path.partition(".")[0]
        is_method = isinstance(call.func, cst.Attribute) and call.func.attr.value in methods
        if root == "self":
            target = dotted(receiver(code, call) if is_method else call.func)
        else:
            target = _passed_as(root, call, callee, is_method)
        if not target:
            return ""
        path, callee = target + path.removeprefix(root), code.scope(call)
        if callee is code.scope(loop):
            return path
    return ""


def _passed_as(name: str, call: cst.Call, callee: Node | None, is_method: bool) -> str:
    """Return the variable that a call passes for its function's parameter `name`, if any."""
    if not isinstance(callee, cst.FunctionDef):
        return ""
    names = [one.name.value for one in callee.params.params][is_method:]
    named, by_position = keyword(call, name), dict(zip(names, positional(call), strict=False))
    return dotted(named.value if named else by_position.get(name))
