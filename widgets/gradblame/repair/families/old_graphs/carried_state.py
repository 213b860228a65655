"""Cut the graph between two iterations, at the state that carries it across."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.model.variables import ValueType
from gradblame.repair.cst import def_use, patches, value_types
from gradblame.repair.cst.code import Code, Node, targets
from gradblame.repair.cst.nodes import (
    Expr,
    called,
    calls,
    dotted,
    keyword,
    positional,
    receiver,
    unindexed,
)
from gradblame.repair.cst.value_types import detached
from gradblame.repair.fault import Fault, Trail
from gradblame.repair.patterns import training
from gradblame.repair.patterns.writes import as_write
from gradblame.repair.proposal import PROGRAMS_OWN, SECOND_CHOICE, UNLIKELY, USUAL, Proposal
from gradblame.text import listed


def propose(fault: Fault) -> Iterator[Proposal]:
    if fault.blame.before(fault.needed) and not fault.finding.carrier:
        return
    for loop in list(fault.needed.loops())[:2]:
        backward = fault.needed.within(loop)
        if backward is not None:
            yield from _variables(fault, loop, backward)
            yield from _attributes(fault, loop, backward)


def _end_of_update(fault: Fault, backward: Node) -> Node:
    """Return an update's last statement. An earlier cut would stop gradient within one update."""
    code = fault.code
    innermost = next(one for one in fault.needed.statements if code.holds(backward, one))
    loops = [one for one in code.statements(innermost) if isinstance(one, def_use.Loop)]
    last = innermost if not code.holds(backward, loops[0]) else backward
    return training.step_after(code, last) or last


def _variables(fault: Fault, loop: cst.For | cst.While, backward: Node) -> Iterator[Proposal]:
    code = fault.code
    names = _carried(fault, loop)
    anchor = _end_of_update(fault, backward)
    call = training.backward_call(fault.needed)
    loss = dotted(training.loss_of(code, call)) if call else ""
    for name in names:
        yield from _restart(code, name, loop, anchor, doubt=USUAL if name == loss else UNLIKELY)
    groups = [names, *([name] for name in names)] if len(names) > 1 else [names]
    for group in filter(None, groups):
        types = {name: code.types_of_name(name, loop) for name in group}
        block = code.siblings(anchor)
        # The state may be handed on below the update. A cut above that line would be replaced.
        later = [one for one in block[block.index(anchor) :] if def_use.binds(code, one) & {*group}]
        yield from _cuts(code, types, [anchor, *later][-1], doubt=int(loss in group))


def _carried(fault: Fault, loop: cst.For | cst.While) -> list[str]:
    """The names that an iteration reads before it binds them, and that may hold its graph."""
    code = fault.code
    body = [
        one for one in def_use.small_statements(code, code.scope(loop)) if code.holds(loop, one)
    ]
    inner_targets = {
        dotted(one) for inner in code.find(loop, cst.For) for one in targets(inner.target)
    }
    bound, carried = set(inner_targets), set()
    for statement in body:
        carried |= def_use.reads(code, statement) - bound
        bound |= {
            name for name in def_use.binds(code, statement) if not _fills(code, statement, name)
        }
    frames = [frame for trail in fault.savers() for frame in trail.frames]
    sources = [one for one in body if any(code.holds(one, frame) for frame in frames)]
    tainted = def_use.binds(code, *_with_graph(code, def_use.fed_by(code, body, sources)))
    call = next((frame for frame in fault.needed.frames if code.holds(loop, frame)), loop)
    wanted = def_use.reads(code, call)
    wanted |= def_use.reads(code, *def_use.feeding(code, body + body, wanted))
    carrier = fault.finding.carrier.name if fault.finding.carrier else ""
    names = carried & ((tainted & wanted) | (def_use.binds(code, *body) & {carrier}))
    return def_use.in_order(code, names - inner_targets)


def _fills(code: Code, statement: Node, name: str) -> bool:
    write = as_write(code, statement)
    return write is not None and dotted(unindexed(write.target)) == name


def _with_graph(code: Code, statements: list[Node]) -> list[Node]:
    return [one for one in statements if not calls(code, one, "item")]


def _cuts(
    code: Code, types: dict[str, set[ValueType]], anchor: Node, doubt: int
) -> Iterator[Proposal]:
    """Detach each name, in the way that its type needs."""
    cuts = {name: text for name in types if (text := detached(name, types[name]))}
    if cuts:
        title = f"Detach {listed(f'`{name}`' for name in cuts)} after each update"
        lines = [f"{name} = {text}" for name, text in cuts.items()]
        yield Proposal(title, patches.insert_after(code, anchor, *lines), doubt)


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


def _attributes(fault: Fault, loop: Node, backward: Node) -> Iterator[Proposal]:
    """Cut the state that an object keeps, such as `self.hidden`."""
    code, carrier = fault.code, fault.finding.carrier
    trails = [Trail(code, site) for site in (carrier.made, carrier.used) if site] if carrier else []
    for trail in [*trails, *fault.savers()[:1]]:
        for index, frame in enumerate(trail.frames):
            if code.scope(frame) is code.scope(loop):
                break
            stores = _stores(code, frame)
            types = {name: code.types_of_name(name, frame) for name, _ in stores}
            kind = code.around(frame, cst.ClassDef)
            if not stores or kind is None:
                continue
            if owner := _owner(code, trail.frames[index + 1 :], loop):
                anchor = _end_of_update(fault, backward)
                yield from _from_the_loop(code, kind, owner, types, anchor)
            yield from _in_the_method(code, frame, stores, types)


def _from_the_loop(
    code: Code, kind: cst.ClassDef, owner: str, types: dict[str, set[ValueType]], anchor: Node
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
        yield from _cuts(code, paths, anchor, USUAL)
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


def _in_the_method(
    code: Code, frame: Node, stores: list[tuple[str, Expr]], types: dict[str, set[ValueType]]
) -> Iterator[Proposal]:
    """Detach the state before a method reads it, or as the method stores it."""
    function = code.scope(frame)
    names = listed(f"`{name}`" for name in types)
    changes = []
    for name, seen in types.items():
        uses = [use for use in def_use.uses(code, function) if dotted(use) == name]
        text = detached(name, seen)
        if uses and text and not any(isinstance(code.parent(u), cst.Comparison) for u in uses):
            changes += patches.insert_before(code, code.statements(uses[0])[-1], f"{name} = {text}")
    title = f"Detach {names} at the start of each call"
    yield Proposal(title, changes, SECOND_CHOICE)  # an update may be made of several calls
    changes = [patch for _, value in stores for patch in value_types.detach(code, value)]
    yield Proposal(f"Store {names} detached", changes, UNLIKELY)


def _stores(code: Code, frame: Node) -> list[tuple[str, Expr]]:
    """What a method assigns to its object's attributes, from the value made at `frame`."""
    small = code.small(frame)
    function = code.around(frame, cst.FunctionDef)
    if small is None or function is None or function.name.value == "__init__":
        return []
    found = []
    for one in def_use.fed_by(code, def_use.small_statements(code, function), [small]):
        if isinstance(one, cst.Assign | cst.AugAssign):
            for name in def_use.in_order(code, def_use.binds(code, one)):
                value = def_use.value_of(one, name) if isinstance(one, cst.Assign) else None
                if name.startswith("self."):
                    found.append((name, value or one.value))
    return found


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
