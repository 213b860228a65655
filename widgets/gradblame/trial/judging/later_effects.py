"""Finds what in an edit could act after a comparison has ended. This only weakens a verdict.

A statement is harmless if it is the same as before apart from its spelling, if it prints, or if the
comparison has measured its effect. Any other may act later, and so may each number or condition
that the edit adds or removes. So may arithmetic that changes outside the fault, since a term may
have had the weight zero so far.
"""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gradblame.trial.judging.edited_lines import EditedLines, Parsed
from gradblame.trial.line_sets import LineLog, Statement

_AUTOGRAD_OPTIONS = ("inplace", "retain_graph")
"""Keywords of PyTorch that change no value."""
_STABLE_FORMS = {
    *("log_softmax", "logsigmoid", "logsumexp", "logaddexp", "softplus", "softmax", "sigmoid"),
    *("vector_norm", "xlogy", "cross_entropy", "binary_cross_entropy_with_logits"),
}
"""Functions that compute a formula of several ops without an infinity on the way."""
_CONDITIONS = (ast.Compare, ast.BoolOp, ast.IfExp, ast.comprehension)
_STEERING = (ast.If, ast.While, ast.For, ast.Try, ast.Match, ast.Break, ast.Continue, ast.Raise)


@dataclass(eq=False)
class _Change:
    """An edited statement in a plain spelling, with the log of the run that has it."""

    parsed: Parsed
    plain: ast.AST
    log: LineLog
    is_old: bool

    @property
    def key(self) -> str:
        return ast.dump(self.plain)


def acting_later(lines: EditedLines, before: LineLog, after: LineLog) -> Statement | None:
    """Return a statement that could act later. The edited program's come first."""
    renamed = _renamed(lines)
    changes = [
        *_changes(lines.added, after, renamed, is_old=False),
        *_changes(lines.removed, before, {}, is_old=True),
    ]
    changes = _without_pairs(changes, lambda one: (one.key, one.parsed.hunk))  # only spelt anew
    rewritten = _without_pairs(changes, lambda one: one.key)  # the others have moved
    balance: Counter[str] = Counter()
    for one in rewritten:
        parts = _steering_parts(one) + _arithmetic(one)
        balance.update({part: -n if one.is_old else n for part, n in parts.items()})
    elsewhere = {one.hunk for one in lines.removed}
    elsewhere -= {one.hunk for one in lines.removed if one.statement.at_fault}
    for one in changes:
        is_fix = one.parsed.statement.at_fault and one.parsed.hunk not in elsewhere
        parts = _steering_parts(one) + (Counter() if is_fix else _arithmetic(one))
        steers = one in rewritten and any(balance[part] for part in parts)
        if steers or not _is_measured(one, one in rewritten, lines, after):
            return one.parsed.statement
    return None


def changes_a_formula(lines: EditedLines) -> bool:
    """Whether the edit adds or drops an operator or a fraction, or drops another number."""
    (old_operators, old), (new_operators, new) = _terms(lines.removed), _terms(lines.added)
    is_new = any(isinstance(number, float) for number in new - old)
    return old_operators != new_operators or bool(old - new) or is_new


def adds_arithmetic(lines: EditedLines, anywhere: bool = False) -> bool:
    """Whether the edit adds an operator or a fraction, outside the fault's lines or `anywhere`."""
    at_fault = {one.hunk for one in (*lines.added, *lines.removed) if one.statement.at_fault}
    added = (one for one in lines.added if anywhere or one.hunk not in at_fault)
    (old_operators, old), (new_operators, new) = _terms(lines.removed), _terms(added)
    is_new = any(isinstance(number, float) for number in new - old)
    return bool(new_operators - old_operators) or is_new


def drops_a_function(lines: EditedLines) -> bool:
    """Whether the edit no longer calls some function, and has no stable form in its place."""
    old, new = (
        {
            getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            for one in statements
            for node in ast.walk(one.header)
            if isinstance(node, ast.Call)
        }
        for statements in (lines.removed, lines.added)
    )
    return bool(old - new - {"float"}) and (new - old).isdisjoint(_STABLE_FORMS)


def _terms(statements: Iterable[Parsed]) -> tuple[Counter[type], set[float]]:
    """Count the operators, and collect the numbers. A fix may need a 0 or a 1 of its own."""
    operators, numbers = Counter[type](), set[float]()
    for node in (node for one in statements for node in ast.walk(one.header)):
        match node:
            case ast.UnaryOp(operand=ast.Constant()):
                pass
            case ast.BinOp(op=op) | ast.AugAssign(op=op) | ast.UnaryOp(op=ast.USub() as op):
                operators[type(op)] += 1
            case ast.Constant(value=int() | float() as number) if number not in (0, 1):
                numbers.add(number)
    return operators, numbers


def reader_of_lost_name(lines: EditedLines, after: LineLog) -> Statement | None:
    """Return a statement that has not run, and reads a name to which the edit no longer assigns."""
    unset = _names(lines.removed, ast.Store) - _names(lines.added, ast.Store)
    readers = (one for one in lines.kept if unset and unset & _names([one], ast.Load))
    return next((one.statement for one in readers if not after.runs_of(one.statement)), None)


