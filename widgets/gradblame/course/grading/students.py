"""Gives each submission to its student, and adds up each student's points."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from gradblame.course.catalog import Exercise, SheetSource
from gradblame.course.grading.marks import ExerciseMark, is_starter
from gradblame.course.grading.matching import Match, match_all
from gradblame.course.grading.roster import GradeColumn, Roster, Student
from gradblame.course.grading.senders import Sender
from gradblame.course.grading.submissions import Submission
from gradblame.model.errors import GradblameError

NOTHING_FOUND = "No submission with this student's name or number was found."


@dataclass(eq=False)
class StudentWork:
    """What one student handed in. `student` is None for a group, or if no roster has a match."""

    name: str
    student: Student | None = None
    submissions: list[Submission] = field(default_factory=list)
    senders: list[Sender] = field(default_factory=list)
    """The names under which the platform takes feedback for exactly this student or group."""
    group: StudentWork | None = None
    """The part of the submissions that the student's Moodle group handed in."""
    is_late: bool = False
    is_excused: bool = False
    has_mark: bool = False
    """The roster's column holds a mark already."""
    doubt: str = ""

    @property
    def gets_mark(self) -> bool:
        """Only answers replace a mark. A PDF, for example, may have been marked by hand."""
        if self.is_excused:
            return False
        if self.has_mark:
            return any(each.answers for each in self.submissions)
        return bool(self.submissions)

    def add(self, submission: Submission, sender: Sender | None, late: bool) -> None:
        self.submissions.append(submission)
        self.senders += [sender] if sender else []
        self.is_late |= late

    @property
    def problems(self) -> list[str]:
        """Why files, or all of the student's work, could not be graded."""
        problems = [f"{each.name}: {each.problem}" for each in self.submissions if each.problem]
        if problems or any(each.answers for each in self.submissions):
            return problems
        if self.submissions:
            return [f"{self.submissions[0].name}: It holds none of the exercises that were set."]
        return [NOTHING_FOUND]


@dataclass(frozen=True)
class StudentGrade:
    """One student's best mark for each exercise that was set. None if it was not handed in."""

    work: StudentWork
    marks: Sequence[tuple[Exercise, ExerciseMark | None]]

    @property
    def points(self) -> float:
        return sum(exercise.points for exercise, mark in self.marks if mark and mark.passed)

    @property
    def total(self) -> float:
        return sum(exercise.points for exercise, _ in self.marks)

    @property
    def score(self) -> str:
        return f"{self.points:g} of {self.total:g}"


def work_by_student(
    submissions: Sequence[Submission], roster: Roster | None, column: GradeColumn | None = None
) -> list[StudentWork]:
    """Return the work of each enrolled student, then that of each owner who is not enrolled."""
    enrolled = {each: StudentWork(each.name, each) for each in roster.students} if roster else {}
    if roster and column:
        for student, work in enrolled.items():
            work.is_excused = roster.is_excused(student, column)
            work.has_mark = bool(roster.mark(student, column))
    matches = match_all(submissions, roster) if roster else [Match()] * len(submissions)
    # Moodle reads the number of every page for a group assignment as a group's.
    by_groups = any(match.is_group for match in matches)
    groups: dict[str, StudentWork] = {}
    others: dict[tuple[str, str], StudentWork] = {}
    for submission, match in zip(submissions, matches, strict=True):
        owner, sender = submission.owner, match.sender if match.students else submission.sender
        late = bool(sender and (sender.late or any(each.late for each in match.students)))
        members = [enrolled[each] for each in match.students]
        for work in members:
            work.add(submission, None if by_groups else sender, late)
        if sender and match.is_group:
            group = groups.setdefault(owner, StudentWork(sender.name))
            group.add(submission, sender, late)
            for work in members:
                work.group = group
        if not members:
            unknown = StudentWork(owner, doubt=match.doubt)
            others.setdefault((owner, match.doubt), unknown).add(submission, sender, late)
    if roster and roster.platform == "Moodle" and not by_groups:
        # Work that came by email gets its page through Moodle too, if groups are ruled out.
        is_individual = any(match.sender for match in matches) or not roster.students[0].details
        for student, work in enrolled.items():
            if is_individual and work.submissions and not work.senders:
                work.senders.append(Sender("Moodle", student.id, student.name, ""))
    return [*enrolled.values(), *others.values()]


def sheets_handed_in(work: Iterable[StudentWork], sheets: Sequence[SheetSource]) -> list[str]:
    """Return the sheets that most students worked on, so that one wrong sheet changes no total."""
    origin = {each.id: (sheet.name, each) for sheet in sheets for each in sheet.exercises}

    def sheets_of(one: StudentWork) -> set[str]:
        """Return the sheets that the student edited, or if none, those that were handed in."""
        answers = [answer for each in one.submissions for answer in each.answers.items()]
        edited = {
            origin[name][0]
            for name, programs in answers
            if not all(is_starter(origin[name][1], program) for program in programs)
        }
        return edited or {origin[name][0] for name, _ in answers}

    by_student = [sheets_of(each) for each in work]
    students = Counter(name for names in by_student for name in names)
    active = sum(map(bool, by_student))
    if not (usual := [sheet.name for sheet in sheets if 2 * students[sheet.name] > active]):
        raise GradblameError(
            "No sheet was worked on by most students, so the total is not known. "
            "Name what was set with --only."
        )
    return usual


def grade_of(
    work: StudentWork, exercises: Sequence[Exercise], marks: Iterable[ExerciseMark]
) -> StudentGrade:
    """Return a student's grade. If several notebooks answer an exercise, the best one counts."""
    sent_late = {each.name: bool(each.sender and each.sender.late) for each in work.submissions}
    own = [mark for mark in marks if mark.submission in sent_late]

    def best(exercise: Exercise) -> ExerciseMark | None:
        return max(
            (mark for mark in own if mark.exercise == exercise.id),
            key=lambda mark: (
                mark.passed,
                mark.result is not None,
                not is_starter(exercise, mark.program),
                sent_late[mark.submission],
                _version(mark.submission),
            ),
            default=None,
        )

    return StudentGrade(work, [(exercise, best(exercise)) for exercise in exercises])


def _version(name: str) -> str:
    """Return a key that puts a.ipynb before a-2.ipynb, and that before a-10.ipynb."""
    stem = name.removesuffix(PurePosixPath(name).suffix)
    return re.sub(r"\d+", lambda number: number[0].zfill(20), stem)
