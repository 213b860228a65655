"""Holds one run of grading: what was set, who handed in what, and the reports on the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mode

from gradblame.course.catalog import SheetSource, course_sheets, exercises_named
from gradblame.course.grading.marks import ExerciseMark
from gradblame.course.grading.roster import GradeColumn, Roster
from gradblame.course.grading.students import (
    StudentGrade,
    StudentWork,
    grade_of,
    sheets_handed_in,
    work_by_student,
)
from gradblame.course.grading.submissions import read_submissions
from gradblame.model.errors import GradblameError
from gradblame.text import listed


class Classroom:
    """Reads the submissions, and fixes the exercises that count before any answer is run.

    With a roster every student is graded out of one total. Without `only`, that is the total of
    the private sheets, or else of the sheets that most students worked on.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        sheets: Sequence[SheetSource],
        only: Sequence[str],
        roster: Roster | None,
        column: GradeColumn | None = None,
    ) -> None:
        self._roster = roster
        chosen = exercises_named(only, sheets)
        found = read_submissions(paths, sheets)
        self.notes: list[str] = []
        """What the instructor should know before the marks."""
        if roster:
            work = _enrolled(work_by_student(found, roster), roster)
            if not chosen:
                private = [sheet.name for sheet in sheets if sheet not in course_sheets()]
                names = private or sheets_handed_in(work, sheets)
                chosen = exercises_named(names, sheets)
                self.notes.append(f"Grading {listed(names)}. To change that, use --only.")
        if chosen:
            found = [each.only(chosen) for each in found]
        self._is_total_fixed = bool(chosen)
        self.exercises = {
            each.id: each
            for sheet in sheets
            for each in sheet.exercises
            if not chosen or each.id in chosen
        }
        self._work = work_by_student(found, roster, column)
        self.submissions = [each for each in found if each.answers or each.problem]
        self.notes += [
            f"Skipped {each.name}: it holds none of the exercises that were set."
            for each in found
            if not (each.answers or each.problem)
        ]
        if not self.submissions:
            raise GradblameError("No notebook holds any of the exercises that were set.")

    def grades(self, marks: Sequence[ExerciseMark]) -> list[StudentGrade]:
        """Return a grade for each enrolled student, then for each other owner of a submission."""
        return [self._grade(work, marks) for work in self._work if work.student or _is_graded(work)]

    def feedback(self, marks: Sequence[ExerciseMark]) -> list[StudentGrade]:
        """Return what the pages show: the grade of each group, and of each other marked student."""
        shown: list[StudentWork] = []
        for work in self._work:
            if work.gets_mark and (work.student if self._roster else _is_graded(work)):
                if work.group and work.group not in shown:
                    shown.append(work.group)
                if not work.group or work.submissions != work.group.submissions:
                    shown.append(work)
        return [self._grade(work, marks) for work in shown]

    def _grade(self, work: StudentWork, marks: Sequence[ExerciseMark]) -> StudentGrade:
        answered = {name for each in work.submissions for name in each.answers}
        exercises = [
            each for each in self.exercises.values() if self._is_total_fixed or each.id in answered
        ]
        return grade_of(work, exercises, marks)

    def absent(self) -> list[ExerciseMark]:
        """Return a failed row for each enrolled student who has no other row and is not excused."""
        return [
            ExerciseMark(f"{work.name} ({work.student.id})", "", False, work.problems[0])
            for work in self._work
            if work.student and not (_is_graded(work) or work.is_excused)
        ]

    def is_unmatched(self, grade: StudentGrade) -> bool:
        """Whether there is a roster, and this work belongs to nobody on it."""
        return self._roster is not None and grade.work.student is None

    def report(self, grades: Sequence[StudentGrade]) -> Iterator[str]:
        """Yield the lines that give each student's points, and name the work of unknown owners."""
        known = [each for each in grades if not self.is_unmatched(each)]
        if self._roster or any(each.work.senders or each.work.submissions[1:] for each in known):
            yield from ("", "Points by student:")
            yield from (f"  {each.work.name}: {_result(each)}" for each in known)
        if unmatched := [each for each in grades if self.is_unmatched(each)]:
            yield from ("", "These match nobody on the roster, and are not in the gradebook:")
            for each in unmatched:
                names = listed(one.name for one in each.work.submissions)
                yield f"  {names}: {each.score}  {each.work.doubt}".rstrip()
            yield "To count one, name it after the student's ID, as in 101.ipynb, and grade again."


def _enrolled(work: Sequence[StudentWork], roster: Roster) -> list[StudentWork]:
    """Return the work of the roster's students. Raise if the files do not belong together."""
    enrolled = [each for each in work if each.student and each.submissions]
    if not enrolled:
        first = next(each for each in work if each.submissions)
        raise GradblameError(
            f"No submission matches a student of this {roster.platform} roster. The first is "
            f"called {first.submissions[0].name}. "
            + (first.doubt or "Are both files from the same assignment?")
        )
    known = [each for each in enrolled if any(one.answers for one in each.submissions)]
    unknown = [
        min(names)
        for each in enrolled
        if each not in known and (names := [one.unknown for one in each.submissions if one.unknown])
    ]
    if len(unknown) > len(known):
        raise GradblameError(
            f"Most answers are to exercises on no known sheet, such as {mode(unknown)}. "
            "Name the file of your private sheet with --sheet."
        )
    return enrolled


def _is_graded(work: StudentWork) -> bool:
    return any(each.answers or each.problem for each in work.submissions)


def _result(grade: StudentGrade) -> str:
    work = grade.work
    if work.is_excused:
        return "no mark.  Excused, or not given this assignment."
    copied = any(each.is_solutions and each.answers for each in work.submissions)
    remarks = [
        "Late." if work.is_late else "",
        "Handed in a copy of the solutions." if copied else "",
        *work.problems,
    ]
    return "  ".join(filter(None, [grade.score if work.gets_mark else "no mark.", *remarks]))
