"""Checks an answer by what it computes: in a trial, it must equal one of the solutions.

It is not compared with the starter. A right fix may differ from the starter, as truncating a graph
does, and a wrong one may match it, as `retain_graph=True` on a stale value does.
"""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct, structs

from gradblame.cancelling import CancelToken
from gradblame.course.catalog import Exercise
from gradblame.course.expected import comparisons, first_numbers, without_estimates
from gradblame.course.reasons import Reason, why_not, why_passed
from gradblame.course.sheet_record import RecordedRun, RecordedSolution, SheetRecord, read_record
from gradblame.course.typed_gradients import record_of, seems_typed, why_typed
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.errors import GradblameError
from gradblame.model.judgement import Comparison, Judgement
from gradblame.model.site import Source
from gradblame.source import Program, cells_program
from gradblame.source.cell_names import cell_name
from gradblame.trial import Judge, Limits, Outcome

Status = Literal["passed", "failed", "undecided"]
"""`undecided`: only a solution can tell, and this copy of the exercise has no usable record."""
_Attempt = tuple[Judgement, RecordedSolution | None]
"""How an answer compares with one solution, and that solution if they match."""

LIMITS = Limits(time=20)
FIRST_CELL = cell_name(1)
_IGNORE = re.compile(r"(?<=gradblame)(\s*):(?=\s*ignore)", re.IGNORECASE)
_LIKE_STARTER = "No fault is left, and the program computes what the starter's forward pass meant."
_UNLIKE_STARTER = "No fault is left, but the gradients are not the starter's, which may be right."
_OTHER_MACHINE = (
    "No fault is left, but the gradients cannot be compared here: this computer gets other numbers "
    "from the starter than your instructor's did. It may have another release of PyTorch."
)
_SEEMS_TYPED = (
    "No fault is left, but the gradients stay the same when the values in the tensors change. "
    "Compute them from the tensors. Numbers that are typed in do not count."
)
_INSTRUCTOR_DECIDES = "Your instructor has the solution, and decides the mark."


class CheckResult(Struct, frozen=True):
    """Whether one answer passes, and why."""

    status: Status
    reason: str
    """It does not name the guilty line, since finding that line may be the task."""
    error: str = ""
    diagnosis: Diagnosis | None = None
    ended: bool = True
    """False if the trial had to stop the program, or its process died."""
    mistake: str = ""
    """The reason's main sentence, if the answer failed."""


class Checker:
    """Checks answers, from any thread. Each solution is run once for all of them."""

    def __init__(self, limits: Limits = LIMITS) -> None:
        self._limits = limits
        self._judges: dict[str, Judge] = {}
        self._lock = threading.Lock()
        self._cancel = CancelToken()

    def check(self, exercise: Exercise, answer: str, cell: str = FIRST_CELL) -> CheckResult:
        """Check an answer, which sites call `cell`. Raises only if the exercise is broken."""
        own = Judge(_program(answer, cell), self._limits)
        if exercise.solutions:
            return self._best(self._against_solutions(exercise, own), exercise, answer, own)
        if exercise.expected:
            return self._against_record(exercise, answer, own)
        return self._against_starter(exercise, answer, own)

    def learners_copy(self, exercise: Exercise) -> Exercise:
        """Return the exercise with a record of what its solutions compute, and no solution."""
        solutions = tuple(record_of(self._solution(exercise, each)) for each in exercise.solved())
        starter = first_numbers(self._judge(exercise.starter).sampled().trace)
        return exercise.without_answers(SheetRecord(solutions, starter).encode())

    def cancel(self) -> None:
        """Stop the checks that are running, and all later ones."""
        self._cancel.set()

    def _against_solutions(self, exercise: Exercise, own: Judge) -> Iterator[_Attempt]:
        for text in exercise.solved():
            judge = self._solution(exercise, text)
            judgement = judge.judge(own.before, self._cancel)
            if judgement.verdict == "unchecked" and not judgement.failure:
                # The judge cuts a long answer short. Run it whole, as a learner's copy does.
                whole = _judgement(own.sampled(self._cancel), record_of(judge).as_written)
                judgement = whole if _matches(whole) else judgement
            yield judgement, record_of(judge) if _matches(judgement) else None

    def _against_record(self, exercise: Exercise, answer: str, own: Judge) -> CheckResult:
        record, run = read_record(exercise.expected, exercise.id), own.sampled(self._cancel)
        judged = [(_judgement(run, each.as_written), each) for each in record.solutions]
        attempts = [
            (judgement, each if _matches(judgement) else None) for judgement, each in judged
        ]
        if not (run.failure or run.findings or any(solution for _, solution in attempts)):
            here = first_numbers(self._judge(exercise.starter).sampled(self._cancel).trace)
            if not _are_close(here, record.starter):
                return _undecided(_OTHER_MACHINE)
        return self._best(attempts, exercise, answer, own)

    def _against_starter(self, exercise: Exercise, answer: str, own: Judge) -> CheckResult:
        """Decide what can be decided in the earliest private notebooks, which have no record."""
        judgement = self._judge(exercise.starter).judge(own.before, self._cancel)
        if judgement.verdict == "verified":
            return self._unless_typed(exercise, own, f"{_LIKE_STARTER} {_INSTRUCTOR_DECIDES}")
        if judgement.verdict == "changed":
            return _undecided(_UNLIKE_STARTER)
        return _failed(judgement, answer)

    def _best(
        self, attempts: Iterable[_Attempt], exercise: Exercise, answer: str, own: Judge
    ) -> CheckResult:
        """Pass an answer that matches any solution. Otherwise say how it differs from the first."""
        passed, failures = why_passed(answer, exercise.starter), list[CheckResult]()
        for judgement, solution in attempts:
            if solution is None:
                failures.append(_failed(judgement, answer))
                run = judgement.diagnosis
                if judgement.failure or run is None or run.findings:
                    break  # no other solution can match
            elif solution.varied is None:
                return self._unless_typed(exercise, own, passed)
            elif reason := why_typed(own, solution, judgement.comparisons, self._cancel):
                failures.insert(0, _failed(judgement, answer, reason))
            else:
                return CheckResult("passed", passed)
        return failures[0]

    def _unless_typed(self, exercise: Exercise, own: Judge, passed: str) -> CheckResult:
        if seems_typed(own, self._judge(exercise.starter), self._cancel):
            return _undecided(_SEEMS_TYPED)
        return CheckResult("passed", passed)

    def _judge(self, text: str) -> Judge:
        with self._lock:
            if text not in self._judges:
                self._judges[text] = Judge(_program(text, FIRST_CELL), self._limits)
            return self._judges[text]

    def _solution(self, exercise: Exercise, solution: str) -> Judge:
        """Return a solution's judge. A faulty solution raises, or every learner would fail."""
        judge = self._judge(solution)
        run = judge.control(self._cancel)
        faults = [f"{each.kind}: {each.title}" for each in run.findings]
        if problem := run.problem or "; ".join(faults) or run.error:
            raise GradblameError(f"A solution of {exercise.id} does not run cleanly: {problem}")
        return judge


