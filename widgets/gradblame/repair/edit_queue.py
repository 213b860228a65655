"""Keeps a search's attempts, and chooses the next one to try and those to list."""

from __future__ import annotations

import itertools
import re

import libcst as cst
from msgspec import structs

from gradblame.kinds import spec_of
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.site import Site
from gradblame.model.variables import VariableTypes
from gradblame.repair.attempt import (
    TIDY,
    EditAttempt,
    edited,
    edited_files,
    ignores_an_argument,
    size_of,
)
from gradblame.repair.cst import patches
from gradblame.repair.cst.code import Code
from gradblame.repair.cst.nodes import called, dotted, keyword
from gradblame.repair.families import proposals
from gradblame.repair.fault import Fault
from gradblame.repair.joint_edit import joint_edit
from gradblame.repair.order import size, sort_key
from gradblame.repair.parts import Part, parts_after
from gradblame.repair.proposal import UNLIKELY, USUAL, Proposal
from gradblame.repair.unrun_lines import on_run_lines
from gradblame.source import Program, diff
from gradblame.trial import LinesRun

_ids = itertools.count()

MAX_STEPS = 8
_MOST_TRIALS = {"": 60, "changed": 40, "verified": 20}
"""By the verdict of the best fix so far."""
_ADDED_WORDS = {
    "clone",
    "copy",
    "detach",
    "data",
    "retain_graph",
    "create_graph",
    "True",
    "inplace",
}


