"""Builds changes to the text of single nodes, which leave every other byte as it was."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import libcst as cst

from gradblame.repair.cst.code import Code, Node, TextRange
from gradblame.repair.cst.nodes import is_atom, keyword


class Patch(NamedTuple):
    """Replaces the characters from `start` up to `end` in a file with `text`."""

    file: str
    start: int
    end: int
    text: str


def patched(text: str, patches: Iterable[Patch]) -> str | None:
    """Apply patches, or return None if two overlap. Insertions at one place keep their order."""
    pieces, done = [], 0
    for patch in sorted(patches, key=lambda patch: (patch.start, patch.end)):
        if patch.start < done:
            return None
        pieces += [text[done : patch.start], patch.text]
        done = patch.end
    return "".join(pieces) + text[done:]


def replace(code: Code, node: Node, text: str) -> list[Patch]:
    place = code.place(node)
    return [Patch(place.file.name, place.start, place.end, text)]


def surround(code: Code, node: Node, before: str, after: str) -> list[Patch]:
    file = code.place(node).file.name
    start, end = code.outer_span(node)
    return [Patch(file, start, start, before), Patch(file, end, end, after)]


def suffix(code: Code, node: cst.BaseExpression, text: str) -> list[Patch]:
    """Append ".clone()" or the like, with parentheses where they are needed."""
    if is_atom(node) or node.lpar:
        return surround(code, node, "", text)
    return surround(code, node, "(", ")" + text)


def keep_only(code: Code, outer: Node, inner: cst.BaseExpression) -> list[Patch]:
    """Strip `outer` down to `inner`, which other patches may still change."""
    place = code.place(outer)
    start, end = code.outer_span(inner)
    alone = isinstance(code.parent(outer), cst.Assign | cst.AugAssign | cst.Return | cst.Arg)
    bare = is_atom(inner) or inner.lpar or (alone and "\n" not in code.text(inner))
    return [
        Patch(place.file.name, place.start, start, "" if bare else "("),
        Patch(place.file.name, end, place.end, "" if bare else ")"),
    ]


def set_argument(code: Code, call: cst.Call, name: str, value: str) -> list[Patch]:
    if present := keyword(call, name):
        return replace(code, present.value, value)
    if call.args:
        return surround(code, call.args[-1].value, "", f", {name}={value}")
    place = code.place(call)
    return [Patch(place.file.name, place.end - 1, place.end - 1, f"{name}={value}")]


def drop_argument(code: Code, call: cst.Call, arg: cst.Arg) -> list[Patch]:
    index = call.args.index(arg)
    start, end = code.place(arg).start, code.outer_span(arg.value)[1]
    if index + 1 < len(call.args):
        end = code.place(call.args[index + 1]).start
    elif index:
        start = code.outer_span(call.args[index - 1].value)[1]
    else:
        end = code.place(call).end - 1
    return [Patch(code.place(call).file.name, start, end, "")]


def indent_of(code: Code, node: Node) -> str:
    text, start = code.place(node).file.text, _line_span(code, node)[0]
    line = text[start:].partition("\n")[0]
    return line[: len(line) - len(line.lstrip())]


def one_indent(code: Code, node: Node) -> str:
    return code.place(node).file.module.default_indent


def insert_before(code: Code, node: Node, *lines: str) -> list[Patch]:
    """Add statements just before the one that holds `node`."""
    if small := _sharing_a_line(code, node):
        return surround(code, small, "; ".join([*lines, ""]), "")
    statement = code.statement(node)
    start = _line_span(code, statement, comments=True)[0]
    return [Patch(code.place(node).file.name, start, start, _indented(code, statement, lines))]


def insert_after(code: Code, node: Node, *lines: str) -> list[Patch]:
    if small := _sharing_a_line(code, node):
        return surround(code, small, "", "; ".join(["", *lines]))
    statement = code.statement(node)
    return _below(code, statement, _indented(code, statement, lines))


def delete(code: Code, nodes: Sequence[Node]) -> list[Patch]:
    """Remove whole statements, or a decorator. Comments above them stay."""
    if len(nodes) == 1 and isinstance(nodes[0], cst.BaseSmallStatement):
        return _cut(code, nodes[0])
    return _remove(code, nodes, comments=False)


def _cut(code: Code, small: Node) -> list[Patch]:
    """Remove a statement that follows a colon or has semicolons."""
    line = [code.place(one) for one in getattr(code.parent(small), "body", ())]
    if len(line) == 1:
        return replace(code, small, "pass")
    at = line.index(code.place(small))
    span = (line[0].start, line[1].start) if at == 0 else (line[at - 1].end, line[at].end)
    return [Patch(line[at].file.name, *span, "")]


def move(
    code: Code,
    statements: Sequence[Node],
    anchor: Node,
    *,
    below: bool,
    keep: Sequence[Node] = (),
    within: Sequence[Patch] = (),
) -> list[Patch]:
    """Move statements, with their comments, next to `anchor`. Those in `keep` are copied.

    The patches `within` apply to the text at its new place.
    """
    indent = indent_of(code, anchor)
    text = "".join(_reindented(code, one, indent, one not in keep, within) for one in statements)
    removal = _remove(code, [one for one in statements if one not in keep], comments=True)
    file = code.place(anchor).file
    if len(statements) > 1 and not keep and _is_paragraph(code, statements):
        first = removal[0]
        removal[0] = first._replace(start=first.start - 1)
        text = "\n" + text if below else text + "\n"
    if below:
        return [*removal, *_below(code, anchor, text)]
    start = _line_span(code, anchor, comments=True)[0]
    return [Patch(file.name, start, start, text), *removal]


def wrap(
    code: Code, statements: Sequence[Node], header: str, within: Sequence[Patch] = ()
) -> list[Patch]:
    """Put neighbouring statements under a header, such as a `with` line, and patch them."""
    indent = indent_of(code, statements[0])
    start, end = _line_span(code, statements[0])[0], _line_span(code, statements[-1])[1]
    deeper = indent + one_indent(code, statements[0])
    body = _shift(code, statements[0], start, end, indent, deeper, within)
    return [Patch(code.place(statements[0]).file.name, start, end, f"{indent}{header}\n{body}")]


def unwrap(code: Code, compound: cst.With | cst.If, suite: cst.BaseSuite) -> list[Patch]:
    """Replace a compound statement by one of its bodies."""
    file = code.place(compound).file.name
    if not isinstance(suite, cst.IndentedBlock):
        first = code.place(suite.body[0]).start
        return [Patch(file, code.place(compound).start, first, "")]
    start, end = _line_span(code, compound)
    first_statement, last_statement = suite.body[0], suite.body[-1]
    body = _line_span(code, first_statement, comments=True)[0], _line_span(code, last_statement)[1]
    old, new = indent_of(code, first_statement), indent_of(code, compound)
    return [Patch(file, start, end, _shift(code, compound, *body, old, new))]


def _sharing_a_line(code: Code, node: Node) -> Node | None:
    """The small statement around a node, if it follows a colon or has semicolons."""
    small = code.small(node)
    line = code.parent(small) if small else None
    alone = isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1
    return None if alone else small


def _line_span(code: Code, node: Node, comments: bool = False) -> tuple[int, int]:
    """Whole lines, with the last line end if the text has one."""
    place = code.place(node)
    text = place.file.text
    start = text.rfind("\n", 0, place.start) + 1
    while comments and start:
        above = text.rfind("\n", 0, start - 1) + 1
        line = text[above:start].lstrip()
        if not above or not line.startswith("#") or line.startswith("# IPython: "):
            break
        start = above
    return start, text.find("\n", place.end) + 1 or len(text)


def _indented(code: Code, statement: Node, lines: Iterable[str]) -> str:
    return "".join(f"{line and indent_of(code, statement)}{line}\n" for line in lines)


def _below(code: Code, statement: Node, text: str) -> list[Patch]:
    file, end = code.place(statement).file, _line_span(code, statement)[1]
    if not file.text[:end].endswith("\n"):
        text = "\n" + text.removesuffix("\n")
    return [Patch(file.name, end, end, text)]


def _remove(code: Code, nodes: Sequence[Node], comments: bool) -> list[Patch]:
    patches = [
        Patch(code.place(one).file.name, *_line_span(code, one, comments), "") for one in nodes
    ]
    in_block = bool(nodes) and isinstance(code.parent(nodes[0]), cst.IndentedBlock)
    if in_block and all(one in nodes for one in code.siblings(nodes[0])):
        patches[0] = patches[0]._replace(text=f"{indent_of(code, nodes[0])}pass\n")
    return patches


def _is_paragraph(code: Code, statements: Sequence[Node]) -> bool:
    """Whether a blank line sets them off, which should then move with them."""
    start = _line_span(code, statements[0], comments=True)[0]
    return code.place(statements[0]).file.text[:start].endswith("\n\n")


def _reindented(
    code: Code, statement: Node, indent: str, comments: bool, within: Sequence[Patch]
) -> str:
    start, end = _line_span(code, statement, comments)
    text = _shift(code, statement, start, end, indent_of(code, statement), indent, within)
    return text if text.endswith("\n") else text + "\n"


def _shift(
    code: Code, node: Node, start: int, end: int, old: str, new: str, within: Sequence[Patch] = ()
) -> str:
    """Return whole lines with patches applied and a new indentation, except inside a string."""
    file = code.place(node).file
    literals = code.find(file.module, cst.SimpleString, cst.FormattedString)
    changes = [one for one in within if start <= one.start < end]
    kept: list[Patch | TextRange] = [*changes, *(file.places[one] for one in literals)]
    text, offset = file.text[start:end], start
    for line in text.split("\n"):
        if (
            line.strip()
            and line.startswith(old)
            and not any(k.start < offset < k.end for k in kept)
        ):
            changes.insert(0, Patch(file.name, offset, offset + len(old), new))
        offset += len(line) + 1
    relative = (one._replace(start=one.start - start, end=one.end - start) for one in changes)
    return patched(text, relative) or text