def _changes(
    statements: Iterable[Parsed], log: LineLog, renamed: dict[str, str], is_old: bool
) -> Iterator[_Change]:
    for one in statements:
        is_unused = one.statement.imported and one.statement.code_file not in log.files
        plain = _Plain(renamed).visit(copy.deepcopy(one.header))
        if not (is_unused or _does_nothing(plain)):
            yield _Change(one, plain, log, is_old)


def _without_pairs(changes: list[_Change], key: Callable[[_Change], object]) -> list[_Change]:
    """Leave out each old statement that has a new one with the same key, and that new one."""
    left: list[_Change] = []
    for one in changes:
        twin = next((x for x in left if x.is_old != one.is_old and key(x) == key(one)), None)
        left.remove(twin) if twin else left.append(one)
    return left


def _steering_parts(change: _Change) -> Counter[str]:
    """Count the constants and conditions. A fix may need another index or dimension."""
    is_fix, parts = change.parsed.statement.at_fault, Counter[str]()
    for node in ast.walk(change.plain):
        if isinstance(node, ast.Constant):
            parts[repr(node.value)] += not (is_fix and node.value in (0, 1, None, ...))
        elif isinstance(node, _CONDITIONS + _STEERING) or _is_call_of(node, "min", "max"):
            parts[ast.dump(node)] += 1
    return +parts


def _arithmetic(change: _Change) -> Counter[str]:
    """Count the expressions with an operator. A `detach()` in one is a usual fix."""
    nodes = (node for node in ast.walk(change.plain) if isinstance(node, ast.BinOp | ast.UnaryOp))
    return Counter(ast.unparse(node).replace(".detach()", "") for node in nodes)


def _is_measured(change: _Change, is_rewritten: bool, lines: EditedLines, after: LineLog) -> bool:
    """Whether all that the statement does has gone into the steps that were compared."""
    statement, node = change.parsed.statement, change.plain
    runs = change.log.runs_of(statement)
    if statement.at_fault or any(run.trains for run in runs):
        return True
    if not runs:
        return False
    if not is_rewritten and isinstance(node, (*_STEERING, ast.With)):
        return True  # the statements inside it answer for themselves
    is_assignment = isinstance(node, ast.Assign) and not any(
        isinstance(part, ast.Attribute | ast.Subscript)
        for target in node.targets
        for part in ast.walk(target)
    )
    repeats = any(run.after_fault is not None for run in runs)
    if not ((is_assignment or isinstance(node, ast.Return)) and (repeats or not is_rewritten)):
        return False
    assigned = _names([change.parsed], ast.Store)
    readers = (one for one in (*lines.kept, *lines.added) if assigned & _names([one], ast.Load))
    return all(
        _does_nothing(one.header) or (after.runs_of(one.statement) and not _has_condition(one))
        for one in readers
    )


def _has_condition(statement: Parsed) -> bool:
    return any(isinstance(node, _CONDITIONS + _STEERING) for node in ast.walk(statement.header))


def _renamed(lines: EditedLines) -> dict[str, str]:
    """Map the names that only the edit assigns to those that only the unedited program assigns."""

    def own(ours: tuple[Parsed, ...], theirs: tuple[Parsed, ...]) -> list[str]:
        others = (*theirs, *lines.kept)
        known = _names(others, ast.Store) | _names(others, ast.Load)
        names = (name for one in ours for name in sorted(_names([one], ast.Store) - known))
        return list(dict.fromkeys(names))

    old, new = own(lines.removed, lines.added), own(lines.added, lines.removed)
    return dict(zip(new, old, strict=True)) if len(old) == len(new) else {}


def _names(statements: Iterable[Parsed], context: type[ast.expr_context]) -> set[str]:
    """Return the variables and attributes that the statements assign (`Store`) or read (`Load`)."""
    names = set()
    for node in (node for one in statements for node in ast.walk(one.header)):
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, context):
            names.add(node.id if isinstance(node, ast.Name) else f".{node.attr}")
        elif context is ast.Store and isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias):
            name = getattr(node, "asname", None) or node.name.partition(".")[0]
            names |= {name, f".{name}"}
    return names


def _is_call_of(node: ast.AST, *builtins: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") in builtins


def _does_nothing(node: ast.AST) -> bool:
    """Whether it prints, or assigns a name to itself."""
    match node:
        case ast.Assign(targets=[target], value=value):
            return ast.unparse(target) == ast.unparse(value)
    return isinstance(node, ast.Expr) and _is_call_of(node.value, "print")


class _Plain(ast.NodeTransformer):
    """Takes out the old names' new spellings, copies, and options that change no value."""

    def __init__(self, renamed: dict[str, str]) -> None:
        self._renamed = renamed

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self._renamed.get(node.id, node.id), node.ctx)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        name = self._renamed.get(f".{node.attr}", f".{node.attr}")[1:]
        return ast.Attribute(self.visit(node.value), name, node.ctx)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target, value = self.visit(node.target), self.visit(node.value)
        read = ast.parse(ast.unparse(target), mode="eval").body
        return ast.Assign([target], ast.BinOp(read, node.op, value), lineno=0)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        return ast.Assign([*map(self.visit, node.targets)], self.visit(node.value), lineno=0)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        node.keywords = [one for one in node.keywords if one.arg not in _AUTOGRAD_OPTIONS]
        self.generic_visit(node)
        is_copy = isinstance(node.func, ast.Attribute) and node.func.attr == "clone"
        return node.func.value if is_copy and not node.args else node  # type: ignore[attr-defined]
