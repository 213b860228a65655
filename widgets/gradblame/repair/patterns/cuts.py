"""Recognise what cuts a graph in the text, and how to do without it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import libcst as cst

from gradblame.repair.cst import def_use, patches
from gradblame.repair.cst.code import Code, Node
from gradblame.repair.cst.nodes import (
    Expr,
    atom_text,
    called,
    dotted,
    is_literal,
    keyword,
    positional,
    qualified,
    receiver,
    subject_of,
    text_after,
    torch_name,
)
from gradblame.repair.cst.patches import Patch
from gradblame.repair.cst.value_types import behind_data, is_a
from gradblame.repair.proposal import USUAL

_LEAVING = {"item", "numpy", "tolist", "float"}
_CUTTING = {"detach", "detach_", "item", "numpy", "tolist"}
_AROUND_A_CUT = {"cpu", "clone", "copy", "requires_grad_"}
_REWRAPPING = {"Parameter", "Variable", "deepcopy"}
CONSTRUCTORS = {"tensor", "as_tensor", "Tensor", "FloatTensor", "DoubleTensor", "new_tensor"}
_ROUNDING = {"round", "floor", "ceil", "sign", "long", "int"}


@dataclass(frozen=True)
class CutInText:
    """An expression that cuts the graph, and one way to rewrite it."""

    node: Expr
    what: str
    title: str
    patches: list[Patch]
    parts: list[Expr] = field(default_factory=list)
    """The links of a chain such as `.detach().cpu().numpy()`."""
    leaves_torch: bool = False
    option: int = 0
    """Tells apart several ways to rewrite one expression."""
    doubt: int = USUAL


def cuts_in(code: Code, statement: Node) -> list[CutInText]:
    found: list[CutInText] = []
    for node in code.find(statement, cst.Call, cst.Attribute):
        assert isinstance(node, cst.BaseExpression)
        if not any(node in cut.parts for cut in found):
            found += [*_chain(code, node), *_wrapper(code, node), *_discrete(code, node)]
    return found


def _link(code: Code, node: Expr) -> tuple[str, Expr | None]:
    if tensor := behind_data(code, node):
        return "data", tensor
    return called(node), receiver(code, node)


def _chain(code: Code, node: Expr) -> Iterator[CutInText]:
    parts, words, inner = [], [], node
    while (link := _link(code, inner))[1] and link[0] in {"data", *_CUTTING, *_AROUND_A_CUT}:
        parts.append(inner)
        words.append(link[0])
        inner = link[1]
    if cutting := [word for word in words if word not in _AROUND_A_CUT]:
        tail = text_after(code, node, inner)
        title = f"Remove `{''.join(tail.split())}` from {code.quote(inner)}"
        changes = patches.keep_only(code, node, inner)
        if "clone" in words or "copy" in words:
            changes += patches.surround(code, node, "", ".clone()")
        elif _assigns_back(code, node, inner) and _LEAVING.isdisjoint(words):
            changes = patches.delete(code, [code.statement(node)])
        leaves = not _LEAVING.isdisjoint(words)
        yield CutInText(node, cutting[0], title, changes, parts, leaves)


def _assigns_back(code: Code, node: Expr, inner: Expr) -> bool:
    """Whether the statement is like `x = x.detach()`, of which nothing needs to stay."""
    return code.text(code.statement(node)) == f"{code.text(inner)} = {code.text(node)}"


def _wrapper(code: Code, call: Expr) -> Iterator[CutInText]:
    if not isinstance(call, cst.Call) or not (given := positional(call)) or is_literal(given[0]):
        return
    name, value = called(call), given[0]
    title = f"Use {code.quote(value)} itself, without {code.quote(call.func)}"
    if name in _REWRAPPING or dotted(call.func) == "float":
        yield CutInText(
            call, name, title, patches.keep_only(code, call, value), [], name == "float"
        )
    elif qualified(code, call.func).startswith("math."):
        changes = patches.replace(code, call.func, f"{torch_name(code, call)}.{name}")
        yield CutInText(call, "math", f"Use `torch.{name}` instead of `math.{name}`", changes)
    elif name in CONSTRUCTORS:
        stacked = f"Build {code.quote(call)} with `torch.stack`"
        options = [(stacked, one) for one in stackings(code, call, value)]
        if not is_sequence(code, value):
            dtype = keyword(call, "dtype")
            cast = (
                patches.surround(code, call, "", f".to({code.text(dtype.value)})") if dtype else []
            )
            options.insert(0, (title, patches.keep_only(code, call, value) + cast))
        for option, (label, changes) in enumerate(options):
            yield CutInText(call, name, label, changes, option=option, doubt=min(option, 1))


def is_sequence(code: Code, value: Expr) -> bool:
    source = def_use.definition(code, dotted(value), value) if dotted(value) else None
    made = def_use.value_of(source, dotted(value)) if isinstance(source, cst.Assign) else value
    return isinstance(made, cst.List | cst.Tuple | cst.ListComp) or is_a(
        code, value, "list", "tuple"
    )


def stackings(code: Code, call: cst.Call, value: Expr) -> Iterator[list[Patch]]:
    """Ways to build with `torch.stack` what `call` builds from `value`."""
    torch = torch_name(code, call)
    file, start, end = code.place(call).file.name, *code.outer_span(value)
    head = Patch(file, code.place(call).start, start, f"{torch}.stack(")
    tail = Patch(file, end, code.place(call).end, ")")
    if not isinstance(value, cst.List | cst.Tuple):
        yield [head, tail]
        return
    rows = [one for one in code.find(value, cst.List, cst.Tuple)[1:] if _is_row(code, one, value)]
    nested = [p for row in rows for p in patches.surround(code, row, f"{torch}.stack(", ")")]
    items = [
        element.value
        for row in (value, *rows)
        if isinstance(row, cst.List | cst.Tuple)
        for element in row.elements
        if element.value not in rows
    ]
    constants = [
        patch
        for item in items
        if is_literal(item)
        for patch in patches.surround(code, item, f"{torch}.tensor(", ")")
    ]
    yield [head, *nested, *constants, tail]
    # Plain numbers, and tensors of shape [1], among the items.
    before, after = f"{torch}.as_tensor(", ").reshape(())"
    scalars = [patch for item in items for patch in patches.surround(code, item, before, after)]
    yield [head, *nested, *scalars, tail]


def _is_row(code: Code, node: Node, whole: Node) -> bool:
    path = list(code.ancestors(node))
    return all(
        isinstance(one, cst.List | cst.Tuple | cst.Element) for one in path[: path.index(whole)]
    )


def _discrete(code: Code, node: Expr) -> Iterator[CutInText]:
    """Give a sample, a rounding or a one-hot choice a gradient. The value stays the same."""
    if not isinstance(node, cst.Call) or not (smooth := subject_of(code, node)):
        return
    value, holder = atom_text(code, smooth), code.parent(code.parent(node) or node)
    title = "Let the gradient pass straight through {}".format
    if called(node) == "sample" and isinstance(node.func, cst.Attribute):
        changes = patches.replace(code, node.func.attr, "rsample")
        yield CutInText(node, "sample", "Draw with `rsample`, which has a gradient", changes)
    elif called(node) in _ROUNDING and dotted(node.func) != "int":
        changes = patches.replace(code, node, f"({value} + ({code.text(node)} - {value}).detach())")
        yield CutInText(node, "discrete", title(code.quote(node)), changes)
    elif called(node) == "argmax" and holder and called(holder) == "one_hot":
        changes = patches.surround(code, holder, "(", f" + ({value} - {value}.detach()))")
        yield CutInText(node, "discrete", title(code.quote(holder)), changes, option=1)