class EditQueue:
    """The attempts for one fault, and for the faults that they uncover."""

    def __init__(
        self,
        program: Program,
        diagnosis: Diagnosis,
        types: VariableTypes,
        ran: LinesRun | None = None,
    ) -> None:
        self.program, self.diagnosis, self._types, self._ran = program, diagnosis, types, ran
        self.attempts: list[EditAttempt] = []
        self._needed_parts = 1
        """A fix with no more parts is not shrunk. A joint edit has one for each finding."""
        self._is_for_warning = diagnosis.findings[0] in diagnosis.warnings
        for index in range(len(diagnosis.findings)):  # the first for which there is an edit
            self.diagnosis = structs.replace(diagnosis, findings=diagnosis.findings[index:])
            self._extend(None, self.diagnosis)
            if self.attempts:
                break
        else:
            self.diagnosis = diagnosis

    @property
    def tried(self) -> list[EditAttempt]:
        return [one for one in self.attempts if one.judgement]

    @property
    def best(self) -> EditAttempt | None:
        return min((one for one in self.listed() if one.recommended), key=sort_key, default=None)

    def pending(self) -> list[EditAttempt]:
        """Return what is still worth a trial, likeliest first. Known wrong edits come last."""
        best, tried = self.best, self.tried
        room = max(_MOST_TRIALS[best.verdict if best else ""] - len(tried), 0)
        untried = sorted((one for one in self.attempts if not one.judgement), key=sort_key)
        replaced = {one.parent for one in tried if one.family == TIDY and one.holds_up}
        tidying = [
            one
            for one in untried
            if one.parent and one.parent.recommended and one.parent not in replaced
        ]
        wrong = [one for one in untried if one.is_known_wrong]
        families = {one.family for one in tried if one.recommended}
        hopeful = [
            one
            for one in untried
            if one not in wrong and one.family != TIDY and _is_worth_it(one, best, families)
        ]
        return [*tidying, *hopeful[:room], *wrong]

    def essential(self) -> list[EditAttempt]:
        """Return the pending attempts that a slow program is worth: those that could be best."""
        best, pending = self.best, self.pending()
        hopeful = [one for one in pending if not one.drawback and one.family != TIDY]
        if best is None:
            return hopeful
        smaller = [
            one for one in pending if one.parent is best and len(one.parts) < len(best.parts)
        ]
        if best.verdict == "verified":
            return smaller
        # An edit that is meant to keep the computation may yet be verified.
        return [one for one in hopeful if one.doubt - one.proposal.keeps < best.doubt] + smaller

    def begin_with_joint_edit(self) -> None:
        """Put first an edit that mends all findings of one kind, each in the likeliest way."""
        likeliest, (first, *rest) = next(iter(self.essential()), None), self.diagnosis.findings
        alike = [one for one in rest if one.kind == first.kind][: MAX_STEPS - 1]
        if likeliest is None or not alike:
            return
        faults = [
            Fault(self.program, structs.replace(self.diagnosis, findings=(one,)), self._types)
            for one in (first, *alike)
        ]
        joint, self._needed_parts = joint_edit(likeliest.proposal, faults[1:]), len(faults)
        self._add(likeliest.family, joint, faults[0].code, None, (likeliest.doubt, -1))

    def learn_from(self, attempt: EditAttempt) -> None:
        """After a trial, go on to the fault that it uncovered, or tidy up after a fix."""
        after = attempt.judgement.diagnosis if attempt.judgement else None
        if after and attempt.judgement and not after.findings and self._is_for_warning:
            kinds = [one.kind for one in after.warnings]
            before = [one.kind for one in self.diagnosis.warnings]
            kind = self.diagnosis.findings[0].kind
            if kinds.count(kind) >= before.count(kind):
                attempt.later_fault = f"The warning `{kind}` remains."
        if attempt.holds_up if attempt.family == TIDY else attempt.recommended:
            self._tidy(attempt)
        elif after and self._got_further(attempt) and len(attempt.steps) < MAX_STEPS:
            self._extend(attempt, after)

    def listed(self) -> list[EditAttempt]:
        """Return the tried edits. The steps that lead to a fix count as a part of that fix."""
        fitting = [
            one for one in self.tried if not (one.is_ill_typed or (one.drawback and one.passes))
        ]
        whole = [one for one in fitting if one.family != TIDY or one.holds_up]
        on_the_way = {step for one in whole if one.recommended for step in one.steps[:-1]}
        distinct: dict[str, EditAttempt] = {}
        for one in sorted(whole, key=sort_key):
            if one not in on_the_way:
                distinct.setdefault(one.changes, one)
        return [one for one in whole if one in distinct.values()]

    def _tidy(self, fix: EditAttempt) -> None:
        """Try a fix without each part that is not yet known to be needed. See NOTE [Shrinking]."""
        files = [*_own_files(self.diagnosis), *edited_files(self.program, fix.program)]
        code = Code(fix.program, files, self._types)
        blamed = spec_of(self.diagnosis.findings[0].kind).repairing.blamed
        if fix is self.best and blamed in ("overwrite", "accumulation"):
            self._add(TIDY, _without_retain_graph(code), code, fix, fix.unlikelihood)
        tidied = [one for one in self.tried if one.family == TIDY and one.parent in fix.steps]
        parts = [one for one in fix.parts if one.family != TIDY]
        for part in parts if len(parts) > self._needed_parts else ():
            if all(part in one.parts for one in tidied):
                undo = Proposal("", part.undo, fix.doubt)
                self._add(TIDY, undo, code, fix, fix.unlikelihood, without=part)

    def _got_further(self, attempt: EditAttempt) -> bool:
        if attempt.proposal.drawback or attempt.family == TIDY:
            return False
        runs = [step.judgement.diagnosis for step in attempt.steps if step.judgement]
        if runs[-1] is None or not runs[-1].findings:
            return False
        now = runs[-1].findings[0]
        if now.has_cause("detach", "no_grad") and _wrote(attempt, runs[-1], now.blame):
            return False  # the edit itself cut the graph
        return all(
            _signature(before) != _signature(runs[-1])
            or len(now.edges) < len(before.findings[0].edges)
            for before in (self.diagnosis, *runs[:-1])
            if before and before.findings
        )

    def _extend(self, parent: EditAttempt | None, diagnosis: Diagnosis) -> None:
        fault = Fault(parent.program if parent else self.program, diagnosis, self._types)
        doubt, earlier = parent.unlikelihood if parent else (0, 0)
        # A kind of fault that the unedited program lacks may be the earlier step's doing.
        doubt += all(one.kind != fault.finding.kind for one in self.diagnosis.findings)
        for family, one in sorted(proposals(fault), key=lambda pair: pair[1].doubt):
            if not (parent and one.drawback):
                earlier += self._add(family, one, fault.code, parent, (doubt + one.doubt, earlier))

    def _add(
        self,
        family: str,
        proposal: Proposal,
        code: Code,
        parent: EditAttempt | None,
        odds: tuple[int, int],
        without: Part | None = None,
    ) -> bool:
        if self._ran is not None and without is None:
            proposal = on_run_lines(proposal, code, self.program, self._ran)
        program = edited(parent.program if parent else self.program, code, proposal)
        if program is None or ignores_an_argument(self.program, program):
            return False
        text, lines = diff(self.program, program), size_of(self.program, program)
        twin = next((one for one in self.attempts if one.changes == text), None)
        if not text or (twin and family != TIDY):
            return False
        if without and parent is not self.best and not (twin and twin.judgement):
            return False  # only the best fix is worth further trials
        if parent and family == TIDY:
            lines = min(lines, parent.size)
        earlier = [one for one in (parent.parts if parent else ()) if one != without]
        parts = parts_after(earlier, family, proposal, code)
        new = EditAttempt(next(_ids), family, proposal, program, parent, parts, text, lines, odds)
        self.attempts.append(new)
        if twin and twin.judgement:
            new.judgement = twin.judgement
            self.learn_from(new)
        return True


