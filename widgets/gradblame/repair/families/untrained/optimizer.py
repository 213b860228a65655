"""Gives a parameter to an optimizer, or makes its optimizer step."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import (
    Expr,
    called,
    calls,
    dotted,
    keyword,
    positional,
    qualified,
    receiver,
)
from gradblame.repair.cst.value_types import may_be
from gradblame.repair.fault import Fault
from gradblame.repair.patterns import training
from gradblame.repair.patterns.formulas import definition_of
from gradblame.repair.proposal import SECOND_CHOICE, UNLIKELY, USUAL, Proposal
from gradblame.text import listed


def hand_over(fault: Fault) -> Iterator[Proposal]:
    """Let the optimizer hold the parameters that the loss uses."""
    built, cause = fault.saved.node, fault.finding.cause
    if not isinstance(built, cst.Call) or cause == "idle-optimizer":
        return
    named = keyword(built, "params")
    held = named.value if named else next(iter(positional(built)), None)
    if held is None:
        return
    if fault.finding.has_cause("replaced", "made-later"):
        yield from _keep_the_parameter(fault)
        yield from _made_first(fault)
        yield from _build_again(fault, built)
        yield from _other_network(fault, held)
    if cause != "replaced":
        yield from _add_to(fault, held, USUAL if cause == "left-out" else UNLIKELY)


def _add_to(fault: Fault, held: Expr, doubt: int) -> Iterator[Proposal]:
    """The finding calls a parameter `model.head.weight`. The optimizer's line may say `self`."""
    code = fault.code
    listings = [dotted(receiver(code, one)) for one in calls(code, held, "parameters")]
    owners = [name.rpartition(".")[0] for name in listings if "." in name]
    paths = [name.split(".") for name in fault.finding.tensors]
    are_groups = bool(code.find(definition_of(code, held), cst.Dict))
    for root in dict.fromkeys([*owners[:1], "", "self"]):
        parts = dict.fromkeys(_part(path, root) for path in paths)
        added = ", ".join(parts)
        added = f'{{"params": [{added}]}}' if are_groups else added
        if isinstance(held, cst.List) and held.elements:
            changes = patches.surround(code, held.elements[-1].value, "", f", {added}")
        else:
            changes = patches.surround(code, held, "[*", f", {added}]")
        names = listed((f"`{part.strip('*').removesuffix('.parameters()')}`" for part in parts), 3)
        yield Proposal(f"Give {names} to the optimizer", changes, doubt)
    if owners and not are_groups:
        changes = patches.replace(code, held, f"{owners[0]}.parameters()")
        yield Proposal(
            f"Give all of `{owners[0]}` to the optimizer", changes, doubt + SECOND_CHOICE
        )


def _part(path: list[str], root: str) -> str:
    """Return an item of a list for a parameter, or for the child module that holds it."""
    owner = ".".join([root or path[0], *path[1:2]])
    if len(path) > 1 and path[1].isdigit():
        owner = f"{root or path[0]}[{path[1]}]"
    return f"*{owner}.parameters()" if len(path) > 2 else owner


def _keep_the_parameter(fault: Fault) -> Iterator[Proposal]:
    """Put new values into the parameter that the optimizer holds."""
    code, made = fault.code, fault.blame.node
    assign = code.parent(made) if made else None
    if isinstance(assign, cst.Assign) and isinstance(made, cst.Call) and made.args:
        target = assign.targets[0].target
        if called(made) == "Parameter" and isinstance(target, cst.Attribute):
            changes = patches.suffix(code, target, ".data")
            changes += patches.keep_only(code, made, made.args[0].value)
            yield Proposal(f"Keep {code.quote(target)}, and replace only its values", changes)


def _made_first(fault: Fault) -> Iterator[Proposal]:
    """Make the optimizer below the line that completes the model."""
    code, pair = fault.code, fault.saved.before(fault.blame)
    if pair is None or pair[1] in fault.needed.statements:
        return
    block = code.siblings(pair[0])
    between = block[block.index(pair[0]) : block.index(pair[1]) + 1]
    moved = def_use.fed_by(code, between, [pair[0]])
    if all(isinstance(one, cst.SimpleStatementLine) for one in moved) and pair[1] not in moved:
        title = f"Make the optimizer after {code.quote(pair[1])}"
        yield Proposal(title, patches.move(code, moved, pair[1], below=True))


def _build_again(fault: Fault, built: cst.Call) -> Iterator[Proposal]:
    """Repeat the optimizer's line, and its schedulers', where the network is replaced."""
    code = fault.code
    for frame in fault.saved.frames:
        assign = code.small(frame)
        if not isinstance(assign, cst.Assign):
            continue
        networks = def_use.reads(code, assign) - {"self"}
        body = def_use.small_statements(code, code.scope(assign))
        name = dotted(assign.targets[0].target)
        schedulers = [one for one in body if _is_scheduler_of(code, one, name)]
        for maker in _replacements(fault, networks)[:2]:
            lines = [_at(code, one, maker, built, name) for one in (assign, *schedulers)]
            title = f"Make a new optimizer after {code.quote(maker)}"
            yield Proposal(title, patches.insert_after(code, maker, *lines), SECOND_CHOICE)