def _program(text: str, cell: str) -> Program:
    """Return the answer as a cell, with an empty line for `%%exercise` and no `ignore` comment."""
    program = cells_program([Source(cell, "\n" + _IGNORE.sub(r"\1 ", text))])
    return structs.replace(program, is_exercise=True)


def _judgement(answer: Outcome, solution: RecordedRun) -> Judgement:
    facts = Judgement(
        "failing", "", error=answer.error, diagnosis=answer.diagnosis, failure=answer.failure
    )
    if answer.failure or answer.findings:
        return facts
    found = without_estimates(comparisons(solution, answer.trace), solution)
    same = all(each.outcome == "same" for each in found)
    matches = same and any(each.quantity == "gradient" for each in found)
    return structs.replace(facts, verdict="verified" if matches else "changed", comparisons=found)


def _are_close(here: Sequence[float], there: Sequence[float]) -> bool:
    return len(here) == len(there) and np.allclose(here, there, 1e-4, 1e-6, equal_nan=True)


def _matches(judgement: Judgement) -> bool:
    return judgement.verdict == "verified" or _only_reads_more(judgement)


def _only_reads_more(judgement: Judgement) -> bool:
    """Whether the only difference is that the answer prints more gradients, for debugging."""
    found = judgement.comparisons
    trained = {each.network for each in found if each.quantity == "update"}

    def is_extra(each: Comparison) -> bool:
        if each.quantity != "gradient" or each.network in trained:
            return False
        # Equal norms are weak evidence. They are enough if the updates are compared as well.
        added = Counter(each.edit_norms) > Counter(each.reference_norms)
        return each.outcome == "new" or (bool(trained) and added)

    same = [each for each in found if each.outcome == "same"]
    rest_is_extra = all(is_extra(each) for each in found if each not in same)
    return judgement.verdict == "changed" and bool(same) and rest_is_extra


def _failed(judgement: Judgement, answer: str, reason: Reason | None = None) -> CheckResult:
    stopped = judgement.failure and not judgement.failure.exception
    ended = judgement.verdict != "unchecked" and not stopped
    reason = reason or why_not(judgement, answer)
    if _IGNORE.search(answer):
        reason = reason.plus("`# gradblame: ignore` has no effect in an exercise.")
    error, run = judgement.error, judgement.diagnosis
    return CheckResult("failed", str(reason), error, run, ended, reason.mistake)


def _undecided(reason: str) -> CheckResult:
    return CheckResult("undecided", f"{reason} {_INSTRUCTOR_DECIDES}")