def _without_retain_graph(code: Code) -> Proposal:
    """Remove `retain_graph=True` from a fixed program, where it only hid the fault."""
    changes = [
        patch
        for call in code.everywhere(cst.Call)
        if called(call) == "backward" and (flag := keyword(call, "retain_graph"))
        if dotted(flag.value) == "True"
        for patch in patches.drop_argument(code, call, flag)
    ]
    return Proposal("Remove `retain_graph`, which is no longer needed", changes)


def _is_worth_it(attempt: EditAttempt, best: EditAttempt | None, families: set[str]) -> bool:
    """Whether to try an attempt. Beside a verified fix: a smaller edit, or a family's usual one."""
    if best is None:
        return True
    if best.verdict != "verified":
        return attempt.may_be_verified or attempt.unlikelihood[0] <= best.unlikelihood[0] + UNLIKELY
    is_notable = attempt.proposal.doubt <= USUAL or bool(attempt.proposal.difference)
    is_new = attempt.parent is None and attempt.family not in families
    return (is_new and is_notable) or size(attempt) < size(best)


def _wrote(attempt: EditAttempt, after: Diagnosis, site: Site | None) -> bool:
    """Whether a site's line is one that the attempt's last step wrote."""
    if site is None or not attempt.proposal.patches:
        return False
    added = "".join(patch.text for patch in attempt.proposal.patches)
    line = after.line_at(site) or ""
    return any(word in added and word in line for word in (".detach()", "no_grad"))


def _own_files(diagnosis: Diagnosis) -> list[str]:
    return [source.file for source in diagnosis.sources]


def _signature(diagnosis: Diagnosis) -> tuple[object, ...]:
    """What stays the same about a fault when an edit moves its lines or misses it."""

    def words(site: Site | None) -> tuple[object, ...]:
        line = ((diagnosis.line_at(site) if site else "") or "").partition(".backward(")[0]
        found = {word.rstrip("_") for word in re.findall(r"\w+", line)} - _ADDED_WORDS
        return (found, site.inside, [words(one) for one in site.callers]) if site else ()

    finding = diagnosis.findings[0]
    return finding.kind, finding.cause, words(finding.blame), words(finding.saved), finding.tensors