def _replacements(fault: Fault, networks: set[str]) -> list[Node]:
    """Return the statements by which the new parameters get into one of these variables."""
    code, found = fault.code, []
    for maker in filter(None, map(code.small, fault.blame.frames)):
        for statement in def_use.users(code, maker):
            changed = def_use.binds(code, statement)
            if statement is maker and isinstance(maker, cst.Expr):  # as in `model.grow(3)`
                changed = def_use.reads(code, maker)
            if any(f"{one}.".startswith(f"{net}.") for one in changed for net in networks):
                found.append(statement)
    return found


def _is_scheduler_of(code: Code, statement: Node, optimizer: str) -> bool:
    value = statement.value if isinstance(statement, cst.Assign) else None
    if not isinstance(value, cst.Call) or "lr_scheduler" not in qualified(code, value.func):
        return False
    return optimizer in def_use.reads(code, value)


def _at(code: Code, statement: Node, place: Node, built: cst.Call, optimizer: str) -> str:
    """Return a statement's text for another function, with settings from the old optimizer."""
    text = code.text(statement)
    if code.scope(statement) is code.scope(place) or not code.around(built, cst.FunctionDef):
        return text
    for index, argument in enumerate(built.args[1:]):
        setting = dotted(argument.keyword) or ("" if index else "lr")
        is_local = any(not name.startswith("self") for name in def_use.reads(code, argument))
        if setting and is_local:
            text = text.replace(
                f" {code.text(argument)}", f' {setting}={optimizer}.defaults["{setting}"]'
            )
    return text


def _other_network(fault: Fault, held: Expr) -> Iterator[Proposal]:
    """Name the right network, where the optimizer's line was copied from another's."""
    code, listings = fault.code, calls(fault.code, held, "parameters")
    old = receiver(code, listings[0]) if len(listings) == 1 else None
    if old is None or not fault.blame.before(fault.saved):
        return
    for frame in fault.blame.frames:
        assign = code.small(frame)
        if isinstance(assign, cst.Assign) and code.scope(assign) is code.scope(held):
            for name in def_use.binds(code, assign):
                value = def_use.value_of(assign, name)
                if value is not None and code.holds(value, frame) and name != dotted(old):
                    title = (
                        f"Give the optimizer the parameters of `{name}`, not of {code.quote(old)}"
                    )
                    yield Proposal(title, patches.replace(code, old, name))


def add_step(fault: Fault) -> Iterator[Proposal]:
    """Step an optimizer that never does, beside the step that follows the same backward call."""
    code, built = fault.code, fault.saved.node
    if fault.finding.cause != "idle-optimizer" or built is None:
        return
    for frame in fault.needed.frames:
        scope, backward = code.scope(frame), code.statement(frame)
        stepped = [code.text(one) for one in training.steps(code, scope)]
        cleared = [receiver(code, one) for one in calls(code, scope, "zero_grad")]
        names = [dotted(one) for one in cleared if one and may_be(code, one, "optimizer")]
        assign = code.small(built)
        if isinstance(assign, cst.Assign):
            names[:0] = [
                n for n in def_use.binds(code, assign) if def_use.value_of(assign, n) is built
            ]
        for name in dict.fromkeys(name for name in names if name and name not in stepped):
            yield from _step(code, name, backward)


def _step(code: Code, name: str, backward: Node) -> Iterator[Proposal]:
    title = f"Call `{name}.step()`"
    for uncalled in code.find(code.scope(backward), cst.Expr):
        if code.text(uncalled) == f"{name}.step":
            yield Proposal(title, patches.surround(code, uncalled, "", "()"))
            return
    after = training.step_after(code, backward)
    other = training.steps(code, after)[-1] if after else None
    if other is None:
        yield Proposal(
            title, patches.insert_after(code, _last_use(code, backward), f"{name}.step()")
        )
        return
    yield from _in_place_of(code, name, other)
    twice = [
        one for one in training.steps(code, code.scope(other)) if code.text(one) == code.text(other)
    ]
    if len(twice) > 1:
        mistaken = other if twice[0] is not other else twice[1]
        title_of_swap = (
            f"Step `{name}` at line {code.line(mistaken)}, not {code.quote(other)} again"
        )
        yield Proposal(title_of_swap, patches.replace(code, mistaken, name))
    line = code.text(code.small(other) or other).replace(code.text(other), name, 1)
    yield Proposal(title, patches.insert_after(code, other, line), int(len(twice) > 1))


def _in_place_of(code: Code, name: str, old: Expr) -> Iterator[Proposal]:
    """Let a loop use the new optimizer, where it still uses the one from before."""
    loop = code.around(old, *def_use.Loop) or code.scope(old)
    uses = [use for use in def_use.uses(code, loop) if dotted(use) == dotted(old) != ""]
    changes = [patch for use in uses for patch in patches.replace(code, use, name)]
    yield Proposal(f"Use `{name}` in place of {code.quote(old)}", changes, SECOND_CHOICE)


def _last_use(code: Code, backward: Node) -> Node:
    """Return the backward call, or the statement just after it that clips the gradient."""
    block = code.siblings(backward)
    following = block[block.index(backward) + 1 :][:1]
    clips = [one for one in following if calls(code, one, "clip_grad_norm_", "clip_grad_value_")]
    return clips[0] if clips else backward
