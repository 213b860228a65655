"""Stop keeping a result that depends on weights which are being trained."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import called, calls, dotted, positional
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.proposal import Proposal


def propose(fault: Fault) -> Iterator[Proposal]:
    if fault.crosses_iterations:
        for frame in fault.saved.frames:
            yield from _guards(fault.code, frame)
            yield from _decorators(fault.code, frame)
            yield from _out_of_constructor(fault.code, frame)


def _guards(code: Code, frame: Node) -> Iterator[Proposal]:
    """An `if` that tests what the same function stores."""
    scope = code.scope(frame)
    stored = def_use.binds(code, scope)
    for guard in code.find(scope, cst.If):
        test = code.text(guard.test)
        words = set(re.findall(r"\w+", test))
        kept = [name for name in def_use.in_order(code, stored) if name.split(".")[-1] in words]
        kept = [name for name in kept if "." in name or "None" in test or " in " in test]
        if not kept or code.scope(guard) is not scope or isinstance(guard.orelse, cst.If):
            continue
        title = f"Compute `{kept[0]}` each time, instead of caching it"
        if code.holds(guard.body, frame):
            yield Proposal(title, patches.unwrap(code, guard, guard.body))
        elif guard.orelse and code.holds(guard.orelse, frame):
            yield Proposal(title, patches.unwrap(code, guard, guard.orelse.body))
        elif code.find(guard, cst.Return) and code.place(guard).end < code.place(frame).start:
            yield Proposal(title, patches.delete(code, [guard]))


def _decorators(code: Code, frame: Node) -> Iterator[Proposal]:
    function = code.around(frame, cst.FunctionDef)
    for decorator in function.decorators if function else ():
        name = called(decorator.decorator) or dotted(decorator.decorator).rpartition(".")[2]
        title = f"Do without {code.quote(decorator)}, which keeps an old graph"
        if name == "cached_property":
            yield Proposal(title, patches.replace(code, decorator.decorator, "property"))
        elif name in ("cache", "lru_cache"):
            yield Proposal(title, patches.delete(code, [decorator]))


def _out_of_constructor(code: Code, frame: Node) -> Iterator[Proposal]:
    """What `__init__` derived from a parameter is derived where it is used."""
    function, owner = code.around(frame, cst.FunctionDef), code.around(frame, cst.ClassDef)
    if not function or not owner or function.name.value != "__init__":
        return
    statement = code.statement(frame)
    for name, value in _attributes(
        code, def_use.fed_by(code, code.siblings(statement), [statement])
    ):
        needs_locals = any(read.partition(".")[0] != "self" for read in def_use.reads(code, value))
        if needs_locals or training.new_leaf(code, value):
            continue
        uses = [use for use in def_use.uses(code, owner) if dotted(use) == name]
        firsts = {code.scope(use): use for use in reversed(uses) if not code.holds(function, use)}
        line = f"{name} = {code.text(value)}"
        changes = [
            patch
            for use in firsts.values()
            for patch in patches.insert_before(code, code.statements(use)[-1], line)
        ]
        yield Proposal(f"Compute `{name}` where it is used, not once in `__init__`", changes)


def _attributes(code: Code, statements: list[Node]) -> Iterator[tuple[str, Node]]:
    for statement in statements:
        for assign in code.find(statement, cst.Assign):
            if (name := dotted(assign.targets[0].target)).startswith("self."):
                yield name, assign.value
        for call in calls(code, statement, "register_buffer"):
            label, *value = positional(call)
            if isinstance(label, cst.SimpleString) and value:
                yield f"self.{label.raw_value}", value[0]
