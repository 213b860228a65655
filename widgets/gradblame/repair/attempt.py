"""A program with one or more proposals applied, and how such attempts rank."""

from __future__ import annotations

import ast
import math
import re
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher

from gradblame.model.judgement import Judgement
from gradblame.program import Program, restore_magics
from gradblame.repair.proposal import Proposal
from gradblame.repair.source.code import Code, is_cell
from gradblame.repair.source.patches import patched

_VERDICTS = ("verified", "changed", "unchecked", "masked", "failing")


@dataclass(eq=False)
class Attempt:
    id: int
    family: str
    proposal: Proposal
    program: Program
    parent: Attempt | None
    """The attempt that this one goes on from."""
    size: int
    cost: float
    """The lower, the likelier to work, and the sooner it is tried."""
    judgement: Judgement | None = None

    @property
    def steps(self) -> list[Attempt]:
        return [*(self.parent.steps if self.parent else ()), self]

    @property
    def verdict(self) -> str:
        return self.judgement.verdict if self.judgement else "unchecked"

    @property
    def title(self) -> str:
        first, *rest = (step.proposal.title for step in self.steps)
        return "; then ".join([first, *(one[0].lower() + one[1:] for one in rest)])

    @property
    def objection(self) -> str:
        reasons = [step.proposal.objection for step in self.steps]
        if self.verdict == "changed":
            reasons += [step.proposal.if_changed for step in self.steps if not step.kept_gradients]
        return next(filter(None, reasons), "")

    @property
    def recommended(self) -> bool:
        return self.verdict in ("verified", "changed") and not self.objection

    @property
    def kept_gradients(self) -> bool:
        """True of a step that matched the reference, even if another fault still stood."""
        comparisons = self.judgement.comparisons if self.judgement else ()
        matches = bool(comparisons) and all(one.outcome == "same" for one in comparisons)
        return matches and self.verdict != "changed"

    def rank(self) -> tuple[float, ...]:
        if not self.recommended:
            wrong = bool(self.objection) or self.verdict != "unchecked"
            return (2, wrong, _VERDICTS.index(self.verdict), self.cost, self.id)
        if self.verdict == "verified":
            return (0, self.size, self.cost, self.id)
        # No trial can choose between two changes, so the usual fix of the fault goes first.
        doubt = max(step.proposal.doubt for step in self.steps)
        return (1, doubt, -self._first_gradients_kept(), self.size, self.cost, self.id)

    def _first_gradients_kept(self) -> int:
        """A right change starts at the fault, and leaves the updates before it alone."""
        comparisons = self.judgement.comparisons if self.judgement else ()
        return sum(
            math.isclose(one.reference_norms[0], one.edit_norms[0], rel_tol=1e-5)
            for one in comparisons
            if one.quantity == "gradient" and one.reference_norms and one.edit_norms
        )


def edited(program: Program, code: Code, proposal: Proposal) -> Program | None:
    """None where the patches change nothing, collide or leave no valid Python."""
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


def size_of(before: Program, after: Program) -> int:
    """The lines touched, plus the words added or removed. Moving a line adds no word."""
    size = 0
    for file in edited_files(before, after):
        old, new = before.text_of(file) or "", after.text_of(file) or ""
        old_lines, new_lines = (list(filter(str.strip, text.split("\n"))) for text in (old, new))
        blocks = SequenceMatcher(None, old_lines, new_lines, autojunk=False).get_matching_blocks()
        size += max(len(old_lines), len(new_lines)) - sum(block.size for block in blocks)
        words = Counter(re.findall(r"\w+", old))
        words.subtract(re.findall(r"\w+", new))
        size += sum(map(abs, words.values()))
    return size
