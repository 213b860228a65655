"""A program with one or more proposals applied, and what its trial showed."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import dataclass

from gradblame.model.judgement import Judgement
from gradblame.repair.cst.code import Code
from gradblame.repair.cst.patches import patched
from gradblame.repair.parts import Part
from gradblame.repair.proposal import Proposal
from gradblame.source import Program, python_of, restore_magics
from gradblame.source.cell_names import is_cell
from gradblame.source.diffs import line_changes
from gradblame.source.syntax import Function, Syntax

TIDY = "tidy"
"""The family of a step that takes something out of a fix: a part, or `retain_graph=True`."""
_TYPE_ERRORS = ("AttributeError", "TypeError", "NameError", "UnboundLocalError")
_NOT_EXPECTED = (
    "Its change is not known to be the one that a right fix makes. Take it only if you mean that "
    "change."
)


@dataclass(eq=False)
class EditAttempt:
    """The program with one proposal applied, on top of those of its parents."""

    id: int
    family: str
    proposal: Proposal
    program: Program
    parent: EditAttempt | None
    """The attempt that this one goes on from."""
    parts: list[Part]
    changes: str
    """Its diff. Two ways can end in the same code."""
    size: int
    unlikelihood: tuple[int, int]
    """Over its steps: the sum of the doubts, and of the proposals that came before each."""
    judgement: Judgement | None = None
    later_fault: str = ""
    """Says what remains although its trial passed: a much later fault, or the warning."""

    @property
    def steps(self) -> list[EditAttempt]:
        return [*(self.parent.steps if self.parent else ()), self]

    @property
    def doubt(self) -> int:
        return max(step.proposal.doubt for step in self.steps)

    @property
    def verdict(self) -> str:
        return self.judgement.verdict if self.judgement else "unchecked"

    @property
    def standing(self) -> str:
        if self.judgement is None:
            return "untried"
        return "expected" if self.judgement.is_expected else self.verdict

    @property
    def drawback(self) -> str:
        return next(filter(None, (one.proposal.drawback for one in self.steps)), "")

    @property
    def is_known_wrong(self) -> bool:
        return bool(self.later_fault or self.drawback)

    @property
    def objection(self) -> str:
        """Why it is not recommended, where its verdict alone does not say."""
        return self.later_fault or self.drawback or _NOT_EXPECTED * (self.standing == "changed")

    @property
    def may_be_verified(self) -> bool:
        return all(step.proposal.keeps for step in self.steps)

    @property
    def is_ill_typed(self) -> bool:
        """Whether it does not even fit the program's values, and so has nothing to teach."""
        failure = self.judgement.failure if self.judgement else None
        return bool(failure and failure.exception in _TYPE_ERRORS and not failure.in_unedited)

    @property
    def passes(self) -> bool:
        return self.standing in ("verified", "expected")

    @property
    def recommended(self) -> bool:
        return self.passes and not self.is_known_wrong

    @property
    def holds_up(self) -> bool:
        """Whether it does as well as the fix that it tidies. See NOTE [Shrinking]."""
        before, now = self.parent and self.parent.judgement, self.judgement
        if not (before and now and self.recommended) or _warnings(now) > _warnings(before):
            return False
        return now.verdict == "verified" or _trains_alike(before, now)

    @property
    def kept_gradients(self) -> bool:
        """Whether this step matched the reference, even if another fault still stood."""
        comparisons = self.judgement.comparisons if self.judgement else ()
        matches = bool(comparisons) and all(one.outcome == "same" for one in comparisons)
        return matches and self.verdict != "changed"

    @property
    def first_gradients_kept(self) -> int:
        """Count the networks whose first gradient is as before."""
        return sum(
            math.isclose(one.reference_norms[0], one.edit_norms[0], rel_tol=1e-5)
            for one in (self.judgement.comparisons if self.judgement else ())
            if one.quantity == "gradient" and one.reference_norms and one.edit_norms
        )


def _warnings(judgement: Judgement) -> int:
    return len(judgement.diagnosis.warnings) if judgement.diagnosis else 0


def _trains_alike(first: Judgement, second: Judgement) -> bool:
    ours, theirs = (
        {(one.network, one.quantity): one.edit_norms for one in judgement.comparisons}
        for judgement in (first, second)
    )
    return (first.differences, ours.keys()) == (second.differences, theirs.keys()) and all(
        math.isclose(one, other, rel_tol=1e-6)
        for key in ours
        for one, other in zip(ours[key], theirs[key], strict=False)
    )


def edited(program: Program, code: Code, proposal: Proposal) -> Program | None:
    """Apply a proposal. Return None if it changes nothing, overlaps or is not valid Python."""
    result = program
    for name in dict.fromkeys(patch.file for patch in proposal.patches):
        before = code.files[name].text
        text = patched(before, (patch for patch in proposal.patches if patch.file == name))
        if text is None or text == before:
            return None
        try:
            ast.parse(text)
        except SyntaxError:
            return None
        result = result.with_text(name, restore_magics(text) if is_cell(name) else text)
    return None if result is program else result


def edited_files(before: Program, after: Program) -> list[str]:
    sources = (*after.cells, *after.edits)
    return [one.file for one in sources if before.text_of(one.file) != one.text]


def ignores_an_argument(before: Program, after: Program) -> bool:
    """Whether an edit leaves a function's parameter unread. Other callers may depend on it."""
    return any(
        _unread_parameters(after, file) - _unread_parameters(before, file)
        for file in edited_files(before, after)
    )


def _unread_parameters(program: Program, file: str) -> set[tuple[str, str]]:
    text = program.text_of(file) or ""
    unread = set()
    for function in ast.walk(Syntax(python_of(text) if is_cell(file) else text).tree):
        if isinstance(function, Function):
            names = {one.id for one in ast.walk(function) if isinstance(one, ast.Name)}
            parameters = {one.arg for one in ast.walk(function.args) if isinstance(one, ast.arg)}
            unread |= {(function.name, name) for name in parameters - names}
    return unread


def size_of(before: Program, after: Program) -> int:
    """Count the lines touched, and the words that are new to them. A moved line counts twice."""
    size = 0
    for file in edited_files(before, after):
        old, new = (_lines(program, file) for program in (before, after))
        removed, added = [], []
        for tag, i, j, k, m in line_changes(old, new):
            if tag != "equal":
                size += max(j - i, m - k)
                removed += old[i:j]
                added += new[k:m]
        size += len(_words(added) - _words(removed))
    return size


def _lines(program: Program, file: str) -> list[str]:
    return [line for line in (program.text_of(file) or "").split("\n") if line.strip()]


def _words(lines: list[str]) -> set[str]:
    return {word.rstrip("_") for line in lines for word in re.findall(r"\w+", line)}
